"""Rows or records become a table: named columns of cells."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from mctg.core.errors import MctgError
from mctg.data.cells import cell_text
from mctg.data.header import ROWS_SEEN, count_subheads, find_header

_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|gesamt|summe|totale|totaal|итого|合计|总计|合計)\b.{0,12}"
)
_STATISTIC = re.compile(r"(sum|count|average|mean):?")
_FIGURE = re.compile(r"[-+]?\d[\d.,]*\s*(%|\w*)|=.*")
_HOW_TO_GO_ON = (
    "Add a first row that names the columns, or pass --header 0 to have them numbered. If there "
    "is a header, pass its row, as in --header 1."
)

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
    start, names = _header(source, head, 1 if named and header is None else header, notes)
    names = [_name(name) for name in names]
    _check_distinct(source, [name for name in names if name])
    body = head[start + 1 :]
    if header is None and (count := count_subheads(names, [row for _, row in body])):
        notes.append(
            f"Skipped {count} further header row(s), from row {body[0][0]}. If that is data, pass "
            f"--header {head[start][0]}."
        )
        body = body[count:]
    columns = _columns(source, names, itertools.chain(body, filled), notes)
    kept = {
        name or f"(column {i})": cells
        for i, (name, cells) in enumerate(zip(names, columns), 1)
        if name or any(map(str.strip, cells))
    }
    return Table(source, kept, notes)


def _header(
    source: str, head: Sequence[Numbered], given: int | None, notes: list[str]
) -> tuple[int, list[str]]:
    """The header's place in `head`, and its cells."""
    numbers, rows = [number for number, _ in head], [row for _, row in head]
    if given == 0:
        return -1, [f"column {i + 1}" for i in range(max(map(len, rows)))]
    if given is not None:
        if given not in numbers:
            raise MctgError(f"Row {given} of {source} is blank or absent. Check --header.")
        found = numbers.index(given), rows[numbers.index(given)], False
    elif not (found := find_header(rows)):
        raise MctgError(f"Found no header in {source}: its rows look like data. {_HOW_TO_GO_ON}")
    start, names, doubtful = found
    if start:
        notes.append(
            f"Skipped {start} title row(s) above the header, which is row {numbers[start]}. "
            "Change that with --header."
        )
    if doubtful:
        notes.append(
            f"Took row {numbers[start]} as the header, though a name in it is also a label. If "
            "there is no header, pass --header 0."
        )
    return start, names


def _columns(
    source: str, names: list[str], body: Iterable[Numbered], notes: list[str]
) -> list[list[str]]:
    """The columns of the rows that are data."""
    columns: list[list[str]] = [[] for _ in names]
    summaries: list[tuple[int, int, list[str]]] = []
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
            continue
        if _may_be_summary(row):
            summaries.append((len(columns[0]), number, row))
        for cells, cell in zip(columns, row):
            cells.append(cell)
    if blank or repeats:
        notes.append(f"Skipped {blank} blank row(s) and {repeats} repeat(s) of the header.")
    if summaries:
        _drop_totals(columns, summaries, notes)
    return columns


def _may_be_summary(row: Sequence[str]) -> bool:
    """Whether a row has a word such as Total, and figures beside it."""
    first, *rest = (cell for cell in map(str.strip, row) if cell)
    word = _TOTAL.fullmatch(first.casefold()) or _STATISTIC.fullmatch(first.casefold())
    return bool(word and rest) and all(map(_FIGURE.fullmatch, rest))


def _drop_totals(
    columns: list[list[str]], summaries: Sequence[tuple[int, int, list[str]]], notes: list[str]
) -> None:
    """The text "Average" with 3 stars is data, because other rows have 3 stars too."""
    places = {place for place, _, _ in summaries}
    values = [{cell for i, cell in enumerate(cells) if i not in places} - {""} for cells in columns]
    totals = [
        (place, f"row {number} ({' '.join(' '.join(row).split())})")
        for place, number, row in summaries
        if not all(cell in known for cell, known in zip(row, values) if _FIGURE.fullmatch(cell))
    ]
    for (place, _), cells in itertools.product(reversed(totals), columns):
        del cells[place]
    if totals:
        named = ", ".join(name for _, name in totals[:5])
        notes.append(f"Left out {len(totals)} row(s) of totals: {named}.")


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
