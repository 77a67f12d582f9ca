"""Workbooks: the rows of a sheet, at the cost of its filled cells, and a sheet from rows."""

import datetime
import io
import math
import re
import warnings
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.rich_text import CellRichText
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.core.progress import log
from mctg.data.cells import ErrorValue, Formula, flat_text, native
from mctg.data.formats.source import CELL_BYTES, Row, Source, is_mostly_blank

_MOST_CHARACTERS, _MOST_ROWS, _MOST_COLUMNS = 32_767, 2**20, 2**14
_NEAR_COLUMNS = 64
_FIRST_DAY = datetime.date(1900, 3, 1)  # Spreadsheets disagree about the days before it.
# XML cannot hold these, so a workbook spells them as in `_x0007_`, and such a spelling's own
# underscore as `_x005F_`. No program escapes other characters, so `_x0041_` is a user's own text.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)
_INSIDE_AN_ESCAPE = re.compile(r"(?<=_x[0-9A-Fa-f]{4})(?=_)")

_Sheet = dict[int, dict[int, Any]]
"""The filled cells, by row and column. Both count from 1."""


class _SheetParser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's public readers make an object for every blank cell, or miss merged cells."""

    def parse_cell(self, element: Any) -> tuple[int, Any]:
        cell = super().parse_cell(element)
        value = cell["value"]
        if isinstance(value, CellRichText):
            value = "".join(_unescaped(str(run)) for run in value)
        elif isinstance(value, str):
            value = ErrorValue(value) if cell["data_type"] == "e" else _unescaped(value)
        elif value is None and element.get("t") != "str" and element.find(FORMULA_TAG) is not None:
            formula = self.parse_formula(element)
            value = Formula(getattr(formula, "text", formula))
            value.origin = f"{get_column_letter(cell['column'])}{cell['row']}"
        return cell["column"], value


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), text) if "_x" in text else text


class _BookReader(ExcelReader):  # type: ignore[misc]
    def read_strings(self) -> None:
        """Both of openpyxl's own ways drop `x005F_` wherever it stands, which changes texts."""
        from openpyxl.cell.text import Text
        from openpyxl.xml.constants import SHARED_STRINGS
        from openpyxl.xml.functions import iterparse

        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as xml:
                for _, node in iterparse(xml):
                    if node.tag.endswith("}si"):
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()


def read_workbook(source: Source, raw: bytes) -> Iterator[Row]:
    source.open_zip(raw).close()
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about features that go unread.
            reader = _BookReader(io.BytesIO(raw), read_only=True, data_only=True, keep_links=False)
            reader.read()
            return _rows(source, _chosen_sheet(source, reader.wb))
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
        *(LookupError, ValueError, TypeError, SyntaxError),
    ) as error:
        raise MctgError(
            f"Cannot read {source.name} as a workbook: {error}. Save it again."
        ) from error


def _chosen_sheet(source: Source, book: Any) -> _Sheet:
    names, name = [page.title for page in book.worksheets], source.options.sheet
    asked = [match_name("sheet", name or "", names)] if name or not names else names
    sheets = {name: _cells(source, book, book[name]) for name in asked}
    tables = [name for name, rows in sheets.items() if sum(len(r) > 1 for r in rows.values()) > 1]
    if len(tables) > 1:
        raise MctgError(
            f"{source.name} has several sheets: {', '.join(tables)}. Pass --sheet NAME."
        )
    name = (tables or asked)[0]
    if len(names) > 1:
        source.notes.append(f"Read the sheet {name!r}, and left out {len(names) - 1} other(s).")
    return sheets[name]


def _cells(source: Source, book: Any, page: Any) -> _Sheet:
    sheet: _Sheet = {}
    size = 0
    with page._get_source() as xml:
        formats = book._date_formats, book._timedelta_formats
        parser = _SheetParser(xml, page._shared_strings, True, book.epoch, *formats, rich_text=True)
        for number, cells in parser.parse():
            if any(str(value).strip() for _, value in cells if value is not None):
                sheet[number] = {column: value for column, value in cells if value is not None}
                # Any number of cells may point to one long text.
                size += sum(CELL_BYTES + len(str(value)) for value in sheet[number].values())
                source.check_unpacked(size)
    numbers = sorted(sheet)
    # A merged cell counts in each of its rows, but only in its first column.
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        left, top, _, bottom = range_boundaries(merged.ref)
        if (value := sheet.get(top, {}).get(left)) is not None:
            for number in numbers[bisect_right(numbers, top) : bisect_right(numbers, bottom)]:
                sheet[number][left] = value
                source.check_unpacked(size := size + CELL_BYTES)
    return sheet


