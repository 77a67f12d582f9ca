"""A row's keys beyond the paper's measures, from what a run's scorers recorded."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import TYPE_CHECKING, Any

from mctg.reporting.rating.agreement import cohen
from mctg.scoring import gains, intervals
from mctg.scoring.measures import variety
from mctg.scoring.summary import whole_mean

if TYPE_CHECKING:
    from mctg.reporting.results import Run

TEXT_FIELDS = {"natural": "natural", "duplicates": "duplicate"}
"""The scorers whose verdicts become fields of a scored text, and those fields."""

Verdicts = Sequence[Mapping[str, str | None]]


def quality(runs: Sequence["Run"], side: str, row: Mapping[str, Any]) -> dict[str, Any]:
    """`row` has the measures of the runs' pooled texts."""
    texts = {run.key: run.sides[side] for run in runs}
    mean = whole_mean(variety([text.text for text in run.sides[side]]) for run in runs)
    found = {"variety": mean and round(mean, 4), **intervals.quality_intervals(texts, row)}
    return found | _worth(runs, side) | _judges(runs, side)


def plug_in_measures(runs: Sequence["Run"], side: str, taken: Iterable[str]) -> dict[str, Any]:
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


def _worth(runs: Sequence["Run"], side: str) -> dict[str, Any]:
    found = {run.key: run.scores[side].get("worth", {}) for run in runs}
    if lacking := [one for one in found.values() if "gains" not in one]:
        return gains.no_worth(lacking[0].get("reason", "its scorer has not run"))
    return gains.worth({key: gains.Gains(**one["gains"]) for key, one in found.items()})


def _judges(runs: Sequence["Run"], side: str) -> dict[str, Any]:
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
