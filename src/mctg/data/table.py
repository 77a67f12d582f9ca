"""Rows or records become a table: named columns of cells."""

import itertools
import re
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from mctg.core.errors import MctgError
from mctg.data.cells import MissingCell, cell_text
from mctg.data.formats.source import Dialect, Row, Source, is_mostly_blank
from mctg.data.header import ROWS_SEEN, Header, count_subheads, find_header, may_open_with_header

_TOTAL = re.compile(r"((grand |sub-?)?totals?|gesamt|summe|totale|totaal|итого|合计|总计|合計):?")
_STATISTIC = re.compile(r"(sum|count|average|mean|overall|totals? .{1,20}):?")
_FIGURE = re.compile(r"[-+]?\d[\d.,]*\s*(%|\w*)|=.*")
_SUMMARY_ROWS = 5
_MOST_COLUMNS = 2**14
_RARE_KEY = 0.05

Keys = tuple[Any, ...]
"""Where a value is in a record: its key, after those of the objects that hold it."""


@dataclass(frozen=True)
class Table:
    """Columns by name. A missing value is the empty string, and nothing else is."""

    source: str
    columns: dict[str, list[str]]
    notes: list[str]
    dialect: Dialect
    keys: Mapping[str, Keys]
    records: Sequence[Mapping[Any, Any]]
    """The rows as the user has them, if they were asked for."""
    headers: Mapping[str, Any] = field(default_factory=dict)
    """The cells of a sheet's header as the user has them."""
    rare_keys: Sequence[Keys] = ()
    """Those that are in too few records to be columns."""

    def __post_init__(self) -> None:
        if not any(self.columns.values()):
            raise MctgError(
                f"{self.source} has no rows. It needs a header and a row for each text."
            )

    @property
    def parents(self) -> dict[str, str]:
        """For each column that was a field of an object, the key that held the object."""
        return {name: _folded(keys)[0] for name, keys in self.keys.items() if len(keys) > 1}

    def flat_records(self, rows: Iterable[int] | None = None) -> Iterator[dict[str, Any]]:
        """The user's own values, by column."""
        names = {_folded(keys): name for name, keys in self.keys.items()}
        for record in self.records if rows is None else map(self.records.__getitem__, rows):
            # A sheet's record is flat already, even if one of a frame's cells holds a dict.
            leaves = [((k,), v) for k, v in record.items()] if self.headers else _leaves(record)
            yield {names[key]: value for keys, value in leaves if (key := _folded(keys)) in names}


def tabulate(source: Source, items: Iterator[Any]) -> Table:
    """`items` are records, or else rows of cells with the header among them."""
    first = list(itertools.islice(items, 1))
    items = itertools.chain(first, items)
    if first and isinstance(first[0], list | tuple):
        table = _from_rows(source, (_as_row(n, item) for n, item in enumerate(items, 1)))
    else:
        table = _from_records(source, items)
    words = source.missing | {word.strip() for word in source.options.missing or ()}
    if markers := {word: MissingCell.of(word) for word in words if word}:
        for cells in table.columns.values():
            cells[:] = [markers.get(cell.strip(), cell) for cell in cells]
    return table


def _as_row(number: int, item: Any) -> Row:
    if not isinstance(item, Row):
        values = item if isinstance(item, list | tuple) else [item]
        item = Row(number, values, values)
    return Row(item.number, [cell_text(value) for value in item.values], item.exact)


def _from_records(source: Source, records: Iterable[Any]) -> Table:
    """The fields of a nested object become columns, under their own names if those are free."""
    found: dict[tuple[str, ...], tuple[Keys, array[int], list[str]]] = {}
    exact, count = [], 0
    for count, record in enumerate(records, 1):
        _check_record(source.name, count, record)
        if source.exact:
            exact.append(record)
        for keys, value in _leaves(record):
            if (key := _folded(keys)) not in found:
                found[key] = keys, array("I"), []
            _, rows, cells = found[key]
            if rows and rows[-1] == count:
                _check_distinct(source.name, [key[-1]] * 2)
            rows.append(count)
            cells.append(cell_text(value))
    rare = []
    if is_mostly_blank(len(found) * count, sum(len(rows) for _, rows, _ in found.values())):
        rare = [found.pop(k)[0] for k in list(found) if len(found[k][1]) < _RARE_KEY * count]
        source.notes.append(
            f"Made no columns of {len(rare):,} keys that few records have, such as "
            f"{_dotted(rare[0])!r}."
        )
    # An object that is null in some records has left an empty column of its own.
    objects = {key[:end] for key in [*found, *map(_folded, rare)] for end in range(1, len(key))}
    kept = {key: parts for key, parts in found.items() if key not in objects or any(parts[2])}
    uses = Counter(key[-1] for key in kept)
    names = [_dotted(keys if uses[key[-1]] > 1 else keys[-1:]) for key, (keys, *_) in kept.items()]
    _check_distinct(source.name, names)
    columns = {name: _padded(*parts[1:], count) for name, parts in zip(names, kept.values())}
    places = {name: parts[0] for name, parts in zip(names, kept.values())}
    return Table(source.name, columns, source.notes, source.dialect, places, exact, {}, rare)


