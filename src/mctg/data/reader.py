"""The one way in: a file of any format, a saved Hugging Face data set or a frame gives a table."""

import bz2
import gzip
import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.data.formats.csv import read_delimited
from mctg.data.formats.json import column_records, read_json
from mctg.data.formats.source import FileOptions, Source, read_bytes
from mctg.data.named.catalogue import GENERATOR_FILE, JUDGE_FILE, SPLIT_FILE, catalogue, named
from mctg.data.table import Table, tabulate

ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
SAMPLE = "sample"

_SHARD_LIST, _SPLIT_LIST = "state.json", "dataset_dict.json"


def _open_zstandard(file: io.BytesIO) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


COMPRESSIONS: dict[str, Callable[[io.BytesIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


def read_table(
    data: Any, options: FileOptions, exact: bool = False, part: str = GENERATOR_FILE
) -> Table:
    """With `exact`, the table keeps its rows as the user has them. `part` is the file to read of a
    folder or zip in the paper's layout."""
    source = Source("the table", options, exact)
    if not isinstance(data, str | os.PathLike):
        return tabulate(source, _frame(source, data))
    if data == SAMPLE:
        source.name = "the sample corpus"
        return tabulate(source, _sample())
    path = found.folder() if (found := named(data)) else Path(data).expanduser()
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise MctgError(
            f"There is no file {path}, and no data set of that name. Check the path, or choose "
            f"from: {', '.join([SAMPLE, *catalogue()])}."
        )
    source.name = str(path)
    if _is_saved_dataset(path):
        return tabulate(source, _saved_dataset(source, path))
    raw = read_part(source, path, part) if is_layout(path) else read_bytes(path)
    return tabulate(source, _file(source, raw))


def is_layout(path: Path) -> bool:
    """Whether a path is a folder or a zip, either of which may have the paper's layout."""
    return not _is_saved_dataset(path) if path.is_dir() else path.suffix.lower() == ".zip"


def parts_of(path: Path) -> dict[str, str]:
    """Where a folder or zip has each file of the layout. A zip of one table has just that."""
    layout = (GENERATOR_FILE, JUDGE_FILE, SPLIT_FILE)
    if path.is_dir():
        found = {name: name for name in layout if (path / name).exists()}
    else:
        with Source(str(path), FileOptions(), False).open_zip(read_bytes(path)) as archive:
            members = list(map(PurePosixPath, archive.namelist()))
        folders = [member.parent for member in members if member.name == GENERATOR_FILE]
        if len(folders) > 1:
            raise MctgError(
                f"{path} holds several data sets: {', '.join(map(str, folders))}. Unpack it and "
                "name their folders."
            )
        found = {n: str(f / n) for f in folders for n in layout if f / n in members}
        tables = [m for m in members if m.suffix.lower() in ENDINGS and m.name[0] != "."]
        if not found and len(tables) == 1:
            return {GENERATOR_FILE: str(tables[0])}
    if GENERATOR_FILE not in found:
        raise MctgError(
            f"{path} has no {GENERATOR_FILE}, so it is not in the paper's layout. Name a folder "
            "that has one, or a single table file."
        )
    return found


def read_part(source: Source, path: Path, part: str) -> bytes:
    place = parts_of(path)[part]
    source.name = str(path / place)
    if path.is_dir():
        return read_bytes(path / place)
    with source.open_zip(read_bytes(path)) as archive:
        try:
            return archive.read(place)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, KeyError) as error:
            raise MctgError(f"Cannot unpack {path}: {error}. Unpack it by hand.") from error


def _file(source: Source, raw: bytes) -> Iterator[Any]:
    """The format is told by the name's ending."""
    name = Path(source.name.lower())
    if name.suffix in COMPRESSIONS:
        raw, name = _unpacked(source, raw, name.suffix), name.with_suffix("")
    source.dialect.ending = name.suffix
    if name.suffix not in ENDINGS:
        raise MctgError(
            f"Cannot tell the format of {source.name}. Save it as {', '.join(ENDINGS)}."
        )
    # These two libraries are slow to import.
    if name.suffix == ".parquet":
        from mctg.data.formats.arrow import read_parquet

        return read_parquet(source, raw)
    if name.suffix == ".xlsx":
        from mctg.data.formats.xlsx import read_workbook

        return read_workbook(source, raw)
    return read_json(source, raw) if "json" in name.suffix else read_delimited(source, raw)


def _unpacked(source: Source, raw: bytes, ending: str) -> bytes:
    source.limit_growth(len(raw))
    try:
        with COMPRESSIONS[ending](io.BytesIO(raw)) as file:
            unpacked: bytes = file.read(source.limit + 1)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise MctgError(f"Cannot unpack {source.name}: {error}. Save it again.") from error
    source.check_unpacked(len(unpacked))
    return unpacked


def _frame(source: Source, frame: Any) -> Iterator[Any]:
    if isinstance(frame, Mapping):
        if frame and all(hasattr(value, "features") for value in frame.values()):
            return _frame(source, frame[_split(source, frame)])
        return column_records(source.name, frame)
    if isinstance(frame, list | tuple):
        return iter(frame)
    if hasattr(frame, "itertuples"):
        if source.exact and any(frame.index.names) and not {*frame.index.names} & {*frame.columns}:
            frame = frame.reset_index()  # An index that has a name holds the user's own values.
        names, rows = list(frame.columns), frame.itertuples(index=False, name=None)
        if any(isinstance(value, dict) for value in frame.head(100).to_numpy().flat):
            return (dict(zip(names, row)) for row in rows)
        source.has_header = True
        return (row for part in ([names], rows) for row in part)
    if hasattr(frame, "iter_rows") and hasattr(frame, "to_dicts"):
        return (row for row in frame.iter_rows(named=True))
    if hasattr(frame, "features") and hasattr(frame, "to_list"):
        from mctg.data.formats.arrow import read_dataset

        return read_dataset(source, frame)
    raise MctgError(
        f"Cannot read a {type(frame).__name__} as data. Pass a path, a pandas or polars frame, "
        "a datasets.Dataset or a list of dicts."
    )


def _is_saved_dataset(path: Path) -> bool:
    """Whether a folder was written by `save_to_disk` of the `datasets` library."""
    return (path / _SHARD_LIST).is_file() or (path / _SPLIT_LIST).is_file()


def _saved_dataset(source: Source, folder: Path) -> Iterator[Any]:
    from mctg.data.formats.arrow import read_shards

    try:
        if (folder / _SPLIT_LIST).is_file():
            folder /= _split(source, json.loads(read_bytes(folder / _SPLIT_LIST))["splits"])
        listed = json.loads(read_bytes(folder / _SHARD_LIST))["_data_files"]
        shards = [folder / shard["filename"] for shard in listed]
        source.check_unpacked(sum(shard.stat().st_size for shard in shards))
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise MctgError(f"{folder} is not a whole saved data set. Save it again.") from error
    return read_shards(source, map(read_bytes, shards))


def _split(source: Source, splits: Collection[str]) -> str:
    given = source.options.sheet
    if len(splits) > 1 and given is None and "train" not in splits:
        raise MctgError(
            f"{source.name} has several splits: {', '.join(splits)}. Pass --sheet NAME."
        )
    name = match_name("split", given or ("train" if "train" in splits else min(splits)), splits)
    if others := [other for other in splits if other != name]:
        source.notes.append(
            f"Read the split {name!r}, and left out {', '.join(others)}. Change that with --sheet."
        )
    return name


def _sample() -> Iterator[dict[str, str]]:
    for file in sorted((resources.files("mctg.data") / SAMPLE).iterdir(), key=lambda f: f.name):
        if file.name.endswith(".txt"):
            labels = dict(zip(("sentiment", "topic", "tense"), file.name[:-4].split("-")))
            yield from ({"text": line, **labels} for line in file.read_text("utf-8").splitlines())
