"""The stored answers, set beside the run's present texts and verdicts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from mctg.reporting.pooled_measures import Key, Run
from mctg.reporting.rating_sheet import NO, YES
from mctg.reporting.rating_store import Item, Ratings, items_of
from mctg.scoring.agreement import Agreement, cohen, krippendorff
from mctg.scoring.intervals import interval, mean_estimate
from mctg.scoring.measures import ScoredText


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
