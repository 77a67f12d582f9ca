"""Read a table from a file of any supported format, or from a frame."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.data.delimited import decode, read_delimited
from mctg.data.table import Table, from_columns, from_records, from_rows

MAX_BYTES = 2**30
ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


@dataclass(frozen=True)
class FileOptions:
    """What a user can say about a file that cannot be told from it."""

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None


def check_size(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise MctgError(
            f"{source} holds {size / 2**30:.1f} GiB of data; the limit is "
            f"{MAX_BYTES / 2**30:g} GiB. Use a sample of its rows."
        )


def open_zip(source: str, file: Path | io.BytesIO) -> zipfile.ZipFile:
    """Open an archive, having checked what it unpacks to."""
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise MctgError(f"{source} is truncated or not of its type. Save it again.") from error
    check_size(f"{source}, unpacked,", sum(member.file_size for member in archive.infolist()))
    return archive


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise MctgError(f"There is no file {path}. Check the path.")
    check_size(str(path), path.stat().st_size)
    return path.read_bytes()


def parse_table(source: str, raw: bytes, options: FileOptions) -> Table:
    """The table in `raw`, whose format is told by the ending of `source`."""
    ending = Path(source).suffix.lower()
    if ending not in ENDINGS:
        raise MctgError(f"Cannot tell the format of {source}. Save it as {', '.join(ENDINGS)}.")
    if ending == ".parquet":
        return _parquet(source, raw)
    if ending == ".xlsx":
        return _workbook(source, raw, options.sheet)
    text, notes = decode(source, raw, options.encoding)
    if "json" in ending:
        return replace(_json(source, text), notes=notes)
    return read_delimited(source, text, notes, options.delimiter)


def read_frame(frame: Any) -> Table:
    """A pandas or polars frame, a `datasets.Dataset`, a list of records or a dict of columns."""
    source = "the table"
    if isinstance(frame, Mapping):
        return from_columns(source, frame)
    if isinstance(frame, list | tuple):
        return from_records(source, frame)
    if hasattr(frame, "notna") and hasattr(frame, "columns"):
        cells = frame.astype(object).where(frame.notna(), None)
        return from_rows(source, [list(frame.columns), *cells.itertuples(index=False)])
    if hasattr(frame, "to_dicts"):
        return from_records(source, frame.to_dicts())
    if hasattr(frame, "to_list") and hasattr(frame, "column_names"):
        return from_records(source, frame.to_list())
    raise MctgError(
        f"Cannot read a {type(frame).__name__} as data. Pass a path, a pandas or polars frame, "
        "a datasets.Dataset or a list of dicts."
    )


def parse_json_lines(source: str, text: str) -> list[Any]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records.append(json.loads(line))
        except (ValueError, RecursionError) as error:
            raise MctgError(
                f"Line {number} of {source} is truncated or is not JSON. Mend or remove it."
            ) from error
    return records


def _json(source: str, text: str) -> Table:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not text.lstrip().startswith("["):
            return from_records(source, parse_json_lines(source, text))
        raise MctgError(f"{source} is truncated or is not JSON: {error}. Mend it.") from error
    if not isinstance(content, dict):
        return from_records(source, content if isinstance(content, list) else [content])
    lists = [value for value in content.values() if isinstance(value, list)]
    records = [value for value in lists if value and isinstance(value[0], dict)]
    if len(records) == 1:  # {"data": [{...}, ...]}
        return from_records(source, records[0])
    if records:
        raise MctgError(f"{source} holds several lists of records. Save one of them on its own.")
    if len(lists) == len(content):  # {"text": [...], ...}
        return from_columns(source, content)
    if all(isinstance(value, dict) for value in content.values()):  # pandas' default layout
        rows = dict.fromkeys(row for column in content.values() for row in column)
        return from_columns(source, {k: map(v.get, rows) for k, v in content.items()})
    return from_records(source, [content])


def _parquet(source: str, raw: bytes) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(raw))
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        check_size(f"{source}, unpacked,", sum(group.total_byte_size for group in groups))
        return from_columns(source, file.read().to_pydict())
    except (pyarrow.ArrowException, OSError) as error:
        raise MctgError(f"{source} is truncated or is not Parquet. Save it again.") from error


def _workbook(source: str, raw: bytes, sheet: str | None) -> Table:
    import openpyxl

    open_zip(source, io.BytesIO(raw)).close()
    sheets = {}
    try:
        for page in openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True):
            page.reset_dimensions()  # Some writers state a wrong size, which would cut rows off.
            sheets[page.title] = [row for row in page.values if row]
    except (KeyError, ValueError, SyntaxError, OSError, zipfile.BadZipFile) as error:
        raise MctgError(f"{source} is damaged or is not a workbook. Save it again.") from error
    if sheet is None:
        tables = [
            name
            for name, rows in sheets.items()
            if sum(len(row) - row.count(None) > 1 for row in rows) > 1
        ]
        if len(tables) > 1:
            raise MctgError(f"{source} has several sheets: {', '.join(tables)}. Pass --sheet NAME.")
        sheet = [*tables, *sheets][0]
    sheet = match_name("sheet", sheet, sheets)
    width = max(map(len, sheets[sheet]), default=0)
    rows = ([*row, *[None] * (width - len(row))] for row in sheets[sheet])
    return from_rows(source, rows, [f"Read the sheet {sheet!r}."] if len(sheets) > 1 else [])
