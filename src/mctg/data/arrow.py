"""The records of Arrow data: Parquet files, and Hugging Face data sets in memory or on disk."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from mctg.core.errors import MctgError

_ROWS_AT_ONCE = 1024

Records = Iterator[dict[str, Any]]


def open_parquet(source: str, raw: bytes) -> tuple[int, Records]:
    """The size that the file unpacks to, and its records."""
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(raw))
    except (pyarrow.ArrowException, OSError) as error:
        raise MctgError(f"{source} is truncated or is not Parquet. Save it again.") from error
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    batches = file.iter_batches(_ROWS_AT_ONCE, use_threads=False)
    return sum(group.total_byte_size for group in groups), _records(source, batches)


def stream_records(source: str, shards: Iterable[bytes]) -> Records:
    """The records in the files that `datasets.Dataset.save_to_disk` writes."""
    return _records(source, (batch for raw in shards for batch in pyarrow.ipc.open_stream(raw)))


def dataset_records(source: str, dataset: Any) -> Records:
    batches = dataset.with_format("arrow").iter(_ROWS_AT_ONCE)
    return _records(source, batches, dataset.features.to_dict())


def _records(source: str, batches: Iterable[Any], features: Any = None) -> Records:
    try:
        for batch in batches:
            about = json.loads((batch.schema.metadata or {}).get(b"huggingface", "{}"))
            known = features or about.get("info", {}).get("features")
            yield from _fields(batch.schema.names, batch.columns, known or {})
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise MctgError(f"{source} is truncated or damaged: {error}. Save it again.") from error


def _fields(names: list[str], arrays: Iterable[Any], features: Mapping[str, Any]) -> Records:
    columns = [_values(array, features.get(name)) for name, array in zip(names, arrays)]
    return (dict(zip(names, row)) for row in zip(*columns))


def _values(array: Any, feature: Any) -> list[Any]:
    """An array as Python values, with each class label under its name."""
    kind, feature = array.type, feature if isinstance(feature, dict) else {}
    if pyarrow.types.is_struct(kind):
        return list(_fields([f.name for f in kind], array.flatten(), feature)) or [None] * len(
            array
        )
    if pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        array = array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array
        items = iter(_values(array.flatten(), feature.get("feature")))
        lengths = array.value_lengths().to_pylist()
        return [None if n is None else list(itertools.islice(items, n)) for n in lengths]
    if getattr(kind, "unit", None) == "ns":  # Python's own times end at microseconds.
        if pyarrow.types.is_timestamp(kind):
            array = array.cast(pyarrow.timestamp("us", kind.tz), safe=False)
        else:
            array = array.cast(pyarrow.string())
    values: list[Any] = array.to_pylist()
    if feature.get("_type") == "ClassLabel":
        names = dict(enumerate(feature["names"])) | {-1: None}
        return [names.get(value, value) for value in values]
    return values
