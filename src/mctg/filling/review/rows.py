"""The rows under review: those that `fill` wrote, and the real ones of their table."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.core.hashing import digest
from mctg.data.columns import find_marker, is_true
from mctg.data.dataset import Dataset, load
from mctg.data.export import Export
from mctg.data.formats.source import FileOptions
from mctg.data.labels import attribute_key
from mctg.data.reader import read_table
from mctg.data.table import Table
from mctg.filling.filled_file import FillNote

_CELLS_SHOWN = 4
_TEXTS_SHOWN = 2


@dataclass(frozen=True)
class FilledFile:
    path: Path
    table: Table
    note: FillNote
    """If `fill` left none, one that is inferred from the rows."""

    @classmethod
    def read(cls, path: Path, text: str | None = None) -> "FilledFile":
        """`text` names the column of texts, for a file that has no note."""
        table = read_table(path, FileOptions(), exact=True)
        note = FillNote.read(path) or _inferred_note(table, text)
        if absent := [name for name in (note.text, *note.aspects) if name not in table.columns]:
            raise MctgError(
                f"{path} has no column {absent[0]!r}, which {FillNote.path(path)} names. Restore "
                "the column, or move that note away if it belongs to an earlier file."
            )
        return cls(path, table, note)

    @property
    def export(self) -> Export:
        """For want of the table that was filled, the rows keep the shape that they have here."""
        return Export(self.table, self.note.text, self.note.aspects)

    @cached_property
    def keys(self) -> list[str]:
        """A name for each row that depends on its content, not its place in the file."""
        met: Counter[str] = Counter()
        keys = []
        for cells in zip(*self.table.columns.values()):
            values = (str(getattr(cell, "value", cell)) for cell in cells)
            content = digest({name: v for name, v in zip(self.table.columns, values) if v})
            keys.append(f"{content}-{met[content]}")
            met[content] += 1
        return keys

    def text(self, number: int) -> str:
        return self.table.columns[self.note.text][number]

    def cell(self, number: int) -> tuple[str, ...]:
        return tuple(attribute_key(self.table.columns[a][number]) for a in self.note.aspects)

    def rows_for(self, export: Export, texts: Mapping[int, str]) -> list[dict[str, Any]]:
        """The rows of these numbers with these texts, under the export's names for the columns.
        Whatever has been typed into another column, such as an id, is carried along."""
        note, columns = self.note, self.table.columns
        spelt = {name.casefold(): name for name in export.table.columns}
        others = columns.keys() - {note.text, note.marker, *note.aspects}
        return [
            {spelt.get(n.casefold(), n): v for n, v in row.items() if n in others and columns[n][i]}
            | {ours: columns[theirs][i] for ours, theirs in zip(export.aspects, note.aspects)}
            | {export.text: text}
            for (i, text), row in zip(texts.items(), self.table.flat_records(texts))
        ]

    @cached_property
    def spares(self) -> dict[tuple[str, ...], list[str]]:
        """Each cell's spare texts, without any that is a row already."""
        known, spares = set(self.table.columns[self.note.text]), defaultdict(list)
        for spare in self.note.spares:
            if spare.text not in known:
                labels = (spare.attributes.get(aspect, "") for aspect in self.note.aspects)
                spares[tuple(map(attribute_key, labels))].append(spare.text)
        return dict(spares)


def _inferred_note(table: Table, text: str | None) -> FillNote:
    """`fill` writes the text, the aspects and the marker, and leaves other columns empty."""
    columns, marker = table.columns, find_marker(table, ())
    if marker is None or not all(map(is_true, columns[marker])):
        raise MctgError(
            f"{table.source} is not a file that `mctg fill` wrote: it has no column 'generated' "
            "that is true in every row. Name the --out file of `fill`, and the table as --data."
        )
    filled = [n for n, c in columns.items() if n != marker and 2 * sum(map(bool, c)) >= len(c)]
    if len(filled) < 2:
        raise MctgError(f"The rows of {table.source} lack a text or a label. Mend or remove them.")
    text = text or next((name for name in filled if name.casefold() == "text"), None)
    text = text or max(filled, key=lambda name: sum(map(len, set(columns[name]))))
    text = match_name(f"column of {table.source}", text, filled)
    return FillNote(data=None, text=text, aspects=[n for n in filled if n != text], marker=marker)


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
