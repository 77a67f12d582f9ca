"""What some filled cells can and cannot say about the others, if effects add up.

Under an additive model a cell is the sum of one effect for each of its attributes. The filled
cells then determine another exactly when its attribute vector lies in the span of theirs.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.linalg import null_space

from mctg.core.grid import Combination, Grid
from mctg.protocols.space import Floats, attribute_matrix
from mctg.protocols.split import Split

_TOLERANCE = 1e-8


def confounded_aspects(grid: Grid, filled: Sequence[Combination]) -> list[tuple[str, str]]:
    """Pairs of aspects whose attributes fall into blocks that never meet in a filled cell."""
    pairs = []
    for (i, first), (j, second) in itertools.combinations(enumerate(grid.aspects), 2):
        blocks = DisjointSet((k, cell[k]) for cell in filled for k in (i, j))
        for cell in filled:
            blocks.merge((i, cell[i]), (j, cell[j]))
        if blocks.n_subsets > 1:
            pairs.append((first, second))
    return pairs


@dataclass(frozen=True)
class Nesting:
    """Each attribute of the aspect `inner` occurs with just one of the aspect `outer`."""

    inner: str
    outer: str
    parents: Mapping[str, str]

    def allows(self, named: Mapping[str, str]) -> bool:
        """An attribute that has no rows yet may go with any other."""
        inner, outer = named[self.inner], named[self.outer]
        return self.parents.get(inner, outer) == outer or outer not in self.parents.values()


def nested_aspects(
    grid: Grid, filled: Sequence[Combination], or_paired: bool = False
) -> list[Nesting]:
    """Two aspects whose attributes pair off one to one may be confounded, or two names for one
    thing. They count only with `or_paired`."""
    found = []
    for (i, inner), (j, outer) in itertools.permutations(enumerate(grid.aspects), 2):
        pairs = {(cell[i], cell[j]) for cell in filled}
        parents = dict(pairs)
        paired = len(parents) == len(set(parents.values()))
        if len(pairs) == len(parents) and (not paired or (or_paired and i < j)):
            found.append(Nesting(inner, outer, parents))
    return found


def undetermined(
    grid: Grid, filled: Sequence[Combination], empty: Sequence[Combination]
) -> list[Combination]:
    norms = np.linalg.norm(_outside_span(grid, filled, empty), axis=1)
    return [cell for cell, norm in zip(empty, norms) if norm > _TOLERANCE]


def worth_collecting(
    grid: Grid, filled: Sequence[Combination], empty: Sequence[Combination]
) -> list[Combination]:
    """The fewest of `empty` that would determine the rest. Each raises the rank by one."""
    outside = _outside_span(grid, filled, empty)
    chosen = []
    while len(open_cells := np.flatnonzero(np.linalg.norm(outside, axis=1) > _TOLERANCE)):
        direction = outside[open_cells[0]] / np.linalg.norm(outside[open_cells[0]])
        outside = outside - np.outer(outside @ direction, direction)
        chosen.append(empty[open_cells[0]])
    return chosen


def split_warning(split: Split) -> str | None:
    """Say so if the seen side leaves some unseen combinations undetermined."""
    open_cells = undetermined(split.grid, split.seen, split.unseen)
    if not open_cells:
        return None
    pairs = [" with ".join(pair) for pair in confounded_aspects(split.grid, split.seen)]
    cause = f" (it confounds {', '.join(pairs)})" if pairs else ""
    remedy = ["/".join(cell) for cell in worth_collecting(split.grid, split.seen, split.unseen)]
    return (
        f"The seen side of {split.name} does not determine {len(open_cells)} of its "
        f"{len(split.unseen)} unseen combinations{cause}, so a method can reach them only through "
        f"what its backbone already knows. Seeing {', '.join(remedy)} would settle them."
    )


def _outside_span(
    grid: Grid, filled: Sequence[Combination], empty: Sequence[Combination]
) -> Floats:
    known = attribute_matrix(grid, filled)
    return np.asarray(attribute_matrix(grid, empty) @ null_space(known.T @ known, rcond=1e-10))
