"""Tabu search over swaps, for spaces too large to enumerate.

The effort is counted in steps, never in seconds, so a seed gives the same splits everywhere.
"""

from collections.abc import Callable

import numpy as np

from mctg.core.progress import progress
from mctg.protocols.space import Floats, Mask, Space

Cost = Callable[[Floats], Floats]
"""How bad each divergence is; the search lowers it."""

_RESTARTS = 48
_PATIENCE = 60
_CANDIDATES = 48
_RELABELLINGS = 200


def search(space: Space, size: int, cost: Cost, rng: np.random.Generator) -> Mask:
    """Eligible masks of low cost, possibly repeated."""
    cover = space.smallest_cover()
    found = [_best(cover + rng.random(len(cover)), size)]
    restarts = _RESTARTS * (1 if len(cover) < 100 else 3)
    with progress("searching for splits", restarts) as advance:
        for restart in range(restarts):
            # Cutting by scores on attribute pairs starts with whole compounds on one side.
            by_pairs = space.compounds @ rng.standard_normal(space.compounds.shape[1])
            scores = rng.random(len(cover)) if restart % 4 == 0 else by_pairs
            found += _descend(space, _best(scores, size), cost, rng)
            advance(1)
    masks = np.array(found)
    best = masks[np.argmin(cost(space.divergences(masks)))]
    return np.array([*masks, *_relabellings(space, best, rng)])


def sample(space: Space, size: int, count: int, rng: np.random.Generator) -> Mask:
    """Up to `count` different eligible masks, drawn at random."""
    found: dict[bytes, Mask] = {}
    cover = space.smallest_cover()
    for _ in range(20 * count):
        mask = _best(rng.random(len(cover)), size)
        if not space.eligible(mask):
            repaired = _descend(space, mask, np.zeros_like, rng)
            mask = repaired[0] if repaired else _best(cover + rng.random(len(cover)), size)
        found[mask.tobytes()] = mask
        if len(found) == count:
            break
    return np.array(list(found.values()))


def _best(scores: Floats, size: int) -> Mask:
    mask = np.zeros(len(scores), dtype=bool)
    mask[np.argsort(-scores.round(9), kind="stable")[:size]] = True
    return mask


def _descend(space: Space, mask: Mask, cost: Cost, rng: np.random.Generator) -> list[Mask]:
    """The best eligible mask met on a walk from `mask`, as a list of none or one."""
    normaliser = space.normaliser(int(mask.sum()))
    free_at = np.zeros(len(mask), dtype=int)
    best: list[Mask] = []
    lowest, step, improved_at = np.inf, 0, 0
    while step - improved_at < _PATIENCE:
        counts, carried = mask @ space.compounds, mask @ space.attributes
        overlap = space.overlap(counts)
        lack = np.maximum(space.min_seen - carried, 0)
        # Costs lie within 1 of each other, so any lack of an attribute outweighs them.
        here = round(float(cost(1 - overlap.sum() / normaliser) + 2 * lack.sum()), 9)
        if here < lowest:
            lowest, improved_at = here, step
            best = [] if lack.any() else [mask.copy()]
        step += 1
        overlap_change = (space.overlap(counts - 1) - overlap, space.overlap(counts + 1) - overlap)
        lack_change = ((carried <= space.min_seen) * 1.0, (carried < space.min_seen) * -1.0)

        sides = []
        for side, members in enumerate((mask, ~mask)):
            free = members & (free_at <= step)
            cells = rng.permutation(np.flatnonzero(free if free.any() else members))
            if len(cells) > _CANDIDATES:
                moved = overlap.sum() + (space.compounds @ overlap_change[side])[cells]
                promise = cost(1 - moved / normaliser)
                promise += 2 * (space.attributes @ lack_change[side])[cells]
                cells = cells[np.argsort(promise.round(9), kind="stable")[:_CANDIDATES]]
            sides.append(cells)
        leaving, entering = sides
        shared = overlap.sum() + _swaps(space.compounds, leaving, entering, *overlap_change)
        after = cost(1 - shared / normaliser)
        after += 2 * _swaps(space.attributes, leaving, entering, *lack_change)
        i, j = np.unravel_index(np.argmin(after.round(9)), after.shape)
        mask[leaving[i]], mask[entering[j]] = False, True
        free_at[[leaving[i], entering[j]]] = step + rng.integers(2, 8, size=2)
    return best


def _swaps(
    matrix: Floats, leaving: np.ndarray, entering: np.ndarray, on_leave: Floats, on_enter: Floats
) -> Floats:
    """[leaving, entering]: the exact change in a sum over columns. A column that both cells
    carry keeps its count, so its two changes are taken back out."""
    a, b = matrix[leaving], matrix[entering]
    return np.asarray((a @ on_leave)[:, None] + b @ on_enter - (a * (on_leave + on_enter)) @ b.T)


def _relabellings(space: Space, mask: Mask, rng: np.random.Generator) -> list[Mask]:
    """Masks with the same divergence, from renaming attributes where the cells allow it."""
    indices = np.array([space.grid.indices(cell) for cell in space.cells])
    row_at = np.full(space.grid.shape, -1)
    row_at[tuple(indices.T)] = np.arange(len(indices))
    masks = []
    for _ in range(_RELABELLINGS):
        renamed = (rng.permutation(n)[column] for n, column in zip(space.grid.shape, indices.T))
        rows = row_at[tuple(renamed)]
        if (rows >= 0).all():
            masks.append(mask[rows])
    return masks
