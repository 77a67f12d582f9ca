"""The file that `fill` wrote: its rows, the roles of its columns, and its spare texts."""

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
from mctg.data.export import Export
from mctg.data.files import read_table
from mctg.data.fill_note import FillNote
from mctg.data.labels import attribute_key
from mctg.data.source import FileOptions
from mctg.data.table import Table


@dataclass(frozen=True)
class Written:
    path: Path
    table: Table
    note: FillNote
    """If `fill` left none, one that is inferred from the rows."""

    @classmethod
    def read(cls, path: Path, text: str | None = None) -> "Written":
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
