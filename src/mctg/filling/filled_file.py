"""The note beside a filled file, from which `review` and a later `fill` start."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field

from mctg.core.manifests import read_stored, write_stored
from mctg.core.storage import PathLike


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


class Candidate(BaseModel, frozen=True):
    text: str
    attributes: dict[str, str]
    reason: str = ""
    """Why the checks dropped or doubted it."""
    doubt: float = 0


class Target(BaseModel, frozen=True):
    attributes: dict[str, str]
    rows: int
    """How many the cell should have, with the table's own."""
    had: int
    requests: int
    """How often a writer has been asked for it."""


class FillNote(Sidecar):
    """A text of several columns has their parts, joined by `PART`."""

    KIND: ClassVar[str] = "fill"

    data: str | None
    """The table's path relative to the note, as `relative` gives it. None for data in memory."""
    reading: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments of `mctg.load` that read the table."""
    text: str
    more_texts: list[str] = Field(default_factory=list)
    aspects: list[str]
    marker: str
    spares: list[Candidate] = Field(default_factory=list)
    """They passed the checks but were not needed. Within a cell, they are offered in this order."""
    doubtful: list[Candidate] = Field(default_factory=list)
    """Those of the file's rows that the checks were not sure of."""
    dropped: list[Candidate] = Field(default_factory=list)
    targets: list[Target] = Field(default_factory=list)
    flags: list[str] = Field(default_factory=list)
    """Those with which `mctg fill` would write more rows in the same way."""

    @property
    def texts(self) -> list[str]:
        return [self.text, *self.more_texts]

    def labels(self, attributes: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(attributes.get(aspect, "") for aspect in self.aspects)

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
