"""`mctg.splits` and `mctg.inspect`: divide a data set's grid, and say what is wrong with it."""

import difflib
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mctg.core.config import Config, Overrides
from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import Combination, Grid
from mctg.core.progress import log
from mctg.core.settings import GenerationSettings
from mctg.core.storage import (
    PathLike,
    atomic,
    check_ending,
    check_new_file,
    check_new_folder,
    json_lines,
    write_text,
)
from mctg.data.corpus import Corpus, canonical
from mctg.data.dataset import Dataset, as_dataset
from mctg.protocols import diagnostics
from mctg.protocols.builders import SplitOptions, SplitSet, build_splits
from mctg.protocols.diagnostics import split_warning
from mctg.protocols.split import Split

_WARNED_SPLITS = 10


def splits(
    data: Any = None,
    protocol: str = "acd",
    *,
    shape: str | None = None,
    count: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    export: PathLike | None = None,
    preset: str = "small",
    options: Overrides | None = None,
    **split_options: Any,
) -> list[Split]:
    """The splits of a data set, or of a full grid such as `shape="2x2x5x2"`.

    `out` gets them as an `unseen.jsonl`. `export` gets a folder for each, with its seen rows and
    the texts to generate under the run's `preset` and `options`. `split_options` are `k`, `alpha`,
    `divergence`, `min_seen`, `split_seed` and `fresh_splits`; any of them puts the data set's own
    file aside.
    """
    if (data is None) == (shape is None):
        raise MctgError("Give either a data set or --shape (such as 2x2x5x2), and not both.")
    if export is not None and data is None:
        raise MctgError("--export writes rows of text, so it needs a data set and not --shape.")
    how, config = SplitOptions.parse(split_options, "split"), Config.load(preset, options)
    generation = config.generation()
    if unread := [name for name in config.overrides if name != "generation" or export is None]:
        log.warning(
            f"Only --export reads settings, and only generation's, not {', '.join(unread)}."
        )
    if out is not None:
        check_new_file(Path(out), overwrite)
        check_ending(Path(out), (".jsonl", ".ndjson", ".txt", ""))
    if export is not None:
        check_new_folder(Path(export))
    if shape is not None:
        grid = Grid.from_shape(shape)
        found = build_splits(grid, grid.combinations(), protocol, how, count)
    else:
        dataset = as_dataset(data)
        found = dataset_splits(dataset, protocol, how, count)
        if export is not None:
            _export(dataset, found.splits, generation, Path(export))
    log.info(f"{found.summary()}.")
    for note in [*found.notes, *filter(None, map(split_warning, found.splits[:_WARNED_SPLITS]))]:
        log.warning(note)
    if out is not None:
        write_text(Path(out), json_lines(split.to_record() for split in found.splits))
    return found.splits


def dataset_splits(
    dataset: Dataset, protocol: str, options: SplitOptions, count: int | None
) -> SplitSet:
    cells = dataset.corpus.cells
    return build_splits(dataset.grid, cells, protocol, options, count, dataset.split_records)


def named_split(dataset: Dataset, name: str, options: SplitOptions) -> Split:
    """The split called `acd:0`, say."""
    protocol, _, index = name.partition(":")
    if not (index or "0").isdecimal():
        raise MctgError(f"Cannot read the split {name!r}. Write PROTOCOL:NUMBER, as in acd:0.")
    found = dataset_splits(dataset, protocol, options, int(index or 0) + 1)
    if len(found.splits) <= int(index or 0):
        raise MctgError(f"There is no split {name}: the last is {found.splits[-1].name}.")
    return found.splits[-1]


def _export(
    dataset: Dataset, found: list[Split], generation: GenerationSettings, out: Path
) -> None:
    named = dataset.grid.named

    def requests(split: Split) -> Iterator[dict[str, Any]]:
        for combination, samples in samples_for(split, generation).items():
            side = "seen" if combination in split.seen else "unseen"
            for opening in generation.openings:
                asked = {"attributes": named(combination), "side": side, "opening": opening}
                yield {**asked, "samples": samples, "max_tokens": generation.max_tokens}

    with atomic(out) as scratch:
        for split in found:
            rows = dataset.generator_text.only(split.seen).records()
            folder = scratch / f"{split.protocol}-{split.index}"
            write_text(folder / "train.jsonl", json_lines(rows))
            write_text(folder / "requests.jsonl", json_lines(requests(split)))


def samples_for(split: Split, generation: GenerationSettings) -> dict[Combination, int]:
    """For each combination, in the grid's order, its samples for each opening."""
    samples: dict[Combination, int] = {}
    for side in split.sides().values():
        share = math.ceil(generation.texts_per_side / (len(side) * len(generation.openings)))
        samples |= dict.fromkeys(side, max(generation.samples, share))
    return {cell: samples[cell] for cell in sorted(samples, key=split.grid.indices)}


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
