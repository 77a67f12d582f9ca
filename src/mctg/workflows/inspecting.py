"""`mctg.inspect`: the grid of a data set, and what is wrong with it."""

import difflib
import itertools
import statistics
from collections import Counter, defaultdict
from typing import Any

from mctg.core.errors import require_at_least
from mctg.data.corpus import Corpus, canonical
from mctg.data.dataset import as_dataset
from mctg.protocols import diagnostics


def inspect(data: Any, *, thin: int | None = None) -> dict[str, Any]:
    """Counts for each cell, and the empty, thin, repeated, conflicting and confounded.

    A cell is thin below `thin` rows: by default, a quarter of the median filled cell.
    """
    require_at_least(1, thin=thin)
    dataset = as_dataset(data)
    corpus, grid = dataset.corpus, dataset.grid
    least = thin or statistics.median(corpus.counts.values()) / 4
    nested = diagnostics.nested_aspects(grid, corpus.cells)
    possible = (c for c in grid.combinations() if all(n.allows(grid.named(c)) for n in nested))
    empty = [c for c in possible if c not in corpus.counts]
    labels = defaultdict(list)
    for text, combination in zip(corpus.texts, corpus.combinations):
        labels[canonical(text)].append((text, combination))
    conflicts = [
        {"text": rows[0][0], "labels": [grid.named(c) for c in distinct]}
        for rows in labels.values()
        if len(distinct := dict.fromkeys(c for _, c in rows)) > 1
    ]
    repeated = [rows for rows in labels.values() if len(rows) > 1]
    return {
        "rows": len(corpus),
        "generated_rows": sum(corpus.written),
        "judge_rows": dataset.judge_file and len(dataset.judge_file),
        "skipped_rows": dataset.skipped_rows,
        "text_column": dataset.columns.text,
        "group_column": dataset.columns.group,
        "ignored_columns": dataset.columns.ignored,
        "doubts": list(dataset.doubts),
        "aspects": grid.to_json()["aspects"],
        "cells": [
            {"attributes": grid.named(c), "count": corpus.counts[c]} for c in grid.combinations()
        ],
        "missing": [grid.named(c) for c in empty],
        "thin": [grid.named(c) for c in corpus.cells if corpus.counts[c] < least],
        "duplicates": len(corpus) - len(labels),
        "repeated_texts": [{"text": rows[0][0], "count": len(rows)} for rows in repeated],
        "conflicts": conflicts,
        "misspelt": _misspelt(corpus),
        "confounded": [list(pair) for pair in diagnostics.confounded_aspects(grid, corpus.cells)],
        "nested": [[nesting.inner, nesting.outer] for nesting in nested],
        "undetermined": [
            grid.named(c) for c in diagnostics.undetermined(grid, corpus.cells, empty)
        ],
        "worth_collecting": [
            grid.named(c) for c in diagnostics.worth_collecting(grid, corpus.cells, empty)
        ],
    }


def _misspelt(corpus: Corpus) -> list[dict[str, Any]]:
    """Rare attributes that are spelt almost like a far commoner one."""
    found = []
    for aspect, column in zip(corpus.grid.aspects, zip(*corpus.combinations)):
        counts = Counter(column)
        for (likely, often), (rare, seldom) in itertools.combinations(counts.most_common(), 2):
            likeness = difflib.SequenceMatcher(None, rare.casefold(), likely.casefold()).ratio()
            if 5 * seldom <= often and likeness >= 0.75:
                found.append(
                    {"aspect": aspect, "attribute": rare, "count": seldom, "likely": likely}
                )
    return found
