"""A split, and the paper's `unseen.jsonl` format for a list of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid, match_name
from mctg.core.manifests import first_fault

MODES = {"original": "Original", "hold-out": "Hold-Out", "acd": "ACD", "few-shot": "Few-Shot"}
PROTOCOLS = tuple(MODES)


@dataclass(frozen=True)
class Split:
    """Seen and unseen combinations. `optimal` means that enumeration found none better."""

    grid: Grid = field(repr=False)
    protocol: str
    index: int
    seen: tuple[Combination, ...]
    unseen: tuple[Combination, ...]
    divergence: float
    optimal: bool

    @property
    def name(self) -> str:
        return f"{self.protocol}:{self.index}"

    def sides(self) -> dict[str, tuple[Combination, ...]]:
        """The sides that have combinations; Original has no unseen side."""
        return {side: c for side, c in (("seen", self.seen), ("unseen", self.unseen)) if c}

    def to_json(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "index": self.index,
            "seen": [self.grid.named(c) for c in self.seen],
            "unseen": [self.grid.named(c) for c in self.unseen],
            "divergence": self.divergence,
            "optimal": self.optimal,
        }

    @classmethod
    def from_json(cls, grid: Grid, stored: Mapping[str, Any]) -> "Split":
        seen, unseen = (tuple(map(grid.combination, stored[side])) for side in ("seen", "unseen"))
        found = stored["divergence"], stored["optimal"]
        return cls(grid, stored["protocol"], stored["index"], seen, unseen, *found)

    def to_record(self) -> dict[str, Any]:
        """This split's line in an `unseen.jsonl`."""
        return {
            "unseen_combs": [self.grid.named(c) for c in self.unseen],
            "mode": MODES[self.protocol],
            "idx": f"-{self.index}",
        }


class _Line(BaseModel):
    """A line of an `unseen.jsonl`. Its `idx` is not read: splits are numbered by their order."""

    mode: str
    unseen_combs: list[dict[str, Any]]


def read_unseen(
    records: Iterable[Any], grid: Grid, cells: Sequence[Combination], protocol: str
) -> list[frozenset[Combination]]:
    """The unseen sides that an `unseen.jsonl` lists for `protocol`, in its order."""
    sides = []
    for number, record in enumerate(records, 1):
        try:
            line = _Line.model_validate(record)
            if match_name("mode", line.mode, PROTOCOLS) != protocol:
                continue
            unseen = frozenset(grid.combination(c) for c in line.unseen_combs)
            _check(grid, cells, protocol, unseen)
        except ValidationError as error:
            raise MctgError(
                f"Line {number} of the split file unseen.jsonl: {first_fault(error)}. Each line "
                "needs a 'mode' and a list 'unseen_combs' of {aspect: attribute} objects."
            ) from error
        except MctgError as error:
            raise MctgError(
                f"Line {number} of the split file does not fit the data. {error} Mend 'mode' or "
                "'unseen_combs' in unseen.jsonl, or pass --fresh-splits to build splits without it."
            ) from error
        sides.append(unseen)
    return sides


def _check(
    grid: Grid, cells: Sequence[Combination], protocol: str, unseen: frozenset[Combination]
) -> None:
    if (protocol == "original") == bool(unseen):
        raise MctgError("Original, and no other mode, has no unseen combinations.")
    carried = {pair for c in cells if c not in unseen for pair in zip(grid.aspects, c)}
    for aspect, attribute in grid.attributes():
        if (aspect, attribute) not in carried:
            raise MctgError(f"It is not eligible: no seen combination has {aspect}={attribute}.")