def _rows(source: Source, sheet: _Sheet) -> Iterator[Row]:
    used = {column for row in sheet.values() for column, value in row.items() if str(value).strip()}
    # The blank columns before a stray cell far to the right are left out.
    columns = sorted(used | set(range(1, min(max(used, default=0), _NEAR_COLUMNS))))
    if len(columns) > _NEAR_COLUMNS and is_mostly_blank(
        len(sheet) * len(columns), sum(map(len, sheet.values()))
    ):
        raise MctgError(
            f"The sheet in {source.name} has cells strewn over {len(columns):,} columns, so it is "
            "no table. Delete those beside the table."
        )

    def row(number: int) -> Row:
        exact = list(map(sheet.pop(number).get, columns))
        tidy = [re.sub(r"\r\n?", "\n", v) if type(v) is str and "\r" in v else v for v in exact]
        return Row(number, tidy, exact)

    return map(row, sorted(sheet))


def write_workbook(path: Path, rows: Sequence[Sequence[Any]], from_workbook: bool) -> None:
    """The first row is the header. A number that comes `from_workbook` is known to fit in one."""
    if len(rows) > _MOST_ROWS or len(rows[0]) > _MOST_COLUMNS:
        raise MctgError("The table is too large for a workbook. End --out with .csv or .parquet.")
    rows = [[_storable(value, from_workbook) for value in row] for row in rows]
    _check_texts(rows)
    book = openpyxl.Workbook(write_only=True)
    sheet, wrapped = book.create_sheet(), openpyxl.styles.Alignment(wrap_text=True, vertical="top")
    sheet.freeze_panes = "A2"
    for number, column in enumerate(zip(*rows), 1):  # Wide enough to read, with long texts wrapped.
        width = min(70, 2 + max(len(str(value or "")) for value in column))
        sheet.column_dimensions[get_column_letter(number)].width = width
    for number, row in enumerate(rows, 1):
        cells = [_cell(sheet, value, number, column) for column, value in enumerate(row, 1)]
        for cell in cells:
            cell.alignment = wrapped
        sheet.append(cells)
    book.save(path)


def _storable(value: Any, from_workbook: bool) -> Any:
    """The value, or its text where a workbook has no type for it or would round it."""
    value = native(value)
    if isinstance(value, Decimal) and len(value.normalize().as_tuple().digits) <= 15:
        value = float(value)
    if isinstance(value, datetime.date | datetime.time):
        day = value.date() if isinstance(value, datetime.datetime) else value
        early = isinstance(day, datetime.date) and day < _FIRST_DAY and not from_workbook
        fits = not early and getattr(value, "tzinfo", None) is None
    elif isinstance(value, int):
        fits = from_workbook or abs(value) < 10**15  # A spreadsheet keeps 15 digits of an id.
    elif isinstance(value, float):
        fits = math.isfinite(value)
    else:
        fits = isinstance(value, datetime.timedelta | ErrorValue | Formula | None)
    return value if fits else flat_text(value)


def _check_texts(rows: Sequence[Sequence[Any]]) -> None:
    escaped = []
    for number, row in enumerate(rows, 1):
        for name, text in zip(rows[0], row):
            if isinstance(text, str):
                where = f"Row {number}, column {name!r},"
                if (length := len(text.encode("utf-16-le")) // 2) > _MOST_CHARACTERS:
                    raise MctgError(
                        f"{where} has {length:,} characters, and a workbook's cell holds only "
                        f"{_MOST_CHARACTERS:,}. End --out with .csv, .jsonl or .parquet."
                    )
                escaped += [where] if _NOT_XML.search(text) else []
    if escaped:
        log.warning(
            f"{escaped[0]} and {len(escaped) - 1} other cell(s) hold a control character, which a "
            "workbook spells as in _x0007_. Excel reads it back, but pandas shows that spelling."
        )


def _cell(sheet: Any, value: Any, row: int, column: int) -> Any:
    cell = WriteOnlyCell(sheet)
    if isinstance(value, Formula):
        try:
            moved = Translator(value, value.origin)
            cell.value = moved.translate_formula(f"{get_column_letter(column)}{row}")
        except TranslatorError:  # It points to a title row, which is not exported.
            cell.value = "#REF!"
    elif isinstance(value, str) and not isinstance(value, ErrorValue):
        # A user's own `_x0041_` is cut into two runs, in which no reader takes it for an escape.
        runs = _INSIDE_AN_ESCAPE.split(value)
        runs = [_NOT_XML.sub(lambda c: f"_x{ord(c[0]):04X}_", run) for run in runs]
        cell.value = value if value and runs == [value] else CellRichText(runs)
        cell.data_type = "s"  # A leading "=" then makes no formula.
    elif isinstance(value, int | float) and not isinstance(value, bool):
        cell.value, cell.data_type = repr(value), "n"  # openpyxl would keep 16 of 17 digits.
    else:
        cell.value = value
        if isinstance(value, ErrorValue):
            cell.data_type = "e"
        elif isinstance(value, datetime.datetime) and value.time() == datetime.time():
            cell.number_format = "yyyy-mm-dd"
    return cell
