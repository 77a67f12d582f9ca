"""What a run folder keeps of its ratings: the key to every exported text, and every answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.core.manifests import (
    read_manifest,
    write_manifest,
)
from mctg.core.storage import MANIFEST

RATINGS = "ratings"


@dataclass(frozen=True)
class Item:
    """A text on a sheet, with all that the sheet hides about it."""

    dataset: str
    method: str
    protocol: str
    index: int
    seed: int
    side: str
    attributes: dict[str, str]
    text: str


@dataclass(frozen=True)
class Answer:
    """One cell of a sheet. An empty answer withdraws an earlier one."""

    rater: str
    id: str
    aspect: str | None
    """None for "could a person have written it?"."""
    answer: str


@dataclass
class Ratings:
    """Both parts only grow, so an answer that was replaced is still on disk."""

    key: dict[str, Item] = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)

    @classmethod
    def read(cls, run: Path) -> "Ratings":
        if not (run / RATINGS / MANIFEST).exists():
            return cls()
        stored = read_manifest(run / RATINGS, RATINGS)
        key = {name: Item(**item) for name, item in stored["key"].items()}
        return cls(key, [Answer(**answer) for answer in stored["answers"]])

    def current(self) -> dict[tuple[str, str, str | None], str]:
        """The latest answer for each (rater, id, aspect)."""
        latest = {(a.rater, a.id, a.aspect): a.answer for a in self.answers}
        return {cell: answer for cell, answer in latest.items() if answer}

    def withdraw(self, rater: str) -> None:
        if not (cells := self.current()):
            raise MctgError("This run has no ratings, so there is no rater to drop.")
        rater = match_name("rater", rater, dict.fromkeys(name for name, _, _ in cells))
        self.answers += [Answer(*cell, "") for cell in cells if cell[0] == rater]


@contextmanager
def updating(run: Path) -> Iterator[Ratings]:
    """Yield the run's ratings, and store them in one write unless the block raises."""
    (run / "locks").mkdir(exist_ok=True)
    with FileLock(run / "locks" / RATINGS):
        ratings = Ratings.read(run)
        yield ratings
        write_manifest(run / RATINGS, RATINGS, asdict(ratings))
