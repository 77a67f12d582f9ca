"""Which cells are to be filled, and to how many rows."""

import bisect
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid, match_name
from mctg.core.progress import log
from mctg.data.corpus import Corpus
from mctg.data.labels import attribute_key
from mctg.protocols.diagnostics import nested_aspects

MAX_NEW_ROWS = 1_000_000

Pattern = Mapping[str, Any]


def with_new(grid: Grid, new: Mapping[str, Mapping[str, str]]) -> Grid:
    """`grid` with further attributes: {aspect: {attribute: its description, or ""}}."""
    for name, entries in new.items():
        aspect = match_name("aspect", name, grid.aspects)
        for label, words in entries.items():
            attribute, known = str(label).strip(), grid.aspects[aspect]
            if not attribute:
                raise MctgError(f"--new names no attribute of {aspect}. Write {aspect}=NAME.")
            if attribute_key(attribute) in map(attribute_key, known):
                raise MctgError(f"The table already has {aspect}={attribute}. Leave out --new.")
            grid = replace(grid, aspects={**grid.aspects, aspect: (*known, attribute)})
            grid = grid.describe({aspect: {attribute: words}}) if words else grid
    return grid


def chosen(grid: Grid, only: Sequence[Pattern], skip: Sequence[Pattern]) -> list[Combination]:
    wanted, unwanted = ([grid.resolve(p).items() for p in patterns] for patterns in (only, skip))
    found = [
        combination
        for combination in grid.combinations()
        if (not wanted or any(p <= grid.named(combination).items() for p in wanted))
        and not any(p <= grid.named(combination).items() for p in unwanted)
    ]
    if not found:
        raise MctgError("--only and --skip leave no cell to fill. Loosen them.")
    return found


def without_impossible(
    corpus: Corpus,
    grid: Grid,
    combinations: Sequence[Combination],
    only: Sequence[Pattern],
    warn: bool,
) -> list[Combination]:
    """Where each shelf has one department, no other department has that shelf. A pattern of `only`
    that names both aspects says that they do cross."""
    kept, patterns = list(combinations), [grid.resolve(pattern).items() for pattern in only]
    for nesting in nested_aspects(corpus.grid, corpus.cells, or_paired=True):
        crossing = [p for p in patterns if {nesting.inner, nesting.outer} <= dict(p).keys()]
        named = [(cell, grid.named(cell)) for cell in kept]
        kept = [c for c, n in named if nesting.allows(n) or any(p <= n.items() for p in crossing)]
        if warn and len(kept) < len(named):
            log.warning(
                f"Each {nesting.inner} in the table has just one {nesting.outer}, so the "
                f"{len(named) - len(kept):,} cell(s) that pair them otherwise are left empty. If "
                "such rows can exist, pass --cross, or name both aspects in --only."
            )
    return kept


def cell_targets(
    corpus: Corpus, cells: Sequence[Combination], per_cell: int | str | None, add: int | None
) -> dict[Combination, int]:
    """The rows that each cell should have in all. They depend on the table alone, so the same
    command has the same targets after a review."""
    if (per_cell is None) == (add is None):
        raise MctgError("Say how many rows are wanted, with either --per-cell or --add.")
    counts = {cell: corpus.counts[cell] for cell in cells}
    if add is not None:
        if add < 1:
            raise MctgError(f"--add must be at least 1, not {add}.")
        targets = _levelled(counts, add) if counts else {}
    else:
        targets = dict.fromkeys(cells, _rows(per_cell, list(corpus.counts.values())))
    if (total := sum(max(0, targets[cell] - counts[cell]) for cell in targets)) > MAX_NEW_ROWS:
        raise MctgError(
            f"That is {total:,} new texts; the limit is {MAX_NEW_ROWS:,}. Lower --per-cell, or "
            "choose cells with --only."
        )
    return targets


def _rows(per_cell: object, filled: Sequence[int]) -> int:
    named = {"median": math.ceil(statistics.median(filled)), "max": max(filled)}
    word = str(per_cell).strip().lower()
    if word in named:
        return named[word]
    if not (isinstance(per_cell, Integral | str) and word.isdecimal() and int(word)):
        raise MctgError(f"--per-cell must be at least 1, or median or max, and not {per_cell}.")
    return int(word)


def _levelled(counts: Mapping[Combination, int], rows: int) -> dict[Combination, int]:
    """Raise the thinnest cells to one level, with what is left over going to the first of them."""

    def cost(level: int) -> int:
        return sum(max(0, level - count) for count in counts.values())

    level = bisect.bisect_right(range(min(counts.values()) + rows + 1), rows, key=cost) - 1
    raised = set(sorted(counts, key=counts.__getitem__)[: rows - cost(level)])
    return {cell: max(count, level + (cell in raised)) for cell, count in counts.items()}
