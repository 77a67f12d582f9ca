"""Make a small table with three holes: python benchmarks/sgd_holes.py sgd.csv OUT [development]

OUT is in the paper's layout. The generator gets 60 rows a cell and the judge 200 others, and the
holes are the unseen side of its Hold-Out split. `development` makes three other cells the holes.
OUT/table.jsonl has the generator's rows without the holes, for `mctg fill`.
"""

import random
import sys
from pathlib import Path

import mctg
from mctg.core.storage import json_lines

HOLES = [("hotels", "confirm"), ("flights", "offer"), ("events", "request")]
DEVELOPMENT = [("restaurants", "offer"), ("hotels", "request"), ("flights", "confirm")]

if __name__ == "__main__":
    source, out, *development = sys.argv[1:]
    corpus, rng = mctg.load(source).corpus, random.Random(0)
    files: dict[str, list[dict]] = {"gen": [], "cls": []}
    for cell, rows in corpus.rows_by_combination().items():
        drawn = [
            {"text": corpus.texts[r], **corpus.grid.named(cell)} for r in rng.sample(rows, 260)
        ]
        files["gen"] += drawn[:60]
        files["cls"] += drawn[60:]
    holes = [corpus.grid.named(cell) for cell in (DEVELOPMENT if development else HOLES)]
    files["unseen"] = [{"unseen_combs": holes, "mode": "Hold-Out", "idx": "-0"}]
    files["table"] = [
        row for row in files["gen"] if not any(h.items() <= row.items() for h in holes)
    ]
    Path(out).mkdir(parents=True)
    for name, records in files.items():
        Path(out, f"{name}.jsonl").write_text(json_lines(records), encoding="utf-8")
