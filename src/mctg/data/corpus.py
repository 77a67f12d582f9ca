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


def _if_any(marks: Sequence[bool]) -> tuple[bool, ...]:
    return tuple(marks) if any(marks) else ()


@dataclass(frozen=True, repr=False)
class Corpus:
    """Texts with their combinations. Rows that share a group are never parted."""

    grid: Grid
    texts: tuple[str, ...]
    combinations: tuple[Combination, ...]
    groups: tuple[str, ...]
    group_labels: tuple[str, ...] = field(default=(), compare=False)
    """What the user's group column said of each row; empty if it said nothing."""
    written: tuple[bool, ...] = ()
    """Whether a model wrote each row; empty if it wrote none. Such rows may be trained on, but are
    never test text, a reference, or an example of real text."""

    @classmethod
    def build(
        cls,
        grid: Grid,
        texts: Sequence[str],
        combinations: Sequence[Combination],
        groups: Sequence[str] = (),
        written: Sequence[bool] = (),
    ) -> "Corpus":
        """Join rows that repeat a text or share a non-empty entry of `groups`."""
        names = [digest(canonical(text)) for text in texts]
        labels = tuple(groups) if any(groups) else ()
        found = _join(names, labels) if labels else names
        return cls(grid, tuple(texts), tuple(combinations), tuple(found), labels, _if_any(written))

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
        marks = [self.written] if self.written else []
        return digest(grid, self.texts, self.combinations, self.groups, *marks)

    @property
    def real(self) -> "Corpus":
        """Without the rows that a model wrote."""
        return self.take(i for i, w in enumerate(self.written) if not w) if self.written else self

    def records(self, text: str = "text") -> list[dict[str, Any]]:
        """The rows, with the marker of model-written ones if there are any."""
        marker = "generated" if "generated" not in self.grid.aspects else "generated_by_mctg"
        marks = [{marker: mark} for mark in self.written] or [{}] * len(self)
        rows = zip(self.texts, self.combinations, marks)
        return [{text: one, **self.grid.named(cell), **mark} for one, cell, mark in rows]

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
            written=_if_any([self.written[i] for i in kept if self.written]),
        )

    def only(self, combinations: Collection[Combination]) -> "Corpus":
        wanted = set(combinations)
        return self.take(i for i, c in enumerate(self.combinations) if c in wanted)

    def regrouped(self) -> "Corpus":
        """With groups made of these rows alone. Rows now gone may have joined or named some."""
        return Corpus.build(
            self.grid, self.texts, self.combinations, self.group_labels, self.written
        )

    def divide(self, share: float, seed: int = 0) -> tuple["Corpus", "Corpus"]:
        """(the rest, about `share` of each cell's real rows), by whole groups. No cell leaves the
        rest. Model-written rows stay in it too, unless they would give away a held-out group."""
        held_out = self.real._held_out_groups(share, seed)
        rest, others = self._apart(held_out)
        return rest, others.real

    def share_out(self, share: float) -> tuple["Corpus", "Corpus"]:
        """The same for two parts that are both trained on, so each gets model-written rows too.
        The real rows are divided as they would be without those."""
        real = set(self.real.groups)
        written = self.take(i for i, group in enumerate(self.groups) if group not in real)
        return self._apart(
            self.real._held_out_groups(share, 0) | written._held_out_groups(share, 0)
        )

    def _apart(self, groups: set[str]) -> tuple["Corpus", "Corpus"]:
        return (
            self.take(i for i, group in enumerate(self.groups) if group not in groups),
            self.take(i for i, group in enumerate(self.groups) if group in groups),
        )

    def _held_out_groups(self, share: float, seed: int) -> set[str]:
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
        return held_out
