"""Arrow data: Parquet files in and out, and Hugging Face data sets in memory or on disk."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.ipc
import pyarrow.parquet
from pyarrow import types

from mctg.core.errors import MctgError
from mctg.data.cells import flat_text, native
from mctg.data.formats.source import CELL_BYTES, Source

_ROWS_AT_ONCE = 1024
_MOST_FIELDS = 200
_FEATURES = b"huggingface"
_FAULTS = (pyarrow.ArrowException, OSError, ValueError, TypeError, OverflowError)

Records = Iterator[dict[str, Any]]


def read_parquet(source: Source, raw: bytes) -> Records:
    source.limit_growth(len(raw))
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(raw))
        for size in itertools.accumulate(_unpacked_sizes(raw, file.metadata)):
            source.check_unpacked(size)
        if source.exact:
            source.dialect.arrow = file.read()
            return _records(source, source.dialect.arrow.to_batches(_ROWS_AT_ONCE))
    except _FAULTS as error:
        raise MctgError(f"{source.name} is truncated or is not Parquet. Save it again.") from error
    return _records(source, file.iter_batches(_ROWS_AT_ONCE, use_threads=False))


def _unpacked_sizes(raw: bytes, metadata: Any) -> Iterator[int]:
    """Parts of the file's size in memory. A text that many rows repeat is stored once, so the
    file's own figures leave it out; it is measured here as a dictionary, without being repeated."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    chunks = [(i, group.column(i)) for group in groups for i in range(group.num_columns)]
    for i, chunk in chunks:
        each = CELL_BYTES + metadata.schema.column(i).length
        yield chunk.total_uncompressed_size + each * chunk.num_values
    texts = [(i, chunk) for i, chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    # A text that is stored as a change to the one before has to be unpacked, a few at a time.
    changes = {i for i, chunk in texts if any("DELTA" in name for name in chunk.encodings)}
    coded = sorted({i for i, _ in texts} - changes)
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(raw), read_dictionary=coded)
    for group in range(len(groups)):
        for batch in file.iter_batches(32 if changes else 2**16, [group], use_threads=False):
            yield sum(map(_text_bytes, batch.columns))


def _text_bytes(array: Any) -> int:
    array = getattr(array, "storage", array)
    if types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    if types.is_nested(array.type):
        return _text_bytes(array.values)
    coded = types.is_dictionary(array.type)
    texts = array.dictionary if coded else array
    if not any(kind in str(texts.type) for kind in ("string", "binary")):
        return 0
    lengths = pyarrow.compute.binary_length(texts.cast(pyarrow.large_binary()))
    return int(pyarrow.compute.sum(lengths.take(array.indices) if coded else lengths).as_py() or 0)


def read_shards(source: Source, shards: Iterable[bytes]) -> Records:
    """The records in the files that `datasets.Dataset.save_to_disk` writes."""
    return _records(source, (batch for raw in shards for batch in pyarrow.ipc.open_stream(raw)))


def read_dataset(source: Source, dataset: Any) -> Records:
    batches = dataset.with_format("arrow").iter(_ROWS_AT_ONCE)
    return _records(source, batches, dataset.features.to_dict())


def _records(source: Source, batches: Iterable[Any], features: Any = None) -> Records:
    try:
        for batch in batches:
            known = features or _about(batch.schema)["info"]["features"]
            yield from _fields(batch.schema.names, batch.columns, known)
    except _FAULTS as error:
        raise MctgError(
            f"{source.name} is truncated or damaged: {error}. Save it again."
        ) from error


def _about(schema: Any) -> dict[str, Any]:
    """What the `datasets` library keeps beside a schema."""
    about: dict[str, Any] = json.loads((schema.metadata or {}).get(_FEATURES, "{}"))
    about.setdefault("info", {}).setdefault("features", {})
    return about


def _fields(names: list[str], arrays: Iterable[Any], features: Mapping[str, Any]) -> Records:
    columns = [_values(array, features.get(name)) for name, array in zip(names, arrays)]
    return (dict(zip(names, row)) for row in zip(*columns))


