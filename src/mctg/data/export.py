"""Write a table: one that is all our own, or new rows in the shape of the user's."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.core.progress import log
from mctg.core.storage import atomic, check_ending, check_new_file, json_lines
from mctg.data.cells import cell_text, flat_text, json_value, native
from mctg.data.columns import PART, TRUTH, find_marker, free_marker, is_true
from mctg.data.formats.csv import (
    SEPARATORS,
    delimited_text,
    guard,
    guard_label,
    guarded_rows,
    unguard,
    with_mark,
)
from mctg.data.formats.source import Dialect
from mctg.data.labels import spellings
from mctg.data.table import Keys, Table

ENDINGS = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx")
DELIMITED, FLAT = (".csv", ".tsv", ".txt"), (".csv", ".tsv", ".xlsx")

Records = Sequence[Mapping[str, Any]]

Flat = dict[str, Any]
"""A row's values by the table's names for its columns."""


def check_table_path(path: Path, overwrite: bool) -> None:
    check_ending(path, ENDINGS)
    check_new_file(path, overwrite)


def csv_text(header: Sequence[str], records: Records, labels: Collection[str] = ()) -> str:
    return delimited_text(guarded_rows(header, records, labels), Dialect())


def write_table(
    path: Path, header: Sequence[str], records: Records, labels: Collection[str] = ()
) -> None:
    """A table that is all our own. No text in it runs in a spreadsheet."""
    if path.suffix.lower() in DELIMITED:
        write_sheet(path, guarded_rows(header, records, labels), Dialect())
    elif path.suffix.lower() in FLAT:
        write_sheet(path, [header, *([r.get(name) for name in header] for r in records)], Dialect())
    else:
        write_records(path, records)


def write_sheet(path: Path, rows: Iterable[Sequence[Any]], source: Dialect) -> None:
    """The header and the rows as they are, in the dialect of their `source` if the format is."""
    ending = path.suffix.lower()
    own = ending == source.ending
    with atomic(path) as scratch:
        if ending == ".xlsx":
            from mctg.data.formats.xlsx import write_workbook

            write_workbook(scratch, list(rows), from_workbook=own)
        else:
            usual = Dialect(ending, "\t" if ending == ".tsv" else ",")
            text = delimited_text(rows, source if own and source.delimiter in SEPARATORS else usual)
            scratch.write_bytes(with_mark(text, source.byte_order_mark).encode())


def write_records(path: Path, records: Records) -> None:
    ending = path.suffix.lower()
    with atomic(path) as scratch:
        if ending == ".parquet":
            from mctg.data.formats.arrow import write_parquet

            write_parquet(scratch, records)
        else:
            whole = ending == ".json"
            text = (
                json.dumps(records, ensure_ascii=False, indent=1) if whole else json_lines(records)
            )
            # Half of a surrogate pair goes back to the escape that it came from.
            scratch.write_bytes(text.encode(errors="backslashreplace"))


@dataclass(frozen=True)
class Export:
    """`table` has been read with `exact`."""

    table: Table
    text: str
    aspects: Sequence[str]
    more_texts: Sequence[str] = ()

    @classmethod
    def of(cls, table: Table, texts: Sequence[str], aspects: Sequence[str]) -> "Export":
        """With the columns in this table's spelling."""
        (text, *more), labels = (
            [match_name(f"column of {table.source}", name, table.columns) for name in names]
            for names in (texts, aspects)
        )
        return cls(table, text, labels, more)

    @property
    def texts(self) -> list[str]:
        return [self.text, *self.more_texts]

    def parts(self, text: str) -> Flat:
        """A row's text, by column."""
        return dict(zip(self.texts, text.split(PART) if self.more_texts else [text]))

    @cached_property
    def marker(self) -> str:
        """The column that tells model-written rows from real ones."""
        roles = [*self.texts, *self.aspects]
        return find_marker(self.table, roles) or free_marker(self.table)

    def rows(self, given: Sequence[Mapping[str, Any]]) -> list[Flat]:
        """Rows with every column of the table, from those that have a text and labels. Each
        label is spelt and typed as the table mostly has it."""
        forms = {a: self._forms(a, [cell_text(row[a]) for row in given]) for a in self.aspects}
        return [
            dict.fromkeys(self.table.columns)
            | dict(row)
            | {a: forms[a][cell_text(row[a])] for a in self.aspects}
            | {self.marker: True}
            for row in given
        ]

    def nested(self, row: Flat) -> dict[str, Any]:
        record: dict[str, Any] = {}
        # A key may hold a value in some records and an object in others, so values go in last.
        for name in [*row, *(name for name, value in row.items() if value is not None)]:
            record = _placed(record, self.table.keys.get(name, (name,)), row[name])
        return record

    def write(self, path: Path, rows: Sequence[Flat], merged: bool = False) -> None:
        """In the table's own format, each of its cells keeps its value and its type."""
        ending, dialect = path.suffix.lower(), self.table.dialect
        own = _family(ending) == _family(dialect.ending)
        if own:
            rows = [row | {self.marker: self._true} for row in rows]
        if ending in FLAT:
            write_sheet(path, self._sheet(rows, merged, ending in DELIMITED, own), dialect)
        elif not (own and ending == ".parquet" and self._write_below(path, rows, merged)):
            records = [*(self.real_records(own) if merged else ()), *map(self.nested, rows)]
            if ending == ".parquet":
                self._check_keys()
            as_they_are = own or ending == ".parquet"
            write_records(path, records if as_they_are else list(map(json_value, records)))

    def _write_below(self, path: Path, rows: Sequence[Flat], merged: bool) -> bool:
        """False if the table's types cannot hold a new label, and the rows can do without them."""
        from mctg.data.formats.arrow import write_below

        above = self.table.dialect.arrow
        try:
            with atomic(path) as scratch:
                write_below(scratch, above if merged else above[:0], list(map(self.nested, rows)))
        except MctgError:
            if merged:
                raise
            return False
        return True

    def _sheet(
        self, rows: Sequence[Flat], merged: bool, delimited: bool, own: bool
    ) -> Iterator[list[Any]]:
        real = list(self._real_rows(own)) if merged else []
        names = list(dict.fromkeys(name for row in [*rows, *real] for name in row))
        yield [self.table.headers.get(name, name) for name in names]
        if delimited and not own and any(str(v).startswith("=") for r in real for v in r.values()):
            log.warning(
                "Some real cells start with =. They are exported as they are, so a spreadsheet "
                "would run them. To open the export in one, end --out with .xlsx."
            )
        for row in [*real, *rows]:
            if delimited and is_true(cell_text(row.get(self.marker))):
                row = row | {name: guard(flat_text(row.get(name))) for name in self.texts}
                if not (merged or own):
                    row |= {aspect: guard_label(flat_text(row[aspect])) for aspect in self.aspects}
            yield [row.get(name) for name in names]

    def _real_rows(self, own: bool) -> Iterator[Flat]:
        """An object with keys that are too rare to be columns has one column for it all."""
        self._check_keys()
        objects = {keys[0] for keys in self.table.rare_keys}
        changes = self._changes(own)
        for row, record, change in zip(self.table.flat_records(), self.table.records, changes):
            yield row | {f"{key} (JSON)": record.get(key) for key in objects} | change

    def real_records(self, own: bool = False) -> Iterator[Mapping[str, Any]]:
        for record, change in zip(self.table.records, self._changes(own)):
            for name, value in change.items():
                record = _placed(record, self.table.keys.get(name, (name,)), value)
            yield record

    def _changes(self, own: bool) -> Iterator[Flat]:
        """All that is changed in each row of the table. The marker is ours, and so is the guard
        of a text that was merged in earlier."""
        guarded = self.table.dialect.ending in DELIMITED
        marks = self.table.columns.get(self.marker)
        for number, record in enumerate(self.table.records):
            written = marks is not None and is_true(marks[number])
            change: Flat = {} if own and marks else {self.marker: written}
            if written and guarded:
                change |= {name: unguard(record.get(name) or "") for name in self.texts}
            yield change

    def _check_keys(self) -> None:
        if loose := [keys[0] for keys in self.table.rare_keys if len(keys) == 1]:
            raise MctgError(
                f"The table has {len(loose):,} keys that few records have, such as {loose[0]!r}, "
                "and each would need a column. End --out with .jsonl."
            )

    @cached_property
    def _true(self) -> Any:
        """True, as the table's marker spells it or would."""
        cells = self.table.columns.get(self.marker, [])
        marked = sorted((n for n, c in enumerate(cells) if c), key=lambda n: not is_true(cells[n]))
        if not marked:
            return True
        value = self._value(marked[0], self.marker)
        if is_true(cells[marked[0]]):
            return value
        if not isinstance(value, str):
            return type(value)(1)
        true = TRUTH.get(value.strip().casefold(), "true")
        return true.upper() if value.isupper() else true.title() if value.istitle() else true

    def _forms(self, aspect: str, labels: Iterable[str]) -> dict[str, Any]:
        cells, labels = self.table.columns[aspect], set(labels)
        spelt = spellings([*cells, *labels])
        commonest = {spelt.get(cell): cell for cell, _ in reversed(Counter(cells).most_common())}
        commonest.pop(None, None)
        values = {name: self._value(cells.index(cell), aspect) for name, cell in commonest.items()}
        numbers = all(type(value) is int for value in values.values())
        # A label that the table lacks is a number if all the others are.
        return {
            label: values.get(
                spelt.get(label), int(label) if numbers and label.isdecimal() else label
            )
            if label
            else None
            for label in labels
        }

    def _value(self, row: int, name: str) -> Any:
        return native(next(self.table.flat_records([row]))[name])


def _placed(record: Any, keys: Keys, value: Any) -> dict[str, Any]:
    """A copy of `record`, with `value` under these keys."""
    first, *rest = keys
    copy = dict(record) if isinstance(record, Mapping) else {}
    copy[first] = _placed(copy.get(first), tuple(rest), value) if rest else value
    return copy


def _family(ending: str) -> str:
    return ".csv" if ending in DELIMITED else ".json" if "json" in ending else ending
