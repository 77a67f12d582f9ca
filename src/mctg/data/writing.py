"""Write rows in the format that a file's ending names."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mctg.core.storage import atomic, check_ending, check_new_file, json_lines
from mctg.data.delimited import SEPARATORS, delimited_text, guarded_rows, with_mark
from mctg.data.source import Dialect

ENDINGS = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx")
DELIMITED, FLAT = (".csv", ".tsv", ".txt"), (".csv", ".tsv", ".xlsx")

Records = Sequence[Mapping[str, Any]]


def check_table_path(path: Path, overwrite: bool) -> None:
    check_ending(path, ENDINGS)
    check_new_file(path, overwrite)


def csv_text(header: Sequence[str], records: Records, labels: Collection[str] = ()) -> str:
    return delimited_text(guarded_rows(header, records, labels), Dialect())


def write_table(
    path: Path, header: Sequence[str], records: Records, labels: Collection[str] = ()
) -> None:
    """A table that is all our own. No text in it runs in a spreadsheet."""
    if path.suffix.lower() in DELIMITED:
        write_sheet(path, guarded_rows(header, records, labels), Dialect())
    elif path.suffix.lower() in FLAT:
        write_sheet(path, [header, *([r.get(name) for name in header] for r in records)], Dialect())
    else:
        write_records(path, records)


def write_sheet(path: Path, rows: Iterable[Sequence[Any]], source: Dialect) -> None:
    """The header and the rows as they are, in the dialect of their `source` if the format is."""
    ending = path.suffix.lower()
    own = ending == source.ending
    with atomic(path) as scratch:
        if ending == ".xlsx":
            from mctg.data.workbook import write_workbook

            write_workbook(scratch, list(rows), from_workbook=own)
        else:
            usual = Dialect(ending, "\t" if ending == ".tsv" else ",")
            text = delimited_text(rows, source if own and source.delimiter in SEPARATORS else usual)
            scratch.write_bytes(with_mark(text, source.byte_order_mark).encode())


def write_records(path: Path, records: Records) -> None:
    ending = path.suffix.lower()
    with atomic(path) as scratch:
        if ending == ".parquet":
            from mctg.data.arrow import write_parquet

            write_parquet(scratch, records)
        else:
            whole = ending == ".json"
            text = (
                json.dumps(records, ensure_ascii=False, indent=1) if whole else json_lines(records)
            )
            # Half of a surrogate pair goes back to the escape that it came from.
            scratch.write_bytes(text.encode(errors="backslashreplace"))
