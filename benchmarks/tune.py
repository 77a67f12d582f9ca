"""Compare a method's settings using seen text alone.

    python benchmarks/tune.py DATA METHOD '{"learning_rate": 1e-4}' '{"learning_rate": 2e-4}'

Each line of output is one candidate: its validation loss, and the accuracy that a probe gives to
its texts for the seen combinations. The probe is fitted on seen rows. No judge, judge text or
unseen combination is touched.
"""

import argparse
import json
import time
from pathlib import Path

from mctg.core.hashing import digest
from mctg.core.memory import reuse_freed_memory
from mctg.core.presets import Preset
from mctg.data.dataset import load
from mctg.lm.backbone import Backbone
from mctg.lm.loading import ModelRef
from mctg.lm.sampler import Request
from mctg.methods.generator import fit_generator, read_generator
from mctg.methods.recipe import Recipe
from mctg.protocols.build import SplitOptions, build_splits
from mctg.scoring.judge import JudgeFolder, train_judge
from mctg.scoring.measures import measure
from mctg.scoring.scorer import score_texts
from mctg.training.loop import Session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("method")
    parser.add_argument("candidates", nargs="+", type=json.loads)
    parser.add_argument("--preset", default="small")
    parser.add_argument("--texts", type=int, default=128)
    parser.add_argument("--cache", type=Path, default=Path("runs/tune"))
    args = parser.parse_args()
    reuse_freed_memory()

    corpus, small = load(args.data).generator_text, Preset.load("small")
    [split] = build_splits(corpus.grid, corpus.cells, "acd", SplitOptions(split_seed=1), 1).splits
    seen = corpus.only(split.seen)
    folder = args.cache / f"probe-{seen.digest}"
    if not folder.exists():
        encoder = ModelRef.resolve(small.judge.model)
        train_judge(seen, encoder, small.judge, Session(seed=1), "auto", folder)
    probe, scorer = JudgeFolder.open(folder).load("auto"), Backbone(small.perplexity.model)
    requests = [Request(c, "", i) for c in split.seen for i in range(args.texts // len(split.seen))]
    asked = [corpus.grid.named(request.combination) for request in requests]

    for candidate in args.candidates:
        recipe = Recipe.from_preset(args.method, Preset.load(args.preset, {args.method: candidate}))
        folder = args.cache / digest(recipe.training_identity(seen), seen.digest)
        if not folder.exists():
            fit_generator(recipe, seen, Session(), "auto").save(folder)
        generator = read_generator(folder, "auto").with_recipe(recipe)
        started = time.perf_counter()
        texts = generator.write(requests)
        seconds = time.perf_counter() - started
        scores = measure(score_texts(texts, asked, probe, scorer))
        shown = ("accuracy", "per_aspect", "corpus_perplexity", "dist3", "mean_words")
        line = {
            "method": args.method,
            "candidate": candidate,
            **{name: scores[name] for name in shown},
        }
        line |= {"writing_seconds": seconds, **generator.training, "examples": texts[::32]}
        print(json.dumps({k: round(v, 3) if type(v) is float else v for k, v in line.items()}))


if __name__ == "__main__":
    main()
