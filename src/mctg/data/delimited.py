"""The rows of delimited text, whatever its separator, with or without quoting."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from mctg.core.errors import MctgError
from mctg.data.decoding import Lines

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def guard_formula(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run. Reading takes it off."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and guard_formula(cell[1:]) == cell else cell


def delimited_rows(lines: Lines, given: str | None, notes: list[str]) -> Iterator[list[str]]:
    given = "\t" if given in ("tab", "\\t") else given
    if given is not None and len(given) != 1:
        raise MctgError(f"--delimiter takes one character or the word tab, not {given!r}.")
    csv.field_size_limit(max(csv.field_size_limit(), len(lines.raw)))
    head = list(itertools.islice(lines, 2000))
    hint = re.fullmatch(r'"?sep=(.)"?\n', "".join(head[:1]))
    start = 1 if hint else 0
    delimiter = given or (hint[1] if hint else max("\t;,|", key=lambda d: _regularity(head, d)))
    reader = csv.reader(
        itertools.islice(lines, start, None), delimiter=delimiter, skipinitialspace=True
    )
    body = itertools.islice(lines, start, None)
    if problem := _stray_quote(body, head[start:], delimiter, trusted=given is not None):
        if delimiter != "\t":
            raise MctgError(f"Row {problem[0]} of {lines.source} {problem[1]}")
        # Many programs write tab-separated files with no quoting.
        notes.append(f"Took the quotes in {lines.source} as part of its texts.")
        body = itertools.islice(lines, start, None)
        reader = csv.reader(body, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    return ([_unguard(cell) for cell in row] for row in reader)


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
    plain = (line.rstrip("\n").split(delimiter) for line in head if '"' not in line)
    known = {(i, cell) for row in plain for i, cell in enumerate(row) if cell}
    # Spaces between a closing quote and the separator are harmless, but strict mode refuses them.
    padding = re.compile(rf'" +(?={re.escape(delimiter)}|$)')
    spanned: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            spanned.append(line)
            yield line if delimiter == "\t" else padding.sub('"', line)

    number = 0
    try:
        reader = csv.reader(remembered(), delimiter=delimiter, strict=True, skipinitialspace=True)
        for number, _ in enumerate(reader, 1):
            rows = [line.rstrip("\n").split(delimiter) for line in spanned if line.strip()]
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
