"""`dcg` as the paper sets it up, over ten of Yelp's hardest ACD splits.

    python benchmarks/dcg_splits.py runs/dcg-splits

It trains distilgpt2 briefly, at a rate that gives about the paper's sum of learning rates. Each
split adds a line to scores/dcg-splits.jsonl, and one that is there already is skipped.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import mctg
from mctg.core.config import Config
from mctg.core.memory import tune_memory

SCORES = Path(__file__).parent / "scores" / "dcg-splits.jsonl"
SPLITS = 10
OPTIONS = {
    "backbone": "distilbert/distilgpt2",
    "epochs": 1,
    "max_updates": 238,
    "learning_rate": 0.0014,
    "generation.samples": 2,
    "judge": Config.load("small").section("judge"),
    "perplexity.model": "distilbert/distilgpt2",
    "natural.enabled": False,
    "worth.enabled": False,
}


def main(out: Path) -> None:
    yelp = mctg.load("yelp")
    official = mctg.splits(yelp)
    tied = [*official, *mctg.splits(yelp, count=SPLITS + len(official), fresh_splits=True)]
    splits = list({split.seen: split for split in tied}.values())[:SPLITS]
    done = len(SCORES.read_text().splitlines()) if SCORES.exists() else 0
    for number, split in list(enumerate(splits))[done:]:
        dataset = replace(yelp, split_records=[split.to_record()])
        rows = mctg.bench(dataset, "dcg", preset="paper", options=OPTIONS, out=out).rows
        line = {
            "official": number < len(official),
            "seen_combinations": split.seen,
            **{row["side"]: row["accuracy"] for row in rows},
            "unseen_by_aspect": rows[1]["per_aspect"],
        }
        with SCORES.open("a") as file:
            print(json.dumps(line), file=file)


if __name__ == "__main__":
    tune_memory()
    main(Path(sys.argv[1]))
