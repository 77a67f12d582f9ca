"""Hide rows that a table has, write others, and measure the new rows against the hidden ones.

The measure is the scorer `worth`. Its probe starts from a frozen encoder and is tested on real
labels, so the checks that chose the rows have no say in it.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, nearest
from mctg.core.jobs import JobStore
from mctg.data.corpus import Corpus
from mctg.filling.cells import Cell
from mctg.filling.setup import Setup
from mctg.lm.models import ModelRef
from mctg.scoring.contract import Reference
from mctg.scoring.intervals import LEAST_TESTS, no_worth, worth
from mctg.scoring.jobs import FitScorer
from mctg.scoring.registry import ScorerRecipe
from mctg.scoring.worth import Worth, drawn

_MOST_HIDDEN = 3
_MOST_ROWS_A_CELL = 60
_MOST_LEFT = 5
_TESTED_SHARE = 0.4
_TOO_THIN = (
    f"This table is too thin to rehearse on. That takes about {2 * LEAST_TESTS} rows in the few "
    "cells that it hides. Add rows, or leave out --rehearse and read the written rows with "
    "`mctg review`."
)


@dataclass(frozen=True)
class Rehearsal:
    seen: Corpus
    """What the writer and the checks may read."""
    real: Corpus
    """The hidden rows that the written ones are compared with."""
    test: Corpus
    cells: dict[Combination, Cell]

    @classmethod
    def of(cls, corpus: Corpus, per_cell: int, tries: int, seed: int) -> Self:
        if not (hidden := _cells_to_hide(corpus, seed)):
            return cls._of_classes(corpus, min(per_cell, _MOST_ROWS_A_CELL), tries, seed)
        candidates = corpus.only(hidden).real
        rows = min(per_cell, _MOST_ROWS_A_CELL)
        share = max(0.5, 1 - rows * len(hidden) / max(1, len(candidates)))
        real, test = candidates.divide(share, seed)
        # A row in the group of a test text, such as another edit of it, would give it away.
        tested = set(test.groups)
        pairs = enumerate(zip(corpus.combinations, corpus.groups))
        seen = corpus.take(row for row, (c, g) in pairs if c not in hidden and g not in tested)
        if len(test) < LEAST_TESTS or not _has_every_attribute(corpus, seen.cells):
            raise MctgError(_TOO_THIN)
        cells = {c: Cell.short_of(0, min(rows, real.counts[c]), tries) for c in real.cells}
        return cls(seen, real, test, cells)

    @classmethod
    def _of_classes(cls, corpus: Corpus, rows: int, tries: int, seed: int) -> Self:
        """Where no cell can be spared, as with one aspect, some are made as thin as the thinnest.
        The test has rows of the others too, or any text with a thin cell's label would help."""
        rest, test = corpus.divide(_TESTED_SHARE, seed)
        rng, own = random.Random(seed), rest.real.rows_by_combination()
        left = min(_MOST_LEFT, *corpus.counts.values())
        order = rng.sample(list(own), len(own))
        order.sort(key=lambda cell: -min(len(own[cell]), left + rows))
        hidden = order[: max(1, min(_MOST_HIDDEN, len(order) // 3))]
        drawn = {cell: rng.sample(own[cell], len(own[cell])) for cell in hidden}
        shown = {rest.real.texts[row] for some in drawn.values() for row in some[:left]}
        real = rest.real.take(row for some in drawn.values() for row in some[left:])
        if len(test.only(hidden)) < LEAST_TESTS // 2 or len(test) < LEAST_TESTS or not real:
            raise MctgError(_TOO_THIN)
        pairs = enumerate(zip(rest.combinations, rest.texts))
        seen = rest.take(row for row, (c, text) in pairs if c not in hidden or text in shown)
        cells = {c: Cell.short_of(left, min(rows, real.counts[c]), tries) for c in real.cells}
        return cls(seen, real, test, cells)

    def measure(self, setup: Setup, store: JobStore) -> dict[str, Any]:
        """What the rows in `cells` are worth, with a verdict."""
        pairs = [(text, c) for c, cell in self.cells.items() for text in cell.texts]
        if not pairs:
            found = no_worth("the writer wrote no row that passed the checks")
            return found | {"oversampling_worth": None, "verdict": _verdict(found)}
        written = Corpus.build(self.seen.grid, [t for t, _ in pairs], [c for _, c in pairs])
        encoder, tokens = ModelRef.resolve(setup.config.judge.model), setup.generation.max_tokens
        reference = Reference(self.test, self.seen, self.test, encoder, None, tokens)
        recipe = ScorerRecipe.resolve("worth", setup.config)
        scorer = FitScorer.of("worth", recipe, reference).fitted(store, setup.device)
        assert isinstance(scorer, Worth)
        real = drawn(self.real, written.counts)
        repeated = oversampled(self.seen.real or self.seen, written.counts, setup.seed)
        found, baseline = (worth({("", 0): scorer.gains(a, real)}) for a in (written, repeated))
        return found | {"oversampling_worth": baseline["worth"], "verdict": _verdict(found)}


def oversampled(seen: Corpus, counts: Mapping[Combination, int], seed: int) -> Corpus:
    """A cell's own rows again. An empty one has none, so it gets the nearest, with their labels."""
    rng, rows = random.Random(seed), []
    for cell, count in counts.items():
        near = set(nearest(cell, seen.cells))
        rows += rng.choices([row for row, c in enumerate(seen.combinations) if c in near], k=count)
    return seen.take(rows)


def _cells_to_hide(corpus: Corpus, seed: int) -> list[Combination]:
    """Up to a third of the cells: full ones, which share as few attributes as they can."""
    left = random.Random(seed).sample(corpus.cells, len(corpus.cells))
    hidden: list[Combination] = []
    counts = corpus.real.counts

    def merit(cell: Combination) -> tuple[int, int]:
        shared = sum(a == b for other in hidden for a, b in zip(cell, other))
        return min(counts[cell], 2 * LEAST_TESTS), -shared

    for _ in range(max(1, min(_MOST_HIDDEN, len(left) // 3))):
        real = (cell for cell in left if counts[cell])
        spare = [c for c in real if _has_every_attribute(corpus, [d for d in left if d != c])]
        if spare:
            hidden.append(max(spare, key=merit))
            left.remove(hidden[-1])
    return hidden


def _has_every_attribute(corpus: Corpus, cells: Sequence[Combination]) -> bool:
    return tuple(len(set(column)) for column in zip(*cells)) == corpus.grid.shape


def _verdict(found: dict[str, Any]) -> str:
    if found["worth"] is None:
        return f"The rehearsal cannot say that filling helps: {found['worth_reason']}."
    low, high = found["worth_interval"]
    if low > 0:
        return (
            f"Filling helps: the written rows taught about {found['worth']:.0%} of what as many "
            "real rows did."
        )
    if high < 0:
        return "Filling does harm: a classifier was worse with the written rows than without."
    return (
        "It is unclear whether filling helps, since the interval includes zero. Try a stronger "
        "writer, or collect real rows."
    )
