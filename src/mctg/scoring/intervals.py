"""95% intervals for accuracies, gaps and paired differences.

An interval covers the widest source of variation that was repeated: splits, or else training
seeds, or else only the sampling of texts. Repeats give a Student's t interval over their means,
which is never let be narrower than sampling noise alone would make it.

An interval is cut to its figure's range: [0, 1] for a share, [-1, 1] for a difference of shares,
and at most 1 for a gap, which has no lower limit.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from mctg.scoring.measures import CREDITS, Credit, ScoredText

_RISK = 0.05
Z = float(ndtri(1 - _RISK / 2))
_COVERS = ("sampling", "seeds", "splits")

RunKey = tuple[str, int]
"""(a name for the split's seen side, seed)."""

LEAST_TESTS = 20


@dataclass(frozen=True)
class Estimate:
    """A figure from one run, with the variance that sampling its texts gives it."""

    value: float
    variance: float


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    covers: str
    """`splits`, `seeds` or `sampling`."""

    @property
    def margin(self) -> float:
        return max(self.high - self.value, self.value - self.low)

    def within(self, least: float = -math.inf, most: float = math.inf) -> "Interval":
        """Cut to the figure's range. The truth lies there, so it is covered no less often."""
        return replace(self, low=max(self.low, least), high=min(self.high, most))

    def ends(self, least: float = -math.inf, most: float = math.inf) -> list[float]:
        """As JSON gives them: rounded, and within the figure's range."""
        cut = self.within(least, most)
        return [round(cut.low, 4), round(cut.high, 4)]

    def to_json(self, name: str) -> dict[str, Any]:
        return {name: round(self.value, 4), "interval": self.ends(), "interval_covers": self.covers}


def _right_in(aspect: str) -> Credit:
    return lambda text: text.hits[aspect]


def estimates(
    runs: Mapping[RunKey, Sequence[ScoredText]], credit: Credit
) -> dict[RunKey, Estimate]:
    """Each run's share, over the texts that were measured; none at all if a run has no such."""
    found = {}
    for key, texts in runs.items():
        cells = defaultdict(list)
        for text in texts:
            if (score := credit(text)) is not None:
                cells[tuple(text.attributes.values())].append(float(score))
        if not cells:
            return {}
        found[key] = mean_estimate(list(cells.values()))
    return found


def mean_estimate(cells: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the cells' mean scores in [0, 1]. Each cell's number of texts is fixed by design,
    so only the spread within cells is noise. As in the plus-four interval, the spread counts two
    made-up scores at each end; otherwise a run without a miss would claim to have no error."""
    mean, sizes = fmean(map(fmean, cells)), np.array([len(cell) for cell in cells])
    if sizes.min() > 1:
        spreads = np.array([np.var(cell, ddof=1) for cell in cells])
    else:
        weights = np.repeat(sizes.sum() / (len(cells) * sizes), sizes)
        squares = weights @ (np.concatenate(cells) - mean) ** 2
        spreads = squares / max(1, sizes.sum() - 1)
    # A balanced sample of this size would be as precise.
    size = len(cells) ** 2 / float((1 / sizes).sum())
    variance = float((spreads / sizes).sum()) / len(cells) ** 2
    return Estimate(mean, variance + (2 * mean**2 + 2 * (1 - mean) ** 2) / size**2)


def gap_estimate(seen: Estimate, unseen: Estimate) -> Estimate:
    """1 - unseen / seen, with its variance by the delta method."""
    ratio = unseen.value / seen.value
    return Estimate(1 - ratio, (unseen.variance + ratio**2 * seen.variance) / seen.value**2)


def interval(
    runs: Mapping[RunKey, Estimate], value: float | None = None, family: int = 1
) -> Interval:
    """An interval around `value`, which is by default the mean of the runs. All of a `family` of
    that many hold together in 95% of cases, by Bonferroni's rule."""
    level = 1 - _RISK / (2 * family)
    # Runs of one seed sample with the same random numbers, so their noise need not cancel.
    by_seed: dict[int, float] = defaultdict(float)
    for (_, seed), run in runs.items():
        by_seed[seed] += math.sqrt(run.variance)
    half, covers = float(ndtri(level)) * math.hypot(*by_seed.values()) / len(runs), "sampling"
    for position, name in enumerate(("splits", "seeds")):
        repeats = defaultdict(list)
        for key, run in runs.items():
            repeats[key[position]].append(run.value)
        if len(means := [fmean(values) for values in repeats.values()]) > 1:
            spread = float(stdtrit(len(means) - 1, level)) * stdev(means) / math.sqrt(len(means))
            half, covers = max(half, spread), name
            break
    value = fmean(run.value for run in runs.values()) if value is None else value
    return Interval(value, value - half, value + half, covers)


def _around(runs: Mapping[RunKey, Sequence[ScoredText]], value: float, credit: Credit) -> Interval:
    return interval(estimates(runs, credit), value)


def quality_intervals(
    runs: Mapping[RunKey, Sequence[ScoredText]], measures: Mapping[str, Any]
) -> dict[str, Any]:
    """The JSON keys for the intervals around `natural` and `usable`; None where they are."""
    return {
        f"{name}_interval": None
        if measures[name] is None
        else _around(runs, measures[name], CREDITS[name]).ends(0, 1)
        for name in ("natural", "usable")
    }


def accuracy_intervals(
    runs: Mapping[RunKey, Sequence[ScoredText]], measures: Mapping[str, Any]
) -> dict[str, Any]:
    """The JSON keys for the intervals around the accuracies in `measures`, which pools the runs."""

    around = partial(_around, runs)
    mean = around(measures["accuracy"], CREDITS["accuracy"])
    joint = around(measures["joint_accuracy"], CREDITS["joint_accuracy"])
    return {
        "accuracy_interval": mean.ends(0, 1),
        "joint_accuracy_interval": joint.ends(0, 1),
        "per_aspect_interval": {
            aspect: around(value, _right_in(aspect)).ends(0, 1)
            for aspect, value in measures["per_aspect"].items()
        },
        "interval_covers": mean.covers,
    }


def average(
    parts: Sequence[Interval], independent: bool, weights: Sequence[float] | None = None
) -> Interval:
    """A weighted mean, which covers no more than its least repeated part does.

    The margins of independent parts add in squares. Others add whole, which holds however the parts
    are correlated.
    """
    weights = weights or [1.0] * len(parts)
    value = fmean([part.value for part in parts], weights)
    margins = [weight * part.margin / sum(weights) for part, weight in zip(parts, weights)]
    half = math.hypot(*margins) if independent else sum(margins)
    covers = min((part.covers for part in parts), key=_COVERS.index)
    return Interval(value, value - half, value + half, covers)


def paired_difference(
    first: Mapping[RunKey, Estimate], second: Mapping[RunKey, Estimate], family: int = 1
) -> Interval | None:
    """First minus second, over the splits and seeds that both ran; None if they share none."""
    shared = {
        key: Estimate(run.value - second[key].value, run.variance + second[key].variance)
        for key, run in first.items()
        if key in second
    }
    return interval(shared, family=family).within(-1, 1) if shared else None


@dataclass(frozen=True)
class Gains:
    """The joint accuracy of each probe in one run."""

    none: float
    filled: float
    real: float
    rows: int
    """How many were added, of either kind."""
    tests: int
    covariance: Sequence[Sequence[float]]
    """Of (filled - none, real - none), from the sampling of test texts."""

    @classmethod
    def of(
        cls, none: NDArray[np.bool_], filled: NDArray[np.bool_], real: NDArray[np.bool_], rows: int
    ) -> "Gains":
        """From whether each probe got each test text right."""
        hits = np.stack([none, filled, real]).astype(float)
        covariance = np.cov(hits[1:] - hits[0], bias=True) / len(none)
        accuracies = hits.mean(1).tolist()
        return cls(
            accuracies[0], accuracies[1], accuracies[2], rows, len(none), covariance.tolist()
        )


def no_worth(reason: str) -> dict[str, Any]:
    return {"worth": None, "worth_interval": None, "worth_reason": reason, "worth_probes": None}


def worth(runs: Mapping[RunKey, Gains]) -> dict[str, Any]:
    """The JSON keys of `worth`. Over several runs it is the ratio of the mean gains."""
    means = {n: fmean(getattr(run, n) for run in runs.values()) for n in ("none", "filled", "real")}
    probes = {name: round(value, 4) for name, value in means.items()}
    probes["rows"] = sum(run.rows for run in runs.values())
    room = means["real"] - means["none"]
    noise = Z * fmean(math.sqrt(run.covariance[1][1]) for run in runs.values())
    if (tests := sum(run.tests for run in runs.values())) < LEAST_TESTS:
        return no_worth(f"{tests} real text(s) of the unseen combinations are too few to test on")
    if room <= noise:
        reason = (
            f"real texts change the probe's accuracy by {100 * room:.1f} points, which is no gain "
            f"beyond noise ({100 * noise:.1f} points)"
        )
        return no_worth(reason) | {"worth_probes": probes}
    ratio = (means["filled"] - means["none"]) / room

    def linearised(run: Gains) -> Estimate:
        """The delta method."""
        slope = np.array([1, -ratio]) / room
        change = slope @ [run.filled - run.none, run.real - run.none]
        return Estimate(ratio + float(change), max(0, float(slope @ run.covariance @ slope)))

    ends = interval({key: linearised(run) for key, run in runs.items()}, ratio).ends()
    found = {"worth": round(ratio, 4), "worth_interval": ends, "worth_reason": None}
    return found | {"worth_probes": probes}
