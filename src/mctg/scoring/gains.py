"""From three probes' accuracies to worth = (filled - none) / (real - none), with its interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mctg.scoring.intervals import Estimate, RunKey, Z, interval

LEAST_TESTS = 20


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
