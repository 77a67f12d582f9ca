"""CSV and its kin: read with any separator, quoted or not, and written so that text stays text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.migrations import FORMULA_GUARD_OF_VERSION_2
from mctg.data.cells import flat_text
from mctg.data.formats.source import Dialect, Row, Source

SEPARATORS = "\t;,|"

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
_CALL = re.compile(r"\w\s*\(|\|.*!")
_LINE_END = re.compile(r"\r+\n|\r")
_ALL_QUOTED = re.compile(r'"[^"]*"(.)(?:"[^"]*"\1)*"[^"]*"\s*')


def guard(text: str) -> str:
    """Put a tab before a text that a spreadsheet would run. No tokenizer learns from that."""
    return f"\t{text}" if _would_run(text) else text


def guard_label(label: str) -> str:
    """A label such as `+` must match its table's, so only one that calls something is guarded."""
    return guard(label) if _CALL.search(label) else label


def unguard(cell: str) -> str:
    return (
        cell[1:]
        if cell.startswith(("\t", FORMULA_GUARD_OF_VERSION_2)) and _would_run(cell[1:])
        else cell
    )


def _would_run(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def guarded_rows(
    header: Sequence[str], rows: Iterable[Mapping[str, Any]], labels: Collection[str] = ()
) -> Iterator[list[Any]]:
    """The header and the cells of a table that is all our own."""
    yield list(map(guard_label, header))
    guards = [guard_label if name in labels else guard for name in header]
    for row in rows:
        yield [g(v) if isinstance(v, str) else v for g, v in zip(guards, map(row.get, header))]


def delimited_text(rows: Iterable[Sequence[Any]], dialect: Dialect) -> str:
    """`csv.writer` would leave the tab of `guard` unquoted, where a spreadsheet may cut at it."""
    cells, delimiter = [list(map(flat_text, row)) for row in rows], dialect.delimiter
    # Many readers of tab-separated files know no quoting, so a quote inside a cell is left alone.
    special = r'^"|[\t\r\n]' if delimiter == "\t" else rf'^ |["\t\r\n{re.escape(delimiter)}]'
    needs_quotes = re.compile(special).search
    if dialect.quoted or any(re.search(r'[\t\r\n]|^"[=+\-@]', c) for row in cells for c in row):
        cells = [[_quoted(c) if needs_quotes(c) else c for c in row] for row in cells]
    return "".join(delimiter.join(row) + "\r\n" for row in cells)


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def with_mark(text: str, wanted: bool | None = None) -> str:
    """Excel needs the byte-order mark to read anything beyond ASCII as UTF-8."""
    return f"\ufeff{text}" if wanted or (wanted is None and not text.isascii()) else text


def read_delimited(source: Source, raw: bytes) -> Iterator[Row]:
    lines, dialect, given = source.decode(raw), source.dialect, source.options.delimiter
    given = "\t" if given in ("tab", "\\t") else given
    if given is not None and len(given) != 1:
        raise MctgError(f"--delimiter takes one character or the word tab, not {given!r}.")
    if raw.startswith("\ufeff".encode()) or re.fullmatch("(?i)ascii|utf.?8", lines.encoding):
        dialect.byte_order_mark = raw.startswith("\ufeff".encode())
    csv.field_size_limit(max(csv.field_size_limit(), len(raw)))
    head = list(itertools.islice(lines, 2000))
    hint = re.fullmatch(r'"?sep=(.)"?[\r\n]+', "".join(head[:1]))
    head = head[1:] if hint else head
    quoted_header = _ALL_QUOTED.fullmatch("".join(head[:1]))
    found = hint or quoted_header
    dialect.delimiter = given or (found[1] if found else _separator(head))

    escaped = False

    def body() -> Iterator[str]:
        rest = itertools.islice(lines, 1 if hint else 0, None)
        return (line.replace('\\"', '""') for line in rest) if escaped else rest

    if fault := _stray_quote(body(), head, dialect.delimiter, trusted=bool(given)):
        escaped = bool(quoted_header)  # R writes a quote inside a text as \".
        if not escaped or _stray_quote(body(), head, dialect.delimiter, trusted=bool(given)):
            if dialect.delimiter != "\t":
                raise MctgError(f"Row {fault[0]} of {source.name} {fault[1]}")
            # Many programs write tab-separated files with no quoting.
            source.notes.append(f"Took the quotes in {source.name} as part of its texts.")
            escaped = dialect.quoted = False
    if quoted_header:  # Where every text has quotes, a word that never has them is no text.
        words = {"NA", "NULL"}
        source.missing |= words - {w for line in lines for w in words if f'"{w}"' in line}
    sample = [row.values for row in itertools.islice(_rows(source, body(), []), 200)]
    cuts_no_text = bool(quoted_header) or dialect.delimiter == "\t"
    return _rows(source, body(), [""] if _has_row_names(sample, cuts_no_text) else [])


def _rows(source: Source, body: Iterator[str], unnamed: list[str]) -> Iterator[Row]:
    """`unnamed` goes before the cells of the first row."""
    delimiter, quoted = source.dialect.delimiter, source.dialect.quoted
    options: dict[str, Any] = {"skipinitialspace": True} if quoted else {"quoting": csv.QUOTE_NONE}
    spanned: list[str] = []
    reader = csv.reader(_noted(body, spanned), delimiter=delimiter, **options)
    for number, cells in enumerate(reader, 1):
        exact = cells if source.exact else []
        if exact and quoted:
            # A space after the separator belongs to the cell, unless a quote follows it.
            plain = next(csv.reader(spanned, delimiter=delimiter), [])
            exact = plain if _unpadded(plain) == _unpadded(cells) else cells
        spanned.clear()
        tidy = [unguard(_LINE_END.sub("\n", c) if "\r" in c else c) for c in cells]
        yield Row(number, unnamed + tidy, unnamed + exact)
        unnamed = []


def _unpadded(cells: Sequence[str]) -> list[str]:
    return [cell.lstrip(" ") for cell in cells]


def _noted(lines: Iterable[str], spanned: list[str]) -> Iterator[str]:
    for line in lines:
        spanned.append(line)
        yield line


def _has_row_names(rows: Sequence[Sequence[str]], cuts_no_text: bool) -> bool:
    """R starts each row with its name, and gives that column no cell in the header."""
    body = [row for row in rows[1:] if row]
    names = {row[0] for row in body}
    wider = all(len(row) == len(rows[0]) + 1 for row in body) and any(row[-1] for row in body)
    return wider and len(names) == len(body) and (cuts_no_text or all(map(str.isdecimal, names)))


def _separator(head: list[str]) -> str:
    return max(SEPARATORS, key=lambda separator: _regularity(head, separator))


def _regularity(head: list[str], delimiter: str) -> tuple[int, int]:
    """How many of the first rows this separator cuts to one same width, and that width."""
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in itertools.islice(reader, 200) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _stray_quote(
    lines: Iterable[str], head: list[str], delimiter: str, trusted: bool
) -> tuple[int, str] | None:
    """The first row with a quote that does not enclose one cell, and what to say about it."""
    width = _regularity(head, delimiter)[1]
    plain = (line.rstrip("\r\n").split(delimiter) for line in head if '"' not in line)
    known = {(i, cell) for row in plain for i, cell in enumerate(row) if cell}
    # Spaces between a closing quote and the separator are harmless, but strict mode refuses them.
    padding = re.compile(rf'" +(?={re.escape(delimiter)}|[\r\n]*$)')
    spanned: list[str] = []
    lines = _noted(lines, spanned)
    lines = lines if delimiter == "\t" else (padding.sub('"', line) for line in lines)
    number = 0
    try:
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        for number, _ in enumerate(reader, 1):
            rows = [line.rstrip("\r\n").split(delimiter) for line in spanned if line.strip()]
            spanned.clear()
            if len(rows) < 2 or len(rows[0]) != width or len(rows[-1]) != width:
                continue
            # The quotes enclose what look like whole rows. A text seldom holds tabs, but it may
            # well hold commas, so there each line must also have a label of the other rows.
            labelled = all(known.intersection(enumerate(row)) for row in rows)
            if delimiter == "\t" or (labelled and not trusted):
                return number, (
                    f"has quotes around {len(rows)} lines that each look like a row. If they are "
                    'rows, quote their texts, and write a quote inside one twice (""). If they '
                    f"are one text, pass --delimiter '{delimiter}'."
                )
    except csv.Error as error:
        return number + 1, (
            f"has an unmatched quote ({error}). Close it, and write a quote inside a quoted text "
            'twice ("").'
        )
    return None
