"""Rows as a table holds them, with every column, however few they are."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mctg.data.columns import label_key
from mctg.data.files import FileOptions, parse_table, read_bytes, read_frame

Row = dict[str, Any]


def raw_rows(source: Any, options: FileOptions | None = None) -> list[Row]:
    """The rows of a file or a frame. Numbers and truth values keep their types; a gap is None."""
    if isinstance(source, Path):
        table = parse_table(str(source), read_bytes(source), options or FileOptions())
    else:
        table = read_frame(source)
    return [
        {name: getattr(cell, "value", cell or None) for name, cell in zip(table.columns, cells)}
        for cells in zip(*table.columns.values())
    ]


def as_text(value: object) -> str:
    return "" if value is None else str(value)


def label(value: object) -> str:
    """The form in which a label is the same in every format: `True` is `true`, and 1 is `1.0`."""
    return label_key(as_text(value))


def cell_of(row: Mapping[str, Any], aspects: Iterable[str]) -> tuple[str, ...]:
    return tuple(label(row.get(aspect)) for aspect in aspects)
