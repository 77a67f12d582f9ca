"""The new rows, in the table's own columns, and the note from which `review` starts."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.data.dataset import Dataset
from mctg.data.fill_note import FillNote, Spare
from mctg.data.writing import write_table
from mctg.filling.cells import Cell

MARKER = "generated"


def check_not_input(out: Path, dataset: Dataset) -> None:
    source = dataset.path
    inputs = [] if source is None else source.glob("*.jsonl") if source.is_dir() else [source]
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise MctgError(f"{out} is the input, which is never changed. Give --out another name.")


def new_rows(dataset: Dataset, cells: Mapping[Combination, Cell]) -> list[dict[str, Any]]:
    columns, written_as = dataset.columns, {a: {**v} for a, v in dataset.written_as.items()}
    for i, aspect in enumerate(columns.aspects):
        for new in {cell[i] for cell in cells} - written_as[aspect].keys():
            written_as[aspect] = _with_label(written_as[aspect], new)
    return [
        dict.fromkeys(columns.header)
        | {aspect: written_as[aspect][a] for aspect, a in zip(columns.aspects, combination)}
        | {columns.text: text, _marker(dataset): True}
        for combination, cell in cells.items()
        for text in cell.texts
    ]


def write_rows(out: Path, dataset: Dataset, grid: Grid, cells: Mapping[Combination, Cell]) -> None:
    """The rows go last, since the same command is refused once they exist."""
    columns, rows = dataset.columns, new_rows(dataset, cells)
    reading = asdict(dataset.file_options) | {"group": columns.group}
    FillNote(
        data=FillNote.relative(dataset.path, out),
        reading={name: value for name, value in reading.items() if value is not None},
        text=columns.text,
        aspects=list(columns.aspects),
        marker=_marker(dataset),
        spares=[
            Spare(text=text, attributes=grid.named(combination))
            for combination, cell in cells.items()
            for text in cell.spares
        ],
    ).write(out)
    write_table(out, list(rows[0]), rows)


def _with_label(written_as: Mapping[str, Any], new: str) -> dict[str, Any]:
    """A column keeps one type, which formats such as Parquet insist on."""
    if new.isdecimal() and all(type(value) is int for value in written_as.values()):
        return {**written_as, new: int(new)}
    return {name: str(value) for name, value in written_as.items()} | {new: new}


def _marker(dataset: Dataset) -> str:
    columns, marker = dataset.columns, MARKER
    while marker in {
        name.casefold() for name in columns.header if name != marker or name not in columns.ignored
    }:
        marker += "_by_mctg"
    return marker
