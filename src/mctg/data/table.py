"""A table of strings: what every file format and frame is turned into."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mctg.core.errors import MctgError

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Table:
    """Columns by header. A missing value is the empty string, and nothing else is."""

    source: str
    columns: dict[str, list[str]]
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not any(self.columns.values()):
            raise MctgError(
                f"{self.source} has no rows. It needs a header and a row for each text."
            )


class Typed(str):
    """The text of a cell that held a number or a truth value, which it remembers."""

    value: bool | float


def cell_text(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float):
        whole = isinstance(value, float) and value.is_integer()
        typed = Typed(int(value) if whole else str(value).lower())
        typed.value = value
        return typed
    # JSON can spell half of a surrogate pair, which no tokenizer or UTF-8 file accepts.
    return _LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", str(value))


def from_records(source: str, records: Sequence[Any]) -> Table:
    columns: dict[str, list[str]] = {}
    spelling: dict[str, str] = {}
    for number, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise MctgError(
                f"Record {number + 1} of {source} is not an object. Each must look like "
                '{"text": "...", "sentiment": "positive"}.'
            )
        _check_distinct(source, [_header(key) for key in record])
        for key, value in record.items():
            name = spelling.setdefault(_header(key).casefold(), _header(key))
            if name not in columns:
                columns[name] = [""] * len(records)
            columns[name][number] = cell_text(value)
    return Table(source, columns)


def from_columns(source: str, columns: Mapping[Any, Iterable[Any]]) -> Table:
    _check_distinct(source, [_header(name) for name in columns])
    cells = {_header(name): [cell_text(v) for v in values] for name, values in columns.items()}
    if len({len(values) for values in cells.values()}) > 1:
        raise MctgError(
            f"The columns of {source} differ in length. Give each a value for each row."
        )
    return Table(source, cells)


def from_rows(source: str, rows: Iterable[Sequence[Any]], notes: Iterable[str] = ()) -> Table:
    """A sheet as people leave it: perhaps a title above the header, perhaps blank rows."""
    numbered = [(n, [cell_text(v) for v in row]) for n, row in enumerate(rows, 1)]
    numbered = [(n, row) for n, row in numbered if any(cell.strip() for cell in row)]
    if not numbered:
        return Table(source, {})
    start = _header_row([row for _, row in numbered[:500]])
    header = [_header(cell) for cell in numbered[start][1]]
    _check_distinct(source, [name for name in header if name])
    body = []
    for number, row in numbered[start + 1 :]:
        if any(cell.strip() for cell in row[len(header) :]):
            raise MctgError(
                f"Row {number} of {source} has {len(row)} fields, but the header has "
                f"{len(header)}. Put quotes around texts that hold the separator, or name the "
                "separator with --delimiter."
            )
        if [cell.strip() for cell in row] != header:
            body.append(row + [""] * (len(header) - len(row)))
    columns = {}
    for i, name in enumerate(header):
        values = [row[i] for row in body]
        if name or any(value.strip() for value in values):
            columns[name or f"(column {i + 1})"] = values
    skipped = [f"Skipped {start} title row(s) above the header."] if start else []
    return Table(source, columns, [*notes, *skipped])


def _header_row(rows: Sequence[Sequence[str]]) -> int:
    """The first row that names every column in regular use, bar a leading index column."""
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for row in rows]
    wide = [cells for cells in filled if len(cells) > 1]
    use = Counter(i for cells in wide for i in cells)
    regular = sorted(i for i, count in use.items() if 2 * count > len(wide))
    if regular and all(
        row[regular[0]].strip().isdecimal() for row in rows[-2:] if len(row) > regular[0]
    ):
        regular = regular[1:]
    for number, cells in enumerate(filled[:20]):
        if cells.issuperset(regular) and (len(cells) > 1 or not wide):
            # A row of data is no header, even where the true header leaves a column unnamed.
            later = {cell for row in rows[number + 1 :] if row != rows[number] for cell in row}
            if not any(rows[number][i] in later for i in cells):
                return number
    return next((number for number, cells in enumerate(filled) if len(cells) > 1), 0)


def _header(name: object) -> str:
    return " ".join(cell_text(name).replace("\ufeff", "").split())


def _check_distinct(source: str, names: Sequence[str]) -> None:
    if len({name.casefold() for name in names}) < len(names):
        name = Counter(name.casefold() for name in names).most_common(1)[0][0]
        raise MctgError(
            f"{source} has two columns called {name!r}. Rename one, or add a header row if the "
            "file has none."
        )
