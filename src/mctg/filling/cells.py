"""Which cells are to be filled, and how each is faring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid, match_name
from mctg.core.progress import log
from mctg.data.corpus import Corpus
from mctg.data.labels import attribute_key
from mctg.protocols.diagnostics import nested_aspects

MAX_NEW_ROWS = 1_000_000
TRIES = 10
_LEAST_TRIES = 32

Pattern = Mapping[str, Any]


@dataclass
class Cell:
    had: int
    needed: int
    budget: int
    """The most candidates that may be tried."""
    passed: list[str] = field(default_factory=list)
    """The candidates that passed every check. The first `needed` are written."""
    trust: dict[str, float] = field(default_factory=dict)
    """How far the checks trust each of those, from 0 to 1."""
    requests: int = 0
    empty_replies: int = 0
    mislabelled: int = 0
    unnatural: int = 0
    duplicates: int = 0

    @classmethod
    def short_of(cls, had: int, needed: int, tries: int) -> "Cell":
        return cls(had, needed, max(_LEAST_TRIES, tries * needed))

    @property
    def patience(self) -> int:
        """After this many candidates, doubtful ones will do."""
        return min(self.budget, max(_LEAST_TRIES, TRIES * self.needed))

    @property
    def texts(self) -> list[str]:
        return self.passed[: self.needed]

    @property
    def spares(self) -> list[str]:
        return self.passed[self.needed :]

    @property
    def rejected(self) -> int:
        return self.empty_replies + self.mislabelled + self.unnatural

    @property
    def candidates(self) -> int:
        return len(self.passed) + self.rejected + self.duplicates

    def to_json(self) -> dict[str, int]:
        return {
            "had": self.had,
            "tried": self.candidates - len(self.spares),
            "rejected": self.rejected,
            "duplicates": self.duplicates,
            "written": len(self.texts),
            "shortfall": self.needed - len(self.texts),
            "mislabelled": self.mislabelled,
            "unnatural": self.unnatural,
            "spares": len(self.spares),
        }


Cells = Mapping[Combination, Cell]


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
    corpus: Corpus, grid: Grid, combinations: Sequence[Combination], only: Sequence[Pattern]
) -> list[Combination]:
    """Where each shelf has one department, no other department has that shelf. A pattern of `only`
    that names both aspects says that they do cross."""
    kept, patterns = list(combinations), [grid.resolve(pattern).items() for pattern in only]
    for nesting in nested_aspects(corpus.grid, corpus.cells):
        crossing = [p for p in patterns if {nesting.inner, nesting.outer} <= dict(p).keys()]
        named = [(cell, grid.named(cell)) for cell in kept]
        kept = [c for c, n in named if nesting.allows(n) or any(p <= n.items() for p in crossing)]
        if len(kept) < len(named):
            log.warning(
                f"Each {nesting.inner} in the table has just one {nesting.outer}, so the "
                f"{len(named) - len(kept):,} cell(s) that pair them otherwise are left empty. If "
                "such rows can exist, pass --cross, or name both aspects in --only."
            )
    return kept


def short_cells(
    corpus: Corpus, combinations: Sequence[Combination], per_cell: int, tries: int
) -> dict[Combination, Cell]:
    cells = {
        combination: Cell.short_of(had, per_cell - had, tries)
        for combination in combinations
        if (had := corpus.counts[combination]) < per_cell
    }
    if (total := sum(cell.needed for cell in cells.values())) > MAX_NEW_ROWS:
        raise MctgError(
            f"That is {total:,} new texts; the limit is {MAX_NEW_ROWS:,}. Lower --per-cell, or "
            "choose cells with --only."
        )
    return cells
