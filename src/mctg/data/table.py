"""Rows or records become a table: named columns of cells."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from mctg.core.errors import MctgError
from mctg.data.cells import cell_text
from mctg.data.header import ROWS_SEEN, Header, count_subheads, find_header, may_open_with_header

_TOTAL = re.compile(r"((grand |sub-?)?totals?|gesamt|summe|totale|totaal|итого|合计|总计|合計):?")
_STATISTIC = re.compile(r"(sum|count|average|mean|overall|totals? .{1,20}):?")
_FIGURE = re.compile(r"[-+]?\d[\d.,]*\s*(%|\w*)|=.*")
_SUMMARY_ROWS = 5

Numbered = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """Columns by header. A missing value is the empty string, and nothing else is."""

    source: str
    columns: dict[str, list[str]]
    notes: list[str] = field(default_factory=list)
    parents: Mapping[str, str] = field(default_factory=dict)
    """For each column that was a field of an object, the key that held the object."""

    def __post_init__(self) -> None:
        if not any(self.columns.values()):
            raise MctgError(
                f"{self.source} has no rows. It needs a header and a row for each text."
            )


def from_records(source: str, records: Iterable[Any], notes: Iterable[str] = ()) -> Table:
    """The fields of a nested object become columns, under their own names if those are free."""
    columns: dict[tuple[str, ...], list[str]] = {}
    paths: dict[tuple[str, ...], tuple[str, ...]] = {}
    count = 0
    for count, record in enumerate(records, 1):
        _check_record(source, count, record)
        for path, value in _leaves(record):
            key = tuple(map(str.casefold, path))
            if key not in columns:
                columns[key], paths[key] = [], path
            if len(cells := columns[key]) == count:
                _check_distinct(source, [key[-1]] * 2)
            cells += [""] * (count - 1 - len(cells))
            cells.append(cell_text(value))
    # An object that is null in some records has left an empty column of its own.
    objects = {key[:end] for key in columns for end in range(1, len(key))}
    kept = [key for key in columns if key not in objects or any(columns[key])]
    uses = Counter(key[-1] for key in kept)
    names = {key: paths[key][-1] if uses[key[-1]] == 1 else ".".join(paths[key]) for key in kept}
    _check_distinct(source, list(names.values()))
    for cells in columns.values():
        cells += [""] * (count - len(cells))
    parents = {names[key]: key[0] for key in kept if len(key) > 1}
    return Table(source, {names[key]: columns[key] for key in kept}, list(notes), parents)


def from_rows(
    source: str,
    rows: Iterable[Sequence[Any]],
    notes: Iterable[str],
    header: int | None,
    named: bool = False,
) -> Table:
    """A sheet as people leave it: with a title, blank rows, further headers or totals.

    `header` is the number of the header's row, or 0 if there is none. A frame is `named`: its
    first row is known to be a header.
    """
    numbered = ((n, [cell_text(v) for v in row]) for n, row in enumerate(rows, 1))
    filled = ((n, row) for n, row in numbered if any(map(str.strip, row)))
    head, notes = list(itertools.islice(filled, ROWS_SEEN)), list(notes)
    if not head:
        return Table(source, {})
    found = _header(source, head, 1 if named and header is None else header, notes)
    names, body = [_name(name) for name in found.names], head[found.place + 1 :]
    _check_distinct(source, [name for name in names if name])
    if header is None:
        body = _below_headers(head[found.place][0], names, body, notes)
    columns = _columns(source, names, itertools.chain(body, filled), notes)
    kept = {
        name or f"(column {i})": cells
        for i, (name, cells) in enumerate(zip(names, columns), 1)
        if name or any(map(str.strip, cells))
    }
    return Table(source, kept, notes)


def _header(source: str, head: Sequence[Numbered], given: int | None, notes: list[str]) -> Header:
    numbers, rows = [number for number, _ in head], [row for _, row in head]
    if given == 0:
        return Header(-1, [f"column {i + 1}" for i in range(max(map(len, rows)))])
    if given is not None and given not in numbers:
        raise MctgError(f"Row {given} of {source} is blank or absent. Check --header.")
    found = Header(numbers.index(given), rows[numbers.index(given)]) if given else find_header(rows)
    if found is None:
        raise MctgError(
            f"Found no header in {source}: its rows look like data. Add a first row that names "
            "the columns, or pass --header 0 to have them numbered. If there is a header, pass "
            "its row, as in --header 1."
        )
    if found.place:
        notes.append(
            f"Skipped {found.place} title row(s) above the header, which is row "
            f"{numbers[found.place]}. Change that with --header."
        )
    if found.may_be_data:
        notes.append(
            f"Took row {numbers[found.place]} as the header, though it looks like data. If there "
            "is no header, pass --header 0."
        )
    return found


def _below_headers(
    header: int, names: list[str], body: list[Numbered], notes: list[str]
) -> list[Numbered]:
    rows = [row for _, row in body]
    if count := count_subheads(names, rows):
        notes.append(
            f"Skipped {count} further header row(s), from row {body[0][0]}. If that is data, pass "
            f"--header {header}; if it is the true header, pass --header {body[count - 1][0]}."
        )
    elif may_open_with_header(names, rows):
        notes.append(
            f"Took row {body[0][0]} as data, though it is unlike the other rows. If it is a "
            f"header, pass --header {body[0][0]}."
        )
    return body[count:]


def _columns(
    source: str, names: list[str], body: Iterable[Numbered], notes: list[str]
) -> list[list[str]]:
    """The columns of the rows that are data."""
    columns: list[list[str]] = [[] for _ in names]
    last: deque[Numbered] = deque(maxlen=_SUMMARY_ROWS)
    totals: list[Numbered] = []
    blank = repeats = previous = 0
    for number, row in body:
        blank += number - previous - 1 if previous else 0
        previous = number
        if any(map(str.strip, row[len(names) :])):
            raise MctgError(
                f"Row {number} of {source} has {len(row)} fields, but the header has "
                f"{len(names)}. Put quotes around texts that hold the separator, or name the "
                "separator with --delimiter, or the header's row with --header."
            )
        row = row[: len(names)] + [""] * (len(names) - len(row))
        if all(cell.strip() == name for cell, name in zip(row, names)):
            repeats += 1
        elif _sums_up(row, _TOTAL):
            totals.append((number, row))
        else:
            last.append((number, row))
            for cells, cell in zip(columns, row):
                cells.append(cell)
    # The text "Average" with 3 stars is data if other rows have 3 stars too, or come after it.
    while last and _sums_up(last[-1][1], _STATISTIC) and not any(map(_ends_in_repeat, columns)):
        totals.append(last.pop())
        for cells in columns:
            cells.pop()
    if blank:
        notes.append(f"Skipped {blank} blank row(s).")
    if repeats:
        notes.append(f"Skipped {repeats} repeat(s) of the header.")
    if totals:
        shown = (f"row {n} ({' '.join(' '.join(row).split())})" for n, row in sorted(totals)[:5])
        notes.append(f"Left out {len(totals)} row(s) of totals: {', '.join(shown)}.")
    return columns


def _sums_up(row: Sequence[str], word: re.Pattern[str]) -> bool:
    """Whether a row has a word such as Total, and only figures beside it."""
    first, *rest = (cell for cell in map(str.strip, row) if cell)
    return bool(rest and word.fullmatch(first.casefold())) and all(map(_FIGURE.fullmatch, rest))


def _ends_in_repeat(cells: list[str]) -> bool:
    return bool(cells[-1]) and cells.count(cells[-1]) > 1


def _leaves(
    record: Mapping[Any, Any], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, _name(key)))
        else:
            yield (*above, _name(key)), value


def _check_record(source: str, number: int, record: Any) -> None:
    if not isinstance(record, Mapping):
        raise MctgError(
            f"Record {number} of {source} is not an object. Each must look like "
            '{"text": "...", "sentiment": "positive"}.'
        )
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        raise MctgError(
            f"{source} is Label Studio's full JSON export, in which a text may have several "
            "annotations. Export the project as JSON-MIN or CSV instead."
        )


@lru_cache(maxsize=1024, typed=True)
def _name(name: Any) -> str:
    return " ".join(cell_text(name).replace("\ufeff", "").split())


def _check_distinct(source: str, names: Sequence[str]) -> None:
    if len({name.casefold() for name in names}) < len(names):
        name = Counter(name.casefold() for name in names).most_common(1)[0][0]
        raise MctgError(
            f"{source} has two columns called {name!r}. Rename one or, if the file has no header, "
            "pass --header 0."
        )
