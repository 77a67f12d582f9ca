"""The file that `fill` writes, and the note beside it from which `review` starts."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field

from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.core.manifests import read_stored, write_stored
from mctg.core.storage import PathLike
from mctg.data.dataset import Dataset
from mctg.data.export import Export, Flat
from mctg.filling.cells import Cells


class Sidecar(BaseModel):
    """Stored as `FILE.KIND.json`. Every method takes FILE, not the sidecar's own path."""

    model_config = ConfigDict(frozen=True)
    KIND: ClassVar[str]

    @classmethod
    def path(cls, file: PathLike) -> Path:
        return Path(file).with_name(f"{Path(file).name}.{cls.KIND}.json")

    def write(self, file: PathLike) -> None:
        write_stored(self.path(file), self.KIND, self.model_dump(mode="json"))

    @classmethod
    def read(cls, file: PathLike) -> Self | None:
        """What is stored beside `file`, or None if nothing is."""
        path = cls.path(file)
        return cls.model_validate(read_stored(path, cls.KIND, cls)) if path.exists() else None


class Spare(BaseModel, frozen=True):
    """A candidate that passed the checks but was not needed."""

    text: str
    attributes: dict[str, str]


class FillNote(Sidecar):
    KIND: ClassVar[str] = "fill"

    data: str | None
    """The table's path relative to the note, as `relative` gives it. None for data in memory."""
    reading: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments of `mctg.load` that read the table."""
    text: str
    aspects: list[str]
    marker: str
    spares: list[Spare] = Field(default_factory=list)
    """Within a cell, they are offered in this order."""

    @staticmethod
    def relative(table: PathLike | None, file: PathLike) -> str | None:
        """The `data` of a note beside `file`."""
        if table is None:
            return None
        path = Path(table).resolve()
        try:
            return Path(os.path.relpath(path, Path(file).parent.resolve())).as_posix()
        except ValueError:  # Windows has no relative path from one drive to another.
            return path.as_posix()

    def table(self, file: PathLike) -> Path | None:
        """Where the table is, given that this note lies beside `file`."""
        return None if self.data is None else (Path(file).parent / self.data).resolve()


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
