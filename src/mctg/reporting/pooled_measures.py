"""Figures over several runs: the scorers' measures of a row, and averages over data sets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

from mctg.core.run_folder import READER
from mctg.reporting.runs import TEXT_FIELDS, Run
from mctg.scoring import intervals
from mctg.scoring.agreement import cohen
from mctg.scoring.intervals import Gains, Interval, average, no_worth, worth
from mctg.scoring.measures import (
    CREDITS,
    GAP_PROTOCOLS,
    MAIN_CELLS,
    Credit,
    ScoredText,
    summarise,
    variety,
    whole_mean,
)

Verdicts = Sequence[Mapping[str, str | None]]

Row = Mapping[str, Any]


def quality(runs: Sequence[Run], side: str, row: Mapping[str, Any]) -> dict[str, Any]:
    """`row` has the measures of the runs' pooled texts."""
    texts = {run.key: run.sides[side] for run in runs}
    mean = whole_mean(variety([text.text for text in run.sides[side]]) for run in runs)
    found = {"variety": mean and round(mean, 4), **intervals.quality_intervals(texts, row)}
    detectors = [run.scores[side].get("natural") for run in runs]
    seeing = [
        bool(one.get("sees_sense")) for one in detectors if one and row["natural"] is not None
    ]
    found["sees_sense"] = all(seeing) if seeing else None
    return found | _kept(runs, side) | _worth(runs, side) | _judges(runs, side)


def plug_in_measures(runs: Sequence[Run], side: str, taken: Iterable[str]) -> dict[str, Any]:
    """The mean of each measure of numbers. One whose name is `taken` gets its scorer's in front."""
    found: dict[str, Any] = {}
    for label, scores in runs[0].scores[side].items():
        for name in () if label in TEXT_FIELDS else scores:
            each = [run.scores[side].get(label, {}).get(name) for run in runs]
            values = [v for one in each for v in (one if isinstance(one, list) else [one])]
            numbers = [value for value in values if value is not None]
            if all(isinstance(value, int | float) for value in numbers):
                key = f"{label}.{name}" if name in (*taken, *found) else name
                found[key] = round(fmean(numbers), 4) if numbers and None not in each else None
    return found


def _kept(runs: Sequence[Run], side: str) -> dict[str, Any]:
    """What the reader found in its sample; nothing unless it has read every run."""
    read = {run.key: [text for text in run.sides[side] if text.reading] for run in runs}
    if not (estimates := intervals.estimates(read, CREDITS["kept"])):
        return dict.fromkeys(("kept", "kept_interval", "reader"))

    def share(credit: Credit) -> float:
        return round(fmean(one.value for one in intervals.estimates(read, credit).values()), 4)

    def sense(text: ScoredText) -> bool:
        return bool(text.reading and text.reading["sense"])

    def right(text: ScoredText) -> bool:
        return bool(text.reading and text.attributes.items() <= text.reading["labels"].items())

    reader = {
        "texts": sum(map(len, read.values())),
        "unanswered": sum(run.scores[side][READER]["unanswered"] for run in runs),
        "sense": share(sense),
        "joint_accuracy": share(right),
        "natural_and_right": share(lambda text: sense(text) and right(text)),
    }
    kept = intervals.interval(estimates)
    return {"kept": round(kept.value, 4), "kept_interval": kept.ends(0, 1), "reader": reader}


def _worth(runs: Sequence[Run], side: str) -> dict[str, Any]:
    found = {run.key: run.scores[side].get("worth", {}) for run in runs}
    if lacking := [one for one in found.values() if "gains" not in one]:
        return no_worth(lacking[0].get("reason", "its scorer has not run"))
    return worth({key: Gains(**one["gains"]) for key, one in found.items()})


