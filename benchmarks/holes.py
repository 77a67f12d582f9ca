"""Make a small table with three holes: python benchmarks/holes.py FILE OUT [development]

FILE is sgd.csv or cebab.csv. OUT is in the paper's layout, and the holes are the unseen side of its
Hold-Out split. OUT/table.jsonl has the generator's rows without the holes, for `mctg fill`.
"""

import random
import sys
from pathlib import Path

import mctg
from mctg.core.grid import Combination
from mctg.core.storage import json_lines
from mctg.data.corpus import Corpus

HOLES = [("hotels", "confirm"), ("flights", "offer"), ("events", "request")]
DEVELOPMENT = [("restaurants", "offer"), ("hotels", "request"), ("flights", "confirm")]


def sgd(source: str, development: bool) -> tuple[Corpus, Corpus, list[Combination]]:
    """The generator gets 60 rows a cell, and the judge 200 others."""
    corpus, rng = mctg.load(source).corpus, random.Random(0)
    drawn = [rng.sample(rows, 260) for rows in corpus.rows_by_combination().values()]
    gen = corpus.take([row for rows in drawn for row in rows[:60]])
    cls = corpus.take([row for rows in drawn for row in rows[60:]])
    return gen, cls, DEVELOPMENT if development else HOLES


def cebab(source: str, development: bool) -> tuple[Corpus, Corpus, list[Combination]]:
    """The generator gets 50 rows a cell, and the judge other source reviews. Chance picks holes."""
    rest, cls = mctg.load(source, group="source_review").corpus.divide(0.5)
    rng = random.Random(int(development))
    drawn = [row for rows in rest.rows_by_combination().values() for row in rng.sample(rows, 50)]
    return rest.take(drawn), cls, rng.sample(sorted(rest.cells), 3)


def records(corpus: Corpus) -> list[dict]:
    return [{"text": t, **corpus.grid.named(c)} for t, c in zip(corpus.texts, corpus.combinations)]


if __name__ == "__main__":
    source, out, *development = sys.argv[1:]
    gen, cls, holes = {"sgd": sgd, "cebab": cebab}[Path(source).stem](source, bool(development))
    unseen = [gen.grid.named(cell) for cell in holes]
    files = {
        "gen": records(gen),
        "cls": records(cls),
        "unseen": [{"unseen_combs": unseen, "mode": "Hold-Out", "idx": "-0"}],
        "table": records(gen.only([cell for cell in gen.cells if cell not in holes])),
    }
    Path(out).mkdir(parents=True)
    for name, rows in files.items():
        Path(out, f"{name}.jsonl").write_text(json_lines(rows), encoding="utf-8")
