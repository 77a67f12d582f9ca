"""The note that `fill` leaves beside its output, for `review`: `FILE.fill.json`."""

import os
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from mctg.core.storage import PathLike
from mctg.data.sidecar import Sidecar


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