def _judges(runs: Sequence[Run], side: str) -> dict[str, Any]:
    """Any scorer that gives each text a `verdict` is a judge."""
    texts = [text for run in runs for text in run.sides[side]]
    others = {
        label: [verdict or {} for run in runs for verdict in run.scores[side][label]["verdict"]]
        for label in runs[0].scores[side]
        if all(_is_verdicts(run.scores[side].get(label, {}).get("verdict")) for run in runs)
    }
    asked, main = [text.attributes for text in texts], [text.verdict for text in texts]
    aspects = list(asked[0])

    def same(first: Verdicts, second: Verdicts) -> list[list[bool]]:
        """[text, aspect]. A judge that gave no answer agrees with nothing."""
        pairs = zip(first, second)
        return [[a.get(k) is not None and a.get(k) == b.get(k) for k in aspects] for a, b in pairs]

    def share(first: Verdicts, second: Verdicts) -> float:
        return fmean(map(fmean, same(first, second)))

    def describe(verdicts: Verdicts) -> dict[str, Any]:
        kappas = [cohen([(a[k], b.get(k) or "") for a, b in zip(main, verdicts)]) for k in aspects]
        kappa = whole_mean(one.corrected if one else None for one in kappas)
        found = {
            "accuracy": share(asked, verdicts),
            "joint_accuracy": fmean(map(all, same(asked, verdicts))),
            "agreement": share(main, verdicts),
            "kappa": kappa,
            "unanswered": 1 - share(verdicts, verdicts),
        }
        return {name: value and round(value, 4) for name, value in found.items()}

    shares = [share(*pair) for pair in combinations([main, *others.values()], 2)]
    return {
        "judge_agreement": round(fmean(shares), 4) if shares else None,
        "other_judges": {label: describe(verdicts) for label, verdicts in others.items()},
    }


def _is_verdicts(values: Any) -> bool:
    return isinstance(values, list) and any(isinstance(value, dict) for value in values)


@dataclass(frozen=True)
class Averages:
    """Both mappings list every data set in turn, and leave out what is unfinished on any of them.

    So a figure is None rather than the average of fewer data sets.
    """

    rows: Mapping[tuple[str, str], Sequence[Row]]
    """By protocol and side."""
    gaps: Mapping[str, Sequence[Interval]]
    """By protocol."""
    perplexity_shown: str

    def accuracy(self, protocol: str, side: str) -> Interval | None:
        parts = [
            Interval(row["accuracy"], low, high, row["interval_covers"])
            for row in self.rows.get((protocol, side), ())
            for low, high in [row["accuracy_interval"]]
        ]
        return average(parts, independent=True).within(0, 1) if parts else None

    def perplexity(self, protocol: str, side: str) -> float | None:
        return whole_mean(row[self.perplexity_shown] for row in self.rows.get((protocol, side), ()))

    def gap(self, protocol: str) -> Interval | None:
        """The gap between the averaged sides, which weights each data set by its seen accuracy."""
        if protocol not in self.gaps:
            return None
        weights = [row["accuracy"] for row in self.rows[protocol, "seen"]]
        return average(self.gaps[protocol], independent=True, weights=weights).within(most=1)

    def summary(self) -> dict[str, Any]:
        """A_avg, P_avg and G_avg, with intervals for the first and last."""
        cells = {cell: self.accuracy(*cell) for cell in MAIN_CELLS}
        figures = summarise(
            {cell: found.value if found else None for cell, found in cells.items()},
            {cell: self.perplexity(*cell) for cell in MAIN_CELLS},
        )
        accuracy = _over_cells(list(cells.values()))
        gap = _over_cells([self.gap(protocol) for protocol in GAP_PROTOCOLS])
        return figures | {
            "A_avg_interval": accuracy and accuracy.ends(0, 1),
            "G_avg_interval": gap and gap.ends(most=1),
        }


def _over_cells(cells: Sequence[Interval | None]) -> Interval | None:
    """Cells share their seeds, and two sides their training, so they are not independent."""
    present = [cell for cell in cells if cell]
    return average(present, independent=False) if len(present) == len(cells) else None