def _padded(rows: Sequence[int], cells: list[str], count: int) -> list[str]:
    if len(cells) == count:
        return cells
    filled = dict(zip(rows, cells))
    return [filled.get(row, "") for row in range(1, count + 1)]


def _from_rows(source: Source, rows: Iterable[Row]) -> Table:
    """A sheet as people leave it: with a title, blank rows, further headers or totals."""
    filled = (row for row in rows if any(map(str.strip, row.values)))
    head, given = list(itertools.islice(filled, ROWS_SEEN)), source.options.header
    if not head:
        return Table(source.name, {}, [], source.dialect, {}, [])
    if max(len(row.values) for row in head) > _MOST_COLUMNS:
        raise MctgError(f"{source.name} has over {_MOST_COLUMNS:,} columns. Check --delimiter.")
    found = _header(source, head, 1 if source.has_header and given is None else given)
    names, body = [_name(name) for name in found.names], head[found.place + 1 :]
    _check_distinct(source.name, [name for name in names if name])
    if given is None:
        body = _below_headers(head[found.place].number, names, body, source.notes)
    columns, exact = _columns(source, names, itertools.chain(body, filled))
    places = {
        name or f"(column {i + 1})": i
        for i, (name, cells) in enumerate(zip(names, columns))
        if name or any(cell.strip() or isinstance(cell, MissingCell) for cell in cells)
    }
    own = enumerate(head[found.place].exact[: len(names)] if found.place >= 0 else ())
    spelt = {i: cell for i, cell in own if _name(cell) == names[i]}
    return Table(
        source.name,
        {name: columns[i] for name, i in places.items()},
        source.notes,
        source.dialect,
        {name: (name,) for name in places},
        [{name: row[i] for name, i in places.items() if i < len(row)} for row in exact],
        {name: spelt.get(i, names[i]) for name, i in places.items()},
    )


def _header(source: Source, head: Sequence[Row], given: int | None) -> Header:
    """`given` is the number of the header's row, or 0 if there is none."""
    numbers, rows = [row.number for row in head], [list(row.values) for row in head]
    if given == 0:
        return Header(-1, [f"column {i + 1}" for i in range(max(map(len, rows)))])
    if given is not None and given not in numbers:
        raise MctgError(f"Row {given} of {source.name} is blank or absent. Check --header.")
    found = Header(numbers.index(given), rows[numbers.index(given)]) if given else find_header(rows)
    if found is None:
        raise MctgError(
            f"Found no header in {source.name}: its rows look like data. Add a first row that "
            "names the columns, or pass --header 0 to have them numbered. If there is a header, "
            "pass its row, as in --header 1."
        )
    if found.place:
        source.notes.append(
            f"Skipped {found.place} title row(s) above the header, which is row "
            f"{numbers[found.place]}. Change that with --header."
        )
    if found.may_be_data:
        source.notes.append(
            f"Took row {numbers[found.place]} as the header, though it looks like data. If there "
            "is no header, pass --header 0."
        )
    return found


def _below_headers(header: int, names: list[str], body: list[Row], notes: list[str]) -> list[Row]:
    rows = [row.values for row in body]
    if count := count_subheads(names, rows):
        notes.append(
            f"Skipped {count} further header row(s), from row {body[0].number}. If that is data, "
            f"pass --header {header}; if it is the true header, pass --header "
            f"{body[count - 1].number}."
        )
    elif may_open_with_header(names, rows):
        notes.append(
            f"Took row {body[0].number} as data, though it is unlike the other rows. If it is a "
            f"header, pass --header {body[0].number}."
        )
    return body[count:]


