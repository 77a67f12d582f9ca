"""The table that was filled, whose rows stand beside the written ones."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mctg.data.columns import is_true, row_texts
from mctg.data.dataset import Dataset, load
from mctg.data.export import Export
from mctg.filling.filled_file import FillNote
from mctg.filling.review.rows import Labels, cell_key

_CELLS_SHOWN = 4
_TEXTS_SHOWN = 3


@dataclass(frozen=True)
class RealTable:
    dataset: Dataset
    export: Export
    """Its aspects are the note's, in the note's order and this table's spelling."""

    @classmethod
    def read(cls, data: Any, note: FillNote) -> "RealTable":
        roles: dict[str, Any] = {"text": note.texts, "aspects": note.aspects, "describe": None}
        dataset = data if isinstance(data, Dataset) else load(data, **note.reading | roles)
        return cls(dataset, Export.of(dataset.export().table, note.texts, note.aspects))

    @property
    def path(self) -> Path | None:
        return self.dataset.path

    def count(self, cell: Labels) -> int:
        """With any model-written rows that were merged in earlier, since `fill` counts those."""
        return self._counts[cell]

    def labels(self) -> list[Labels]:
        """Each spelling of each cell, from the rarest to the commonest."""
        counts = Counter(self._labels[row] for rows in self._real.values() for row in rows)
        return sorted(counts, key=counts.__getitem__)

    def nearby(self, cell: Labels) -> list[dict[str, Any]]:
        """A few real rows of the closest cells."""
        by_difference = defaultdict(list)
        for other in self._real:
            by_difference[tuple(a != b for a, b in zip(cell, other))].append(other)
        # One cell for each way of differing comes first, so that every aspect has a contrast.
        ranked = sorted(
            (sum(differs), place, differs, other)
            for differs, others in by_difference.items()
            for place, other in enumerate(others)
        )
        shown, columns = [], self.export.table.columns
        for *_, differs, other in ranked[:_CELLS_SHOWN]:
            rows = self._real[other][: _TEXTS_SHOWN * (1 if any(differs) else 2)]
            texts = [[columns[name][row] for name in self.export.texts] for row in rows]
            shown.append({"labels": self._labels[rows[0]], "differs": differs, "texts": texts})
        return shown

    @cached_property
    def _labels(self) -> list[Labels]:
        return list(zip(*(self.export.table.columns[aspect] for aspect in self.export.aspects)))

    @cached_property
    def _keys(self) -> list[Labels | None]:
        """None for a row that lacks its text or a label."""
        keys = {labels: cell_key(labels) for labels in set(self._labels)}
        rows = zip(row_texts(self.export.table, self.export.texts), self._labels)
        return [
            keys[labels] if text.strip() and all(keys[labels]) else None for text, labels in rows
        ]

    @cached_property
    def _counts(self) -> Counter[Labels | None]:
        return Counter(self._keys)

    @cached_property
    def _real(self) -> dict[Labels, list[int]]:
        marks, cells = self.export.table.columns.get(self.export.marker), defaultdict(list)
        for row, key in enumerate(self._keys):
            if key and not (marks and is_true(marks[row])):
                cells[key].append(row)
        return dict(cells)
