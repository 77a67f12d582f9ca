"""Labelled texts, and how to divide them without a leak."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mctg.core.grid import Combination, Grid
from mctg.core.hashing import digest


def canonical(text: str) -> str:
    """The form in which two texts count as the same: letter case and spacing aside."""
    return " ".join(text.casefold().split())


def _join(names: Sequence[str], labels: Sequence[str]) -> list[str]:
    """For each row, the least name among the rows that a chain of names and labels leads to.

    Naming a group after its content keeps divisions independent of the order of rows.
    """

    def first_alike(keys: Sequence[str]) -> Any:
        first: dict[str, int] = {}
        rows = (first.setdefault(key, row) if key else row for row, key in enumerate(keys))
        return np.fromiter(rows, np.int32)

    size = len(names)
    links = (
        np.tile(np.arange(size, dtype=np.int32), 2),
        np.r_[first_alike(names), first_alike(labels)],
    )
    count, parts = connected_components(coo_array((np.ones(2 * size, bool), links), (size, size)))
    least = [""] * count
    for name, part in zip(names, parts):
        least[part] = min(name, least[part] or name)
    return [least[part] for part in parts]


@dataclass(frozen=True, repr=False)
class Corpus:
    """Texts with their combinations. Rows that share a group are never parted."""

    grid: Grid
    texts: tuple[str, ...]
    combinations: tuple[Combination, ...]
    groups: tuple[str, ...]
    group_labels: tuple[str, ...] = field(default=(), compare=False)
    """What the user's group column said of each row; empty if it said nothing."""

    @classmethod
    def build(
        cls,
        grid: Grid,
        texts: Sequence[str],
        combinations: Sequence[Combination],
        groups: Sequence[str] = (),
    ) -> "Corpus":
        """Join rows that repeat a text or share a non-empty entry of `groups`."""
        names = [digest(canonical(text)) for text in texts]
        labels = tuple(groups) if any(groups) else ()
        found = _join(names, labels) if labels else names
        return cls(grid, tuple(texts), tuple(combinations), tuple(found), labels)

    def __len__(self) -> int:
        return len(self.texts)

    def __repr__(self) -> str:
        return f"Corpus({len(self)} texts, {len(self.counts)} combinations)"

    @cached_property
    def counts(self) -> Counter[Combination]:
        return Counter(self.combinations)

    @cached_property
    def cells(self) -> tuple[Combination, ...]:
        """The combinations that have text, in the grid's order."""
        return tuple(sorted(self.counts, key=self.grid.indices))

    @cached_property
    def digest(self) -> str:
        grid = (list(self.grid.aspects), self.grid.to_json())
        return digest(grid, self.texts, self.combinations, self.groups)

    def rows_by_combination(self) -> dict[Combination, list[int]]:
        rows: dict[Combination, list[int]] = {cell: [] for cell in self.cells}
        for row, combination in enumerate(self.combinations):
            rows[combination].append(row)
        return rows

    def take(self, rows: Iterable[int]) -> "Corpus":
        kept = list(rows)
        return replace(
            self,
            texts=tuple(self.texts[i] for i in kept),
            combinations=tuple(self.combinations[i] for i in kept),
            groups=tuple(self.groups[i] for i in kept),
            group_labels=tuple(self.group_labels[i] for i in kept if self.group_labels),
        )

    def only(self, combinations: Collection[Combination]) -> "Corpus":
        wanted = set(combinations)
        return self.take(i for i, c in enumerate(self.combinations) if c in wanted)

    def regrouped(self) -> "Corpus":
        """With groups made of these rows alone. Rows now gone may have joined or named some."""
        return Corpus.build(self.grid, self.texts, self.combinations, self.group_labels)

    def divide(self, share: float, seed: int = 0) -> tuple["Corpus", "Corpus"]:
        """(the rest, about `share` of each cell), by whole groups. No cell leaves the rest."""
        members: dict[str, Counter[Combination]] = defaultdict(Counter)
        for group, combination in zip(self.groups, self.combinations):
            members[group][combination] += 1
        met: Counter[Combination] = Counter()
        taken: Counter[Combination] = Counter()
        held_out = set()
        # Large groups go first, so that the small ones can even out what they leave.
        for group in sorted(members, key=lambda g: (-members[g].total(), digest(seed, share, g))):
            cells = members[group]
            met.update(cells)
            need = sum(
                n * (share * met[c] - taken[c] - n / 2) / self.counts[c] for c, n in cells.items()
            )
            if need > 0 and all(taken[c] + n < self.counts[c] for c, n in cells.items()):
                held_out.add(group)
                taken.update(cells)
        return (
            self.take(i for i, group in enumerate(self.groups) if group not in held_out),
            self.take(i for i, group in enumerate(self.groups) if group in held_out),
        )
