"""The rows under review: those that `fill` wrote, and the candidates that its checks dropped."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.core.hashing import digest
from mctg.core.migrations import row_names_of_version_2
from mctg.data.columns import PART, find_marker, is_true, row_texts
from mctg.data.export import Export, Flat
from mctg.data.formats.source import FileOptions
from mctg.data.labels import attribute_key
from mctg.data.reader import read_table
from mctg.data.table import Table
from mctg.filling.filled_file import FillNote

Labels = tuple[str, ...]


def cell_key(labels: Iterable[str]) -> Labels:
    return tuple(map(attribute_key, labels))


def row_content(text: str, labels: Iterable[str]) -> str:
    """It is the same however a spreadsheet respells the labels or the spaces."""
    return digest([part.split() for part in text.split(PART)], cell_key(labels))


@dataclass(frozen=True)
class Row:
    key: str
    """It depends on the text and its labels, and not on the place in the file."""
    number: int | None
    """None for a dropped candidate."""
    text: str
    labels: Labels
    reason: str = ""
    doubt: float = 0


@dataclass(frozen=True)
class FilledFile:
    path: Path
    table: Table
    note: FillNote
    """If `fill` left none, one that is inferred from the rows."""

    @classmethod
    def read(cls, path: Path, texts: Sequence[str] = ()) -> "FilledFile":
        """`texts` names the columns of text, for a file that has no note."""
        table = read_table(path, FileOptions(), exact=True)
        note = FillNote.read(path) or _inferred_note(table, texts)
        if absent := [name for name in (*note.texts, *note.aspects) if name not in table.columns]:
            raise MctgError(
                f"{path} has no column {absent[0]!r}, which {FillNote.path(path)} names. Restore "
                "the column, or move that note away if it belongs to an earlier file."
            )
        return cls(path, table, note)

    @property
    def export(self) -> Export:
        """For want of the table that was filled, the rows keep the shape that they have here."""
        return Export(self.table, self.note.text, self.note.aspects, self.note.more_texts)

    @cached_property
    def rows(self) -> dict[str, Row]:
        """By key: the file's, and then each dropped candidate that is none of those."""
        note, rows, met = self.note, {}, Counter[str]()
        doubts = {row_content(c.text, note.labels(c.attributes)): c for c in note.doubtful}
        cells = zip(*(self.table.columns[aspect] for aspect in note.aspects))
        for number, (text, labels) in enumerate(zip(row_texts(self.table, note.texts), cells)):
            content = row_content(text, labels)
            key, doubted = f"r{content}-{met[content]}", doubts.get(content)
            said = (doubted.reason, doubted.doubt) if doubted else ("", 0)
            rows[key] = Row(key, number, str(text), tuple(map(str, labels)), *said)
            met[content] += 1
        for one in note.dropped:
            key = f"r{row_content(one.text, note.labels(one.attributes))}-0"
            rows.setdefault(key, Row(key, None, one.text, note.labels(one.attributes), one.reason))
        return rows

    @cached_property
    def earlier_keys(self) -> dict[str, str]:
        """Each row's key, by the names that an earlier release's review may have given it."""
        keys, names = list(self.rows), row_names_of_version_2(self.table.columns, self.note.marker)
        return {name: keys[number] for name, number in names.items()}

    def parts(self, text: str) -> list[str]:
        """What each column of text has."""
        count = len(self.note.texts)
        return (text.split(PART) + [""] * count)[:count] if count > 1 else [text]

    def rows_for(self, export: Export, rows: Sequence[tuple[Row, str, Labels]]) -> list[Flat]:
        """These rows with these texts and labels, under the export's names for the columns.
        Whatever has been typed into another column, such as an id, is carried along."""
        note, columns = self.note, self.table.columns
        spelt = {name.casefold(): name for name in export.table.columns}
        others = columns.keys() - {*note.texts, note.marker, *note.aspects}
        numbers = [row.number for row, _, _ in rows if row.number is not None]
        typed: dict[int | None, Flat] = {
            i: {
                spelt.get(n.casefold(), n): v
                for n, v in own.items()
                if n in others and columns[n][i]
            }
            for i, own in zip(numbers, self.table.flat_records(numbers))
        }
        return [
            typed.get(row.number, {})
            | dict(zip([*export.aspects, *export.texts], [*labels, *self.parts(text)]))
            for row, text, labels in rows
        ]


def _inferred_note(table: Table, texts: Sequence[str]) -> FillNote:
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
    texts = texts or [name for name in filled if name.casefold() == "text"]
    texts = texts or [max(filled, key=lambda name: sum(map(len, set(columns[name]))))]
    text, *more = named = [match_name(f"column of {table.source}", n, filled) for n in texts]
    aspects = [name for name in filled if name not in named]
    return FillNote(data=None, text=text, more_texts=more, aspects=aspects, marker=marker)
