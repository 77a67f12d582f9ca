"""A run's texts under ids that give nothing away, and every answer about them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.core.grid import by_turns, match_name
from mctg.core.hashing import digest
from mctg.core.jobs import JobStore
from mctg.core.manifests import read_manifest, write_manifest
from mctg.core.storage import MANIFEST
from mctg.reporting.pooled_measures import Key, Run
from mctg.scoring.measures import ScoredText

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
    with JobStore(run).lock(RATINGS):
        ratings = Ratings.read(run)
        yield ratings
        write_manifest(run / RATINGS, RATINGS, asdict(ratings))


def items_of(trials: Mapping[Key, Sequence[Run]]) -> Iterator[tuple[str, Item, ScoredText]]:
    """Every text with its id, which a new judge leaves as it is and a new text does not."""
    for key, runs in trials.items():
        for run, side in itertools.product(runs, ("seen", "unseen")):
            for position, text in enumerate(run.sides.get(side, ())):
                asked = dict(text.attributes)
                item = Item(*key, run.split["index"], run.seed, side, asked, text.text)
                # The letter keeps a spreadsheet from reading an id as a number.
                yield f"t{digest(asdict(item), position)[:12]}", item, text


def draw(items: Mapping[str, Item], per_method: int, seed: int) -> list[str]:
    """Shuffled ids. Each method's are spread evenly over sides, and then over combinations.

    With the same seed, a larger draw holds every text of a smaller one.
    """

    def grouped(ids: Iterable[str], by: Callable[[Item], Hashable]) -> list[list[str]]:
        groups = defaultdict(list)
        for name in ids:
            groups[by(items[name])].append(name)
        return list(groups.values())

    drawn = []
    shuffled = sorted(items, key=lambda name: digest("draw", seed, name))
    for method in grouped(shuffled, lambda item: item.method):
        sides = (
            by_turns(grouped(side, lambda item: tuple(item.attributes.values())))
            for side in grouped(method, lambda item: item.side)
        )
        drawn += by_turns(sides)[:per_method]
    return sorted(drawn, key=lambda name: digest("order", seed, name))
