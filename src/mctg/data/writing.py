"""Write rows in the format that a file's ending names. Text stays text in each."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.storage import atomic, check_new_file, json_lines
from mctg.data.delimited import guard_formula

ENDINGS = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx")

Rows = Sequence[Mapping[str, Any]]


def check_table_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in ENDINGS:
        raise MctgError(f"Cannot tell a format from {path}. End it with {', '.join(ENDINGS)}.")
    check_new_file(path, overwrite)


def delimited_text(header: Sequence[str], rows: Rows, delimiter: str = ",") -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)
    for cells in [header, *([row.get(name) for name in header] for row in rows)]:
        writer.writerow(guard_formula(cell) if isinstance(cell, str) else cell for cell in cells)
    return buffer.getvalue()


def write_table(path: Path, header: Sequence[str], rows: Rows) -> None:
    ending = path.suffix.lower()
    with atomic(path) as scratch:
        if ending == ".parquet":
            import pyarrow.parquet

            columns = {name: [row.get(name) for row in rows] for name in header}
            pyarrow.parquet.write_table(pyarrow.table(columns), scratch)
        elif ending == ".xlsx":
            _write_workbook(scratch, header, rows)
        elif ending == ".jsonl":
            scratch.write_bytes(json_lines(rows).encode())
        elif ending == ".json":
            scratch.write_bytes(json.dumps(rows, ensure_ascii=False, indent=1).encode())
        else:
            text = delimited_text(header, rows, "\t" if ending == ".tsv" else ",")
            # Excel needs the byte-order mark to read anything beyond ASCII as UTF-8.
            scratch.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _write_workbook(path: Path, header: Sequence[str], rows: Rows) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = openpyxl.Workbook()
    sheet, wrapped = book.worksheets[0], openpyxl.styles.Alignment(wrap_text=True, vertical="top")
    for r, cells in enumerate([header, *([row.get(name) for name in header] for row in rows)], 1):
        for c, value in enumerate(cells, 1):
            if isinstance(value, str):
                # The string type stops a leading "=" from making a formula.
                sheet.cell(r, c, ILLEGAL_CHARACTERS_RE.sub(" ", value)).data_type = "s"
            else:
                sheet.cell(r, c, value)
    for column in sheet.columns:  # Wide enough to read, with long texts wrapped.
        width = min(70, 2 + max(len(str(cell.value or "")) for cell in column))
        sheet.column_dimensions[column[0].column_letter].width = width
        for cell in column:
            cell.alignment = wrapped
    sheet.freeze_panes = "A2"
    book.save(path)
