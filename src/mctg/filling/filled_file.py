"""The new rows, in the table's own columns, and the note from which `review` starts."""

from dataclasses import asdict
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.data.dataset import Dataset
from mctg.data.export import Export, Flat
from mctg.filling.cells import Cells
from mctg.filling.note import FillNote, Spare


def check_not_input(out: Path, dataset: Dataset) -> None:
    source = dataset.path
    inputs = [] if source is None else source.glob("*.jsonl") if source.is_dir() else [source]
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise MctgError(f"{out} is the input, which is never changed. Give --out another name.")


def new_rows(export: Export, cells: Cells) -> list[Flat]:
    return export.rows(
        [
            {export.text: text, **dict(zip(export.aspects, combination))}
            for combination, cell in cells.items()
            for text in cell.texts
        ]
    )


def write_rows(out: Path, dataset: Dataset, export: Export, grid: Grid, cells: Cells) -> None:
    """The rows go last, since the same command is refused once they exist."""
    reading = asdict(dataset.file_options) | {"group": dataset.columns.group}
    FillNote(
        data=FillNote.relative(dataset.path, out),
        reading={name: value for name, value in reading.items() if value is not None},
        text=export.text,
        aspects=list(export.aspects),
        marker=export.marker,
        spares=[
            Spare(text=text, attributes=grid.named(combination))
            for combination, cell in cells.items()
            for text in cell.spares
        ],
    ).write(out)
    export.write(out, new_rows(export, cells))
