"""A run's texts under ids that give nothing away, the answers about them, and what those show."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import by_turns, match_name
from mctg.core.hashing import digest
from mctg.core.jobs import JobStore
from mctg.core.manifests import read_manifest, write_manifest
from mctg.core.storage import MANIFEST
from mctg.reporting.runs import Key, Run
from mctg.scoring.agreement import Agreement, cohen, krippendorff
from mctg.scoring.intervals import interval, mean_estimate
from mctg.scoring.measures import ScoredText
from mctg.scoring.questions import NO, YES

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


@dataclass(frozen=True)
class _RatedText:
    item: Item
    scored: ScoredText
    readings: Sequence[Mapping[str | None, str]]
    """Each rater's answers, by aspect."""

    def answers(self, aspect: str | None) -> list[str]:
        return [reading[aspect] for reading in self.readings if aspect in reading]

    def automatic(self, aspect: str | None) -> str | None:
        """The answer of the judge, or of the `natural` scorer."""
        if aspect is not None:
            return self.scored.verdict.get(aspect)
        natural = self.scored.natural
        return None if natural is None else YES if natural else NO

    def shares(self) -> dict[str, float | None]:
        """The text's score in each measure, from those raters who answered what it needs."""
        asked: dict[str | None, str] = dict(self.item.attributes.items())
        right = [_mean(answer == asked[a] for answer in self.answers(a)) for a in asked]
        return {
            "natural": self._share_saying({None: YES}),
            "accuracy": _mean(right),
            "joint_accuracy": self._share_saying(asked),
            "natural_and_right": self._share_saying({None: YES, **asked}),
        }

    def automatic_shares(self) -> dict[str, float | None]:
        """What the judge and the scorer say, of just those questions that a rater answered."""
        hits = [hit for aspect, hit in self.scored.hits.items() if self.answers(aspect)]
        natural = self.automatic(None) if self.answers(None) else None
        return {
            "accuracy_by_judge": _mean(hits),
            "natural_by_scorer": None if natural is None else natural == YES,
        }

    def _share_saying(self, wanted: Mapping[str | None, str]) -> float | None:
        whole = [reading for reading in self.readings if wanted.keys() <= reading.keys()]
        return _mean(wanted.items() <= reading.items() for reading in whole)


def summarise_ratings(
    ratings: Ratings, runs: Mapping[Key, Sequence[Run]], datasets: Mapping[str, Any]
) -> dict[str, Any] | None:
    """The `ratings` of the JSON, or None if no sheet has been read."""
    readings: dict[str, dict[str, dict[str | None, str]]] = defaultdict(lambda: defaultdict(dict))
    for (rater, name, aspect), answer in ratings.current().items():
        readings[name][rater][aspect] = answer
    if not readings:
        return None
    rated = [
        _RatedText(item, scored, list(readings[name].values()))
        for name, item, scored in items_of(runs)
        if name in readings
    ]
    by_method = defaultdict(list)
    for text in rated:
        by_method[text.item.dataset, text.item.method].append(text)
    rows = []
    for (dataset, method), texts in by_method.items():
        sides = {s: [t for t in texts if t.item.side == s] for s in ("seen", "unseen")}
        sides = {"both": texts, **sides} if all(sides.values()) else sides
        rows += [
            {"dataset": dataset, "method": method, "side": side, **_measures(some)}
            for side, some in sides.items()
            if some
        ]
    return {
        "raters": sorted({rater for raters in readings.values() for rater in raters}),
        "rows": rows,
        "agreement": [
            {"dataset": dataset, "aspect": aspect, **_agreement(texts, aspect)}
            for dataset, about in datasets.items()
            for aspect in (None, *about["aspects"])
            if (texts := [t for t in rated if t.item.dataset == dataset and t.answers(aspect)])
        ],
        "texts_no_longer_in_run": len(readings) - len(rated),
    }


def _measures(texts: Sequence[_RatedText]) -> dict[str, Any]:
    row: dict[str, Any] = {"texts": len(texts)}
    shares = [text.shares() for text in texts]
    for name in shares[0]:
        scores = [score for share in shares if (score := share[name]) is not None]
        row[name] = _rounded(_mean(scores))
        row[f"{name}_interval"] = (
            interval({("", 0): mean_estimate([scores])}).ends(0, 1) if scores else None
        )
    automatic = [text.automatic_shares() for text in texts]
    return row | {name: _rounded(_mean(a[name] for a in automatic)) for name in automatic[0]}


def _agreement(texts: Sequence[_RatedText], aspect: str | None) -> dict[str, Any]:
    units = [text.answers(aspect) for text in texts]
    pairs = [
        (answer, automatic)
        for text, unit in zip(texts, units)
        if (automatic := text.automatic(aspect)) is not None
        for answer in unit
    ]
    return {
        "texts": len(texts),
        "shared_texts": sum(len(unit) > 1 for unit in units),
        **_figures(krippendorff(units), "between_raters", "alpha"),
        **_figures(cohen(pairs), "with_judge", "kappa"),
    }


def _figures(found: Agreement | None, share: str, corrected: str) -> dict[str, float | None]:
    values = (found.share, found.corrected) if found else (None, None)
    return dict(zip((share, corrected), map(_rounded, values)))


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)
