"""The rows of a workbook's sheet."""

import datetime
import io
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from mctg.core.errors import MctgError
from mctg.core.grid import match_name


def sheet_rows(source: str, raw: bytes, sheet: str | None, notes: list[str]) -> Iterator[list[Any]]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        names = [page.name for page in book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
        if sheet is None and len(names) > 1:
            tables = [name for name in names if _holds_table(book.get_sheet_by_name(name))]
            if len(tables) > 1:
                listed = ", ".join(tables)
                raise MctgError(f"{source} has several sheets: {listed}. Pass --sheet NAME.")
            sheet = next(iter(tables), None)
        sheet = match_name("sheet", sheet or next(iter(names), ""), names)
        page = book.get_sheet_by_name(sheet)
    except CalamineError as error:
        raise MctgError(f"Cannot read {source} as a workbook: {error}. Save it again.") from error
    if len(names) > 1:
        notes.append(f"Read the sheet {sheet!r}, and left out {len(names) - 1} other(s).")
    return _rows(page)


def _holds_table(page: CalamineSheet) -> bool:
    wide = (row for row in page.iter_rows() if len(row) - row.count("") > 1)
    return len(list(itertools.islice(wide, 2))) > 1


def _rows(page: CalamineSheet) -> Iterator[list[Any]]:
    """A merged cell counts in each of its rows, but only in its first column."""
    continued = defaultdict(list)
    for (top, left), (bottom, _) in page.merged_cell_ranges or ():
        for number in range(top + 1, min(bottom, page.total_height) + 1):
            continued[number].append(left)
    margin = [""] * (page.start or (0, 0))[1]
    above: list[Any] = []
    for number, values in enumerate(page.iter_rows()):
        row = [*margin, *map(_value, values)]
        for column in continued.get(number, ()):
            row[column : column + 1] = above[column : column + 1]
        yield (above := row)


def _value(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    # A date at midnight is written like the other times of its column.
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    return value
