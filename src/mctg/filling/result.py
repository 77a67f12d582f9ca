"""What `mctg.fill` returns."""

from dataclasses import dataclass, field
from typing import Any

from mctg.core.errors import MctgError
from mctg.data.dataset import Dataset
from mctg.data.frames import as_frame


@dataclass(frozen=True)
class FillResult:
    """The new rows, and how each cell fared."""

    rows: list[dict[str, Any]] = field(repr=False)
    cells: list[dict[str, Any]]
    method: str | None = None
    usage: dict[str, Any] | None = None
    """What a chat model was asked and charged, and its name as the server gave it."""
    capped: bool = False
    estimate: dict[str, Any] | None = None
    """Of a dry run: a sample prompt, and seconds or else requests and tokens."""
    rehearsal: dict[str, Any] | None = None
    """Of a rehearsal: `worth` with its interval, and a verdict."""
    dropped: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """Each candidate that a check stopped, with its `text`, `attributes` and `reason`."""
    plan: dict[str, Any] | None = field(default=None, repr=False)
    dataset: Dataset | None = field(default=None, repr=False, compare=False)

    def to_frame(self, merged: bool = False) -> Any:
        """The new rows, or with `merged` the table's and then those, as a frame of the kind that
        was given. For a file or a list, that is a pandas frame."""
        if self.dataset is None:
            raise MctgError("A dry run or a rehearsal writes no rows. Call mctg.fill without it.")
        return as_frame(self.dataset.source, self.dataset.export(), self.rows, merged)
