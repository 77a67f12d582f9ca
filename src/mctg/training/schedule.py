"""Which rows make up each batch of an epoch. Every schedule uses every row once."""

import itertools
import math
from collections.abc import Sequence

from numpy.random import Generator

Rows = list[int]

_MAX_SUBSETS = 1000


def shuffled(rows: Sequence[int], size: int, rng: Generator) -> list[Rows]:
    return _cut(rng.permutation(rows).tolist(), size)


def similar_lengths(lengths: Sequence[int], size: int, rng: Generator) -> list[Rows]:
    """Random batches, each drawn from a narrow band of lengths so that it needs little padding."""
    batches = []
    for pool in shuffled(range(len(lengths)), 8 * size, rng):
        batches += _cut(sorted(pool, key=lengths.__getitem__), size)
    return [batches[i] for i in rng.permutation(len(batches))]


def grouped(cells: Sequence[Sequence[int]], size: int, group: int, rng: Generator) -> list[Rows]:
    """Batches that draw on only `group` of the `cells`, taking from each by turns.

    Every subset of cells that still have rows gets one batch a round.
    """
    queues = [rng.permutation(rows).tolist() for rows in cells]
    batches = []
    while live := [queue for queue in queues if queue]:
        for subset in _subsets(len(live), min(group, len(live)), rng):
            batch: Rows = []
            while len(batch) < size and (left := [live[i] for i in subset if live[i]]):
                batch += [queue.pop() for queue in left[: size - len(batch)]]
            if batch:
                batches.append(batch)
    # Without this, the surplus of the largest cell would all come at the end.
    return [batches[i] for i in rng.permutation(len(batches))]


def _subsets(count: int, size: int, rng: Generator) -> list[list[int]]:
    if math.comb(count, size) > _MAX_SUBSETS:
        return [rng.choice(count, size, replace=False).tolist() for _ in range(_MAX_SUBSETS)]
    subsets: list[list[int]] = rng.permutation(
        list(itertools.combinations(range(count), size))
    ).tolist()
    return subsets


def _cut(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
