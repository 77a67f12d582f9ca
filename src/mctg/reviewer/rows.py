"""Rows as a table holds them, with every column, however few they are."""

from collections.abc import Iterable, Mapping
from typing import Any

from mctg.data.files import FileOptions, read_table
from mctg.data.labels import attribute_key

Row = dict[str, Any]


def raw_rows(source: Any, options: FileOptions | None = None) -> list[Row]:
    """The rows of a file or a frame. Numbers and truth values keep their types; a gap is None."""
    table = read_table(source, options or FileOptions())
    return [
        {name: getattr(cell, "value", cell or None) for name, cell in zip(table.columns, cells)}
        for cells in zip(*table.columns.values())
    ]


def as_text(value: object) -> str:
    return "" if value is None else str(value)


def label(value: object) -> str:
    """The form in which a label is the same in every format: `True` is `true`, and 1 is `1.0`."""
    return attribute_key(as_text(value))


def cell_of(row: Mapping[str, Any], aspects: Iterable[str]) -> tuple[str, ...]:
    return tuple(label(row.get(aspect)) for aspect in aspects)