def _values(array: Any, feature: Any) -> list[Any]:
    """An array as Python values, with each class label under its name."""
    kind, feature = array.type, feature if isinstance(feature, dict) else {}
    array = array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array
    if types.is_struct(kind):
        records = _fields([field.name for field in kind], array.flatten(), feature)
        pairs = itertools.zip_longest(records, array.is_valid().to_pylist())
        return [record if valid else None for record, valid in pairs]
    if types.is_list(kind) or types.is_large_list(kind):
        items = iter(_values(array.flatten(), feature.get("feature")))
        lengths = array.value_lengths().to_pylist()
        return [None if n is None else list(itertools.islice(items, n)) for n in lengths]
    if types.is_float32(kind):  # Widened as it is, 0.1 would become 0.10000000149.
        array = array.cast(pyarrow.string()).cast(pyarrow.float64())
    if getattr(kind, "unit", None) == "ns":  # Python's own times end at microseconds.
        coarser = {"timestamp": pyarrow.timestamp("us", getattr(kind, "tz", None))}
        try:
            array = array.cast(coarser.get(str(kind)[:9], str(kind).replace("[ns]", "[us]")))
        except pyarrow.ArrowInvalid:
            array = array.cast(pyarrow.string())
    values: list[Any] = array.to_pylist()
    if feature.get("_type") == "ClassLabel":
        names = dict(enumerate(feature["names"])) | {-1: None}
        return [names.get(value, value) for value in values]
    return values


def write_parquet(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    names = dict.fromkeys(name for record in records for name in record)
    columns = {flat_text(name): _array([record.get(name) for record in records]) for name in names}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def _array(values: Sequence[Any]) -> Any:
    """A column has one type. Where no type holds all its values unchanged, it holds their text."""
    values = list(map(native, values))
    if _share_a_type(values):
        try:
            return pyarrow.array(values)
        except _FAULTS:
            pass
    return pyarrow.array([None if value is None else flat_text(value) for value in values])


def _share_a_type(values: Iterable[Any]) -> bool:
    """Arrow would turn True into 1.0 beside a float, and a time into a date beside a date."""
    present = [value for value in map(native, values) if value is not None]
    kinds = {str if isinstance(value, str) else type(value) for value in present}
    if kinds == {dict}:
        keys = {key for value in present for key in value}
        return 0 < len(keys) <= _MOST_FIELDS and all(
            _share_a_type(value.get(key) for value in present) for key in keys
        )
    if kinds and kinds <= {list, tuple}:
        return _share_a_type(itertools.chain.from_iterable(present))
    zones = {getattr(value, "tzinfo", None) is None for value in present}
    return kinds == {int, float} or len(kinds) <= len(zones) <= 1


def write_below(path: Path, table: Any, records: Sequence[Mapping[str, Any]]) -> None:
    """Write a Parquet file's own table, and `records` below it in the table's types. In a column
    that the table lacks, its rows are false if the records are true, and otherwise null."""
    about, columns = _about(table.schema), {}
    for name in dict.fromkeys([*table.column_names, *records[0]]):
        values = [record.get(name) for record in records]
        if name not in table.column_names:
            above = False if all(value is True for value in values) else None
            columns[name] = _array([above] * len(table) + values)
            continue
        kind, feature = _nullable(table[name].type), about["info"]["features"].get(name)
        try:
            new = pyarrow.array([_coded(value, feature) for value in values], kind)
        except _FAULTS as error:
            raise MctgError(
                f"The table's column {name!r} has the type {kind}, which cannot hold a value of "
                f"the new rows ({error}). End --out with .jsonl or .csv."
            ) from error
        columns[name] = pyarrow.chunked_array([*table[name].cast(kind).chunks, new], kind)
    metadata = dict(table.schema.metadata or {})
    metadata |= {_FEATURES: json.dumps(about)} if _FEATURES in metadata else {}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path)


def _nullable(kind: Any) -> Any:
    """New rows leave most fields empty."""
    if types.is_struct(kind):
        return pyarrow.struct([(field.name, _nullable(field.type)) for field in kind])
    return kind


def _coded(value: Any, feature: Any) -> Any:
    """The reverse of `_values`. A new class label is added to the feature's names."""
    if not isinstance(feature, dict) or value is None:
        return value
    if isinstance(value, dict):
        return {key: _coded(inner, feature.get(key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [_coded(item, feature.get("feature")) for item in value]
    if feature.get("_type") != "ClassLabel" or not isinstance(value, str):
        return value
    if value not in feature["names"]:
        feature["names"].append(value)
    return feature["names"].index(value)
