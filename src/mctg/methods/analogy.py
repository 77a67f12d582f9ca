"""An unseen combination as a signed sum of seen ones.

(hotels, confirm) = (hotels, offer) + (events, confirm) - (events, offer), because both sides have
the same attributes once those of opposite sign cancel.
"""

import random
from collections.abc import Collection, Sequence

import numpy as np
from scipy.optimize import linprog

from mctg.core.grid import Combination, distance

Weights = dict[Combination, float]

_NEAREST = 64
_REUSED_COST = 0.01


def as_sum(
    asked: Combination,
    seen: Sequence[Combination],
    rng: random.Random,
    reuse: Collection[Combination] = (),
) -> Weights | None:
    """Small weights on few `seen` combinations whose attributes add up to those of `asked`, or
    None if there are none. Near combinations are preferred, and those in `reuse` most of all."""
    costs = {
        cell: (_REUSED_COST if cell in reuse else 1) * (1 + distance(asked, cell) + rng.random())
        for cell in seen
    }
    ranked = sorted(costs, key=costs.__getitem__)
    return _solve(asked, ranked[:_NEAREST], costs) or _solve(asked, ranked, costs)


def _solve(asked: Combination, cells: Sequence[Combination], costs: Weights) -> Weights | None:
    """Minimise the sum of cost * |weight|, as a linear programme in each weight's two signs."""
    attributes = sorted({pair for cell in [asked, *cells] for pair in enumerate(cell)})
    has = np.array([[cell[i] == name for cell in [asked, *cells]] for i, name in attributes], float)
    both_signs = np.hstack([has[:, 1:], -has[:, 1:]])
    found = linprog(2 * [costs[cell] for cell in cells], A_eq=both_signs, b_eq=has[:, 0])
    if not found.success:
        return None
    weights = np.subtract(*found.x.reshape(2, -1)).round(6).tolist()
    return {cell: weight for cell, weight in zip(cells, weights) if weight}
