"""Read a table from a file of any supported format, a saved Hugging Face data set, or a frame."""

import io
import itertools
import json
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.data.decoding import decode
from mctg.data.delimited import delimited_rows
from mctg.data.records import Names, column_records, json_records
from mctg.data.table import Table, from_records, from_rows
from mctg.data.workbook import sheet_rows

MAX_BYTES = 2**30
ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_SHARD_LIST, _SPLIT_LIST = "state.json", "dataset_dict.json"


@dataclass(frozen=True)
class FileOptions:
    """What a user can say about a file that cannot be told from it."""

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: int | None = None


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


def is_saved_dataset(path: Path) -> bool:
    """Whether a folder was written by `save_to_disk` of the `datasets` library."""
    return (path / _SHARD_LIST).is_file() or (path / _SPLIT_LIST).is_file()


def read_table(data: Any, options: FileOptions) -> Table:
    if not isinstance(data, str | os.PathLike):
        return _frame(data, options, [])
    path = Path(data).expanduser()
    if is_saved_dataset(path):
        return _saved_dataset(path, options.sheet)
    return parse_table(str(path), read_bytes(path), options)


def parse_table(source: str, raw: bytes, options: FileOptions) -> Table:
    """The table in `raw`, whose format is told by the ending of `source`."""
    ending = Path(source).suffix.lower()
    notes: list[str] = []
    if ending not in ENDINGS:
        raise MctgError(f"Cannot tell the format of {source}. Save it as {', '.join(ENDINGS)}.")
    if ending == ".parquet":
        from mctg.data.arrow import open_parquet

        size, records = open_parquet(source, raw)
        check_size(f"{source}, unpacked,", size)
        return from_records(source, records)
    if ending == ".xlsx":
        open_zip(source, io.BytesIO(raw)).close()
        rows = sheet_rows(source, raw, options.sheet, notes)
        return from_rows(source, rows, notes, options.header)
    lines = decode(source, raw, options.encoding, notes)
    if "json" in ending:
        return _records_or_rows(source, json_records(lines), options, notes)
    return from_rows(source, delimited_rows(lines, options.delimiter, notes), notes, options.header)


def _records_or_rows(
    source: str, items: Iterator[Any], options: FileOptions, notes: list[str]
) -> Table:
    first = list(itertools.islice(items, 1))
    items = itertools.chain(first, items)
    if first and isinstance(first[0], list | tuple):
        rows = (item if isinstance(item, list | tuple) else [item] for item in items)
        return from_rows(source, rows, notes, options.header, isinstance(first[0], Names))
    return from_records(source, items, notes)


def _frame(frame: Any, options: FileOptions, notes: list[str]) -> Table:
    source = "the table"
    if isinstance(frame, Mapping):
        if frame and all(hasattr(value, "features") for value in frame.values()):
            return _frame(frame[_split(source, frame, options.sheet, notes)], options, notes)
        return from_records(source, column_records(source, frame))
    if isinstance(frame, list | tuple):
        return _records_or_rows(source, iter(frame), options, notes)
    if hasattr(frame, "itertuples"):
        names, rows = list(frame.columns), frame.itertuples(index=False, name=None)
        if any(isinstance(value, dict) for value in frame.head(100).to_numpy().flat):
            return from_records(source, (dict(zip(names, row)) for row in rows))
        return from_rows(source, itertools.chain([names], rows), notes, options.header, named=True)
    if hasattr(frame, "iter_rows") and hasattr(frame, "to_dicts"):
        return from_records(source, frame.iter_rows(named=True))
    if hasattr(frame, "features") and hasattr(frame, "to_list"):
        from mctg.data.arrow import dataset_records

        return from_records(source, dataset_records(source, frame), notes)
    raise MctgError(
        f"Cannot read a {type(frame).__name__} as data. Pass a path, a pandas or polars frame, "
        "a datasets.Dataset or a list of dicts."
    )


def _saved_dataset(folder: Path, split: str | None) -> Table:
    from mctg.data.arrow import stream_records

    notes: list[str] = []
    try:
        if (folder / _SPLIT_LIST).is_file():
            splits = json.loads(read_bytes(folder / _SPLIT_LIST))["splits"]
            folder /= _split(str(folder), splits, split, notes)
        listed = json.loads(read_bytes(folder / _SHARD_LIST))["_data_files"]
        shards = [folder / shard["filename"] for shard in listed]
        check_size(str(folder), sum(shard.stat().st_size for shard in shards))
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise MctgError(f"{folder} is not a whole saved data set. Save it again.") from error
    return from_records(str(folder), stream_records(str(folder), map(read_bytes, shards)), notes)


def _split(source: str, splits: Collection[str], given: str | None, notes: list[str]) -> str:
    if len(splits) > 1 and given is None and "train" not in splits:
        raise MctgError(f"{source} has several splits: {', '.join(splits)}. Pass --sheet NAME.")
    name = match_name("split", given or ("train" if "train" in splits else min(splits)), splits)
    if others := [other for other in splits if other != name]:
        notes.append(
            f"Read the split {name!r}, and left out {', '.join(others)}. Change that with --sheet."
        )
    return name