def _columns(
    source: Source, names: list[str], body: Iterable[Row]
) -> tuple[list[list[str]], list[Sequence[Any]]]:
    """The columns of the rows that are data, and those rows as the user has them."""
    columns: list[list[str]] = [[] for _ in names]
    exact: list[Sequence[Any]] = []
    last: deque[Row] = deque(maxlen=_SUMMARY_ROWS)
    totals: list[Row] = []
    for row in _data_rows(source, names, body):
        if _sums_up(row.values, _TOTAL):
            totals.append(row)
            continue
        last.append(row)
        exact += [row.exact] if source.exact else []
        for cells, cell in zip(columns, row.values):
            cells.append(cell)
    # The text "Average" with 3 stars is data if other rows have 3 stars too, or come after it.
    while last and _sums_up(last[-1].values, _STATISTIC) and not any(map(_ends_in_repeat, columns)):
        totals.append(last.pop())
        for cells in columns:
            cells.pop()
        del exact[-1:]
    if totals:
        first = sorted(totals, key=lambda row: row.number)[:5]
        shown = (f"row {row.number} ({' '.join(' '.join(row.values).split())})" for row in first)
        source.notes.append(f"Left out {len(totals)} row(s) of totals: {', '.join(shown)}.")
    return columns, exact


def _data_rows(source: Source, names: list[str], body: Iterable[Row]) -> Iterator[Row]:
    """Rows as wide as the header. Where exports were joined, each has a header of its own, and
    perhaps another order of columns."""
    wanted, order = [name.casefold() for name in names], None
    known, blank, repeats, previous, given = set(wanted), 0, 0, 0, 0
    for count, (number, values, exact) in enumerate(body, 1):
        blank += number - previous - 1 if previous else 0
        previous, given = number, given + len(values)
        if _as_name(values[0]) in known:
            own = list(map(_as_name, values))
            filled = list(filter(None, own))
            # A row may have labels that are spelt like their columns, but then it has a text too.
            whole = len(filled) == len(own) > 1 or known <= {"", *filled}
            if whole and known.issuperset(filled) and len({*filled}) == len(filled):
                same = filled == list(filter(None, wanted))
                order = None if same else [own.index(n) if n in own else None for n in wanted]
                repeats += 1
                continue
        if order:
            values, exact = _reordered(values, order, ""), _reordered(exact, order, None)
        if any(map(str.strip, values[len(names) :])):
            raise MctgError(
                f"Row {number} of {source.name} has {len(values)} fields, but the header has "
                f"{len(names)}. Put quotes around texts that hold the separator, or name the "
                "separator with --delimiter, or the header's row with --header."
            )
        if is_mostly_blank(count * len(names), given):
            raise MctgError(
                f"The header of {source.name} has {len(names):,} fields, and its rows far fewer. "
                "Check --header and --delimiter."
            )
        yield Row(number, [*values[: len(names)], *[""] * (len(names) - len(values))], exact)
    if blank:
        source.notes.append(f"Skipped {blank} blank row(s).")
    if repeats:
        source.notes.append(f"Skipped {repeats} repeat(s) of the header.")


def _as_name(cell: str) -> str:
    """After a byte-order mark, a quote is not seen to open a cell."""
    return " ".join(cell.lstrip("\ufeff").strip('"').split()).casefold()


def _reordered(cells: Sequence[Any], order: Sequence[int | None], blank: Any) -> list[Any]:
    return [blank if place is None or place >= len(cells) else cells[place] for place in order]


def _sums_up(row: Sequence[str], word: re.Pattern[str]) -> bool:
    """Whether a row has a word such as Total, and only figures beside it."""
    first, *rest = [cell for cell in map(str.strip, row) if cell] or [""]
    return bool(rest and word.fullmatch(first.casefold())) and all(map(_FIGURE.fullmatch, rest))


def _ends_in_repeat(cells: list[str]) -> bool:
    return bool(cells[-1]) and cells.count(cells[-1]) > 1


def _leaves(record: Mapping[Any, Any], above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


@lru_cache(maxsize=1024)
def _folded(keys: Keys) -> tuple[str, ...]:
    return tuple(_name(key).casefold() for key in keys)


def _dotted(keys: Keys) -> str:
    return ".".join(map(_name, keys))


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


def _name(name: Any) -> str:
    return " ".join(cell_text(name).replace("\ufeff", "").split())


def _check_distinct(source: str, names: Sequence[str]) -> None:
    if len({name.casefold() for name in names}) < len(names):
        name = Counter(name.casefold() for name in names).most_common(1)[0][0]
        raise MctgError(
            f"{source} has two columns called {name!r}. Rename one or, if the file has no header, "
            "pass --header 0."
        )
