"""The space of splits of some cells, as matrices: divergence, eligibility and covers."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from mctg.core.grid import Combination, Grid

Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]
"""True at each seen cell; the last axis runs over the cells."""

_ENUMERATION_LIMIT = 30_000_000  # splits times cells: about a second's work


def attribute_matrix(grid: Grid, cells: Sequence[Combination]) -> Floats:
    """[cell, attribute]: 1 where the cell carries the attribute."""
    matrix = np.zeros((len(cells), sum(grid.shape)))
    for row, cell in enumerate(cells):
        matrix[row, list(grid.attribute_ids(cell))] = 1
    return matrix


class Space:
    """All ways to see some of `cells`, each attribute in at least `min_seen` of them."""

    def __init__(
        self, grid: Grid, cells: Sequence[Combination], alpha: float = 0.1, min_seen: int = 1
    ) -> None:
        self.grid, self.cells, self.alpha, self.min_seen = grid, tuple(cells), alpha, min_seen
        self.attributes = attribute_matrix(grid, cells)
        pairs = [list(itertools.combinations(grid.attribute_ids(c), 2)) for c in cells]
        ids = {pair: k for k, pair in enumerate(sorted({p for row in pairs for p in row}))}
        self.compounds = np.zeros((len(cells), len(ids)))
        for row, cell_pairs in enumerate(pairs):
            self.compounds[row, [ids[pair] for pair in cell_pairs]] = 1
        self.totals = self.compounds.sum(0)

    def overlap(self, seen_counts: Floats) -> Floats:
        """P^alpha * Q^(1 - alpha) for each compound, before P and Q are normalised."""
        counts = np.clip(seen_counts, 0, self.totals)
        return np.asarray(counts**self.alpha * (self.totals - counts) ** (1 - self.alpha))

    def normaliser(self, size: int) -> float:
        pairs = math.comb(len(self.grid.aspects), 2)
        return float(pairs * size**self.alpha * (len(self.cells) - size) ** (1 - self.alpha))

    def divergences(self, masks: Mask) -> Floats:
        """D = 1 - sum over compounds of P^alpha * Q^(1 - alpha), for masks of one size."""
        normaliser = self.normaliser(int(masks[0].sum()))
        if normaliser == 0:
            return np.ones(len(masks))
        shared = self.overlap(masks @ self.compounds).sum(-1) / normaliser
        return np.asarray(np.round(1 - shared, 10) + 0.0)  # Adding 0.0 turns -0.0 into 0.0.

    def eligible(self, masks: Mask) -> Mask:
        return np.asarray((masks @ self.attributes >= self.min_seen).all(-1))

    def smallest_cover(self) -> Mask:
        """One eligible mask with the fewest seen cells: a minimum set cover."""
        shape = self.grid.shape
        if self.min_seen == 1 and len(self.cells) == math.prod(shape):
            diagonal = {tuple(i % n for n in shape) for i in range(max(shape))}
            return np.array([self.grid.indices(cell) in diagonal for cell in self.cells])
        from scipy.optimize import Bounds, LinearConstraint, milp

        ones = np.ones(len(self.cells))
        covers = LinearConstraint(self.attributes.T, lb=self.min_seen)
        return np.asarray(
            milp(ones, constraints=covers, integrality=ones, bounds=Bounds(0, 1)).x > 0.5
        )

    def enumerate(self, size: int) -> Mask | None:
        """Every eligible mask with `size` seen cells, or None where that is not cheap."""
        n = len(self.cells)
        widest = int(np.argmax(self.grid.shape))
        choices: Iterator[tuple[int, ...]]
        if size == self.grid.shape[widest]:
            # Such a cover has exactly one cell for each attribute of the widest aspect.
            names = list(self.grid.aspects.values())[widest]
            carriers = [[i for i, c in enumerate(self.cells) if c[widest] == a] for a in names]
            total, choices = math.prod(map(len, carriers)), itertools.product(*carriers)
            chosen_side = True
        else:
            smaller = min(size, n - size)
            total, choices = math.comb(n, smaller), itertools.combinations(range(n), smaller)
            chosen_side = size < n - size
        if total * n > _ENUMERATION_LIMIT:
            return None
        found = []
        while chunk := list(itertools.islice(choices, 20_000)):
            masks = np.full((len(chunk), n), not chosen_side)
            np.put_along_axis(masks, np.array(chunk, dtype=np.intp), chosen_side, axis=1)
            found.append(masks[self.eligible(masks)])
        return np.concatenate(found)
