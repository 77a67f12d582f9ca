"""Do filled rows help a classifier on real texts of cells that it has none of?

    python benchmarks/fill_worth.py cebab.csv

A quarter of the source reviews are set aside before anything is fitted. Four cells are removed
from the rest, and filled. The test texts are the set-aside texts of those four cells.
"""

import json
import random
import sys
import time

import mctg
from mctg.core.memory import reuse_freed_memory
from mctg.core.presets import Preset
from mctg.lm.loading import ModelRef
from mctg.scoring.judge import Judge, accuracy_on
from mctg.training.classifier import Classifier
from mctg.training.loop import Session

REMOVED = [
    ("Negative", "Positive", "Positive"),
    ("Negative", "unknown", "Positive"),
    ("Positive", "Negative", "Negative"),
    ("Positive", "Negative", "unknown"),
]

if __name__ == "__main__":
    reuse_freed_memory()
    rest, test = mctg.load(sys.argv[1], group="source_review").corpus.divide(0.25)
    kept, test = rest.only(set(rest.cells) - set(REMOVED)), test.only(REMOVED)
    rows = [{"text": t, **kept.grid.named(c)} for t, c in zip(kept.texts, kept.combinations)]
    started = time.perf_counter()
    holes, options = [kept.grid.named(cell) for cell in REMOVED], {"natural.enabled": False}
    filled = mctg.fill(rows, 100, only=holes, method="compose", options=options)
    print(
        json.dumps(
            {
                "fill_seconds": round(time.perf_counter() - started),
                "rows": len(rows),
                "cells": filled.cells,
            }
        ),
        flush=True,
    )
    print(*(row["text"] for row in filled.rows[::40]), sep="\n", file=sys.stderr)

    # An empty cell has no rows to repeat, so oversampling repeats those one attribute away.
    rng, repeated = random.Random(0), []
    for cell in REMOVED:
        near = [r for r, c in zip(rows, kept.combinations) if sum(map(str.__ne__, c, cell)) == 1]
        repeated += rng.sample(near, len(filled.rows) // len(REMOVED))
    settings = Preset.load("small").judge
    for name, extra in (("none", []), ("oversampled", repeated), ("filled", filled.rows)):
        corpus = mctg.load(rows + extra).corpus
        classifier = Classifier.fit(
            corpus, ModelRef.resolve(settings.model), settings, Session(1), "auto"
        )
        print(
            json.dumps(
                {"added": name, **accuracy_on(Judge(corpus.grid, classifier.predict, {}), test)}
            ),
            flush=True,
        )
