"""Write the fixtures of the current format version: python -m tests.formats.make

Run it once for each new version. The folders of earlier versions must never be made again.
"""

import json
import shutil
from pathlib import Path

import mctg
from mctg.benchmark.conformance import save_tiny_model
from mctg.core.storage import FORMAT_VERSION
from mctg.filling.review.session import ReviewSession
from tests.filling.review.helpers import decide
from tests.helpers import write_lines

SIZES = {
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.5,
}
SMALL = {"fluent": {"lora_rank": 2}}
"""Add each method whose stored form has changed since the last version."""


def fill_and_review(rows, options, home):
    table, out = write_lines(home / "table.jsonl", rows[::4]), home / "new.csv"
    mctg.fill(table, add=5, out=out, options=options | {"natural.enabled": False}, tries=99)
    session = ReviewSession.open(out)
    decide(session, 0, "edit", "Edited and moved.", labels=("positive", "past"))
    decide(session, 1, "reject")
    decide(session, 2, "keep")
    decide(session, -1, "edit", "Rescued.")
    mctg.review(out, out=home / "kept.jsonl")
    shutil.rmtree(home / ".new.csv.unfinished", ignore_errors=True)
    note = home / "new.csv.fill.json"
    note.write_text(note.read_text().replace(str(home.parent), "HOME"))


if __name__ == "__main__":
    home = Path(__file__).parent.resolve() / f"v{FORMAT_VERSION}"
    home.mkdir()
    corpus = mctg.load("sample").corpus.divide(0.05)[1]
    rows = [
        {"text": t, "sentiment": c[0], "tense": c[2]}
        for t, c in zip(corpus.texts, corpus.combinations)
    ]
    gpt2, bert = (save_tiny_model(k, home / k, ["The room"], **SIZES) for k in ("gpt2", "bert"))
    shared = {
        "backbone": gpt2,
        "max_tokens": 8,
        "generation": {"max_tokens": 8, "texts_per_side": 4},
    }
    judge = {"judge": {"model": bert, "max_updates": 2}, "perplexity.model": gpt2}
    expected = {"texts": {}}
    for name, settings in SMALL.items():
        settings |= {"max_updates": 2}
        generator = mctg.train(
            rows, name, split="acd:0", options=shared | settings, out=home / name
        )
        expected["texts"][name] = generator.generate(opening="The")
    expected["verdicts"] = mctg.judge(rows, home / "judge", options=judge).verdicts(
        corpus.texts[::9]
    )
    options = shared | judge | {"natural.max_updates": 2, "natural.sense_model": ""}
    results = mctg.bench(
        rows, ["uncontrolled", "real-text"], out=home / "run", options=options, max_splits=1
    )
    expected["rows"] = results.rows
    mctg.report(home / "run", bundle=home / "bundle.zip")
    learning = {"max_updates": 2, "judge.max_updates": 2, "judge.model": bert}
    fill_and_review(rows, shared | learning, home / "filled")
    expected["unseen"] = [
        s.unseen for s in mctg.splits(rows, "hold-out", out=home / "unseen.jsonl")
    ]
    (home / "expected.json").write_text(json.dumps(expected, indent=1))
    for spare in [
        *(home / "run").glob("jobs/[jt]*"),
        *(home / "run").glob("jobs/scorer*"),
        *(home / "run").glob("[lc]*"),
    ]:
        shutil.rmtree(spare)
    (home / "run" / "report.html").unlink()
    for manifest in home.rglob("*"):
        if manifest.name in ("manifest.json", "README.md", "config.json", "tokenizer_config.json"):
            manifest.write_text(manifest.read_text().replace(str(home), "HOME"))
