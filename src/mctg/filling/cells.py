"""How each cell of a fill is faring."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from mctg.core.grid import Combination

TRIES = 10
_LEAST_TRIES = 32

Asked = tuple[str, Combination]
"""A candidate, with the cell that it was written for."""
Fault = Literal["mislabelled", "unnatural", "personal", "duplicates"]


@dataclass(frozen=True)
class Verdict:
    trust: float
    """How far a candidate's labels can be trusted, from 0 to 1."""
    reason: str = ""
    """Why it is dropped or doubtful, for a reviewer."""
    fault: Fault | None = None
    sense: float | None = None
    """The higher, the more sense it makes."""


@dataclass
class Cell:
    had: int
    needed: int
    budget: int
    """The most candidates that may be tried."""
    carried: list[str] = field(default_factory=list)
    """The spares of an earlier fill, which are used first."""
    passed: list[str] = field(default_factory=list)
    """The candidates that passed every check, from the best on."""
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """On all of those."""
    dropped: list[tuple[str, Verdict]] = field(default_factory=list)
    first_request: int = 0
    """Earlier fills have made those before it."""
    requests: int = 0
    empty_replies: int = 0

    @classmethod
    def short_of(cls, had: int, needed: int, tries: int) -> "Cell":
        return cls(had, needed, max(_LEAST_TRIES, tries * needed))

    @property
    def lacking(self) -> int:
        """The rows that must be written anew."""
        return max(0, self.needed - len(self.carried))

    @property
    def next_request(self) -> int:
        return self.first_request + self.requests

    @property
    def patience(self) -> int:
        """After this many candidates, doubtful ones will do."""
        return min(self.budget, max(_LEAST_TRIES, TRIES * self.lacking))

    @property
    def texts(self) -> list[str]:
        return [*self.carried, *self.passed][: self.needed]

    @property
    def spares(self) -> list[str]:
        return [*self.carried, *self.passed][self.needed :]

    @property
    def candidates(self) -> int:
        return len(self.passed) + len(self.dropped) + self.empty_replies

    def to_json(self) -> dict[str, int]:
        faults = [verdict.fault for _, verdict in self.dropped]
        return {
            "had": self.had,
            "tried": self.candidates + len(self.carried) - len(self.spares),
            "rejected": self.empty_replies + len(faults) - faults.count("duplicates"),
            "duplicates": faults.count("duplicates"),
            "written": len(self.texts),
            "shortfall": self.needed - len(self.texts),
            "mislabelled": faults.count("mislabelled"),
            "unnatural": faults.count("unnatural"),
            "personal": faults.count("personal"),
            "spares": len(self.spares),
        }


Cells = Mapping[Combination, Cell]
