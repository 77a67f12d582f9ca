"""Texts of many writers, for a reader to rate: python benchmarks/sense/write.py DATA OUT [GROUP]

The writers train briefly on half of the combinations and write for all of them, so their texts
range from good to senseless. The real texts are ones that no writer saw. OUT holds real text, so
keep it outside the repository.
"""

import math
import random
import sys
from collections.abc import Iterator
from pathlib import Path

from transformers import AutoTokenizer

import mctg
from mctg.core.memory import release_garbage, tune_memory
from mctg.core.storage import json_lines

ROWS, REAL, TOKENS = 1000, 220, 64
FAST = {"generation.precision": "bfloat16", "best_of": 1}
# Each writer's method, preset and settings, and then its number of texts at each way of decoding.
WRITERS = [
    ("fluent", "modern", {"max_updates": 80}, {"fluent": (260, {})}),
    ("compose", "small", {}, {"compose": (140, {})}),
    (
        "ctrl",
        "quick",
        {"max_updates": 80, "generation.max_tokens": TOKENS},
        {"ctrl": (100, {}), "ctrl, top 5": (120, {"generation.top_k": 5})},
    ),
    ("in-context", "modern", {"shots": 4, "generation.top_k": 20}, {"in-context": (80, {})}),
]


def real_texts(dataset: mctg.Dataset, rng: random.Random) -> list[str]:
    """Cut off where the writers are."""
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    texts = rng.sample(dataset.judge_text.texts, min(REAL, len(dataset.judge_text)))
    return [tokenizer.decode(ids[:TOKENS]) for ids in tokenizer(texts, verbose=False)["input_ids"]]


def written(dataset: mctg.Dataset, rng: random.Random) -> Iterator[tuple[str, str]]:
    corpus = dataset.generator_text
    few = corpus.take(rng.sample(range(len(corpus)), min(2 * ROWS, len(corpus))))
    rows = [{"text": t, **few.grid.named(c)} for t, c in zip(few.texts, few.combinations)]
    split = "acd:0" if len(corpus.grid.aspects) > 1 else None
    for method, preset, options, ways in WRITERS:
        generator = mctg.train(rows, method, split=split, preset=preset, options=options | FAST)
        for writer, (count, decoding) in ways.items():
            texts = generator.generate(n=math.ceil(count / len(corpus.cells)), options=decoding)
            yield from ((writer, row["text"]) for row in rng.sample(texts, count))
        del generator
        release_garbage()


if __name__ == "__main__":
    tune_memory()
    source, out, *group = sys.argv[1:]
    dataset, rng = mctg.load(source, group=(group or [None])[0]), random.Random(0)
    texts = [*(("real text", text) for text in real_texts(dataset, rng)), *written(dataset, rng)]
    lines = ({"data": dataset.name, "writer": writer, "text": text} for writer, text in texts)
    Path(out).write_text(json_lines(lines), encoding="utf-8")
