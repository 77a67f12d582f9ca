"""The table that was filled: real rows to show beside a written one, and to merge with."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mctg.core.grid import match_name
from mctg.data.dataset import Dataset, load
from mctg.data.fill_note import FillNote
from mctg.reviewer.rows import Row, as_text, cell_of, label, raw_rows

_CELLS_SHOWN = 4
_TEXTS_SHOWN = 2


@dataclass(frozen=True)
class RealTable:
    rows: list[Row]
    text: str
    aspects: list[str]
    """The columns of the note's aspects, in its order and this table's spelling."""
    marker: str
    path: Path | None
    whole: bool
    """False if the source has columns or rows that could not be had."""

    @classmethod
    def read(cls, data: Any, note: FillNote) -> "RealTable":
        if isinstance(data, Dataset):
            dataset = data
        else:
            roles: dict[str, Any] = {"text": note.text, "aspects": note.aspects, "describe": None}
            dataset = load(data, **note.reading | roles)
        path, whole = dataset.path, True
        if not isinstance(data, Dataset | str | os.PathLike):
            rows = raw_rows(data, dataset.file_options)
        elif path is not None and path.suffix.lower() != ".zip":
            layout = path / "gen.jsonl"
            rows = raw_rows(layout if layout.is_file() else path, dataset.file_options)
        else:
            rows = _corpus_rows(dataset)
            whole = not dataset.skipped_rows and set(rows[0]) == set(dataset.columns.header)
        text, *aspects = (
            match_name("column of the table", name, rows[0]) for name in (note.text, *note.aspects)
        )
        return cls(rows, text, aspects, note.marker, path, whole)

    @cached_property
    def _cells(self) -> dict[tuple[str, ...], list[Row]]:
        """A table that was merged before has model-written rows too. They are left out."""
        cells = defaultdict(list)
        for row in self.rows:
            cell = cell_of(row, self.aspects)
            if row[self.text] and all(cell) and label(row.get(self.marker)) not in ("true", "1"):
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
        shown = []
        for *_, differs, other in ranked[:_CELLS_SHOWN]:
            rows = self._cells[other]
            places = range(turn * _TEXTS_SHOWN, turn * _TEXTS_SHOWN + min(_TEXTS_SHOWN, len(rows)))
            labels = [
                {"aspect": aspect, "attribute": as_text(rows[0][aspect]), "differs": differing}
                for aspect, differing in zip(self.aspects, differs)
            ]
            texts = [as_text(rows[place % len(rows)][self.text]) for place in places]
            shown.append({"labels": labels, "texts": texts})
        return shown


def _corpus_rows(dataset: Dataset) -> list[Row]:
    corpus, columns = dataset.corpus, dataset.columns
    rows = [
        {columns.text: text}
        | {aspect: dataset.written_as[aspect][a] for aspect, a in zip(columns.aspects, combination)}
        for text, combination in zip(corpus.texts, corpus.combinations)
    ]
    if columns.group:
        for row, group in zip(rows, corpus.group_labels):
            row[columns.group] = group
    return rows
