"""The table that was filled: real rows to show beside a written one, and to merge with."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mctg.core.grid import match_name
from mctg.data.columns import is_true
from mctg.data.dataset import Dataset, load
from mctg.data.export import Export
from mctg.data.fill_note import FillNote
from mctg.data.labels import attribute_key

_CELLS_SHOWN = 4
_TEXTS_SHOWN = 2


@dataclass(frozen=True)
class RealTable:
    dataset: Dataset
    export: Export
    """Its aspects are the note's, in the note's order and this table's spelling."""

    @classmethod
    def read(cls, data: Any, note: FillNote) -> "RealTable":
        roles: dict[str, Any] = {"text": note.text, "aspects": note.aspects, "describe": None}
        dataset = data if isinstance(data, Dataset) else load(data, **note.reading | roles)
        table = dataset.export().table
        text, *aspects = (
            match_name("column of the table", name, table.columns)
            for name in (note.text, *note.aspects)
        )
        return cls(dataset, Export(table, text, aspects))

    @property
    def path(self) -> Path | None:
        return self.dataset.path

    @cached_property
    def _cells(self) -> dict[tuple[str, ...], list[int]]:
        """A table that was merged before has model-written rows too. They are left out."""
        export, cells = self.export, defaultdict(list)
        columns = export.table.columns
        marks = columns.get(export.marker) or [""] * len(columns[export.text])
        for row, (text, mark) in enumerate(zip(columns[export.text], marks)):
            cell = tuple(attribute_key(columns[aspect][row]) for aspect in export.aspects)
            if text.strip() and all(cell) and not is_true(mark):
                cells[cell].append(row)
        return dict(cells)

    def nearby(self, cell: tuple[str, ...], turn: int) -> list[dict[str, Any]]:
        """A few rows of the closest cells. Each `turn` shows other rows."""
        by_difference = defaultdict(list)
        for other in self._cells:
            by_difference[tuple(a != b for a, b in zip(cell, other))].append(other)
        # One cell for each way of differing comes first, so that every aspect has a contrast.
        ranked = sorted(
            (sum(differs), (place - turn) % len(others), differs, other)
            for differs, others in by_difference.items()
            for place, other in enumerate(others)
        )
        shown, columns = [], self.export.table.columns
        for *_, differs, other in ranked[:_CELLS_SHOWN]:
            rows = self._cells[other]
            places = range(turn * _TEXTS_SHOWN, turn * _TEXTS_SHOWN + min(_TEXTS_SHOWN, len(rows)))
            labels = [
                {"aspect": aspect, "attribute": columns[aspect][rows[0]], "differs": differing}
                for aspect, differing in zip(self.export.aspects, differs)
            ]
            texts = [columns[self.export.text][rows[place % len(rows)]] for place in places]
            shown.append({"labels": labels, "texts": texts})
        return shown
