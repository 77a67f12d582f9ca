"""Paired differences between the rows of a run."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mctg.reporting.runs import SIDES, Key, Run
from mctg.scoring.intervals import Interval, estimates, paired_difference
from mctg.scoring.measures import CREDITS

MEASURES = ("accuracy", "joint_accuracy", "usable", "kept")
BETTER, WORSE = "\N{WHITE UP-POINTING TRIANGLE}", "\N{WHITE DOWN-POINTING TRIANGLE}"


@dataclass(frozen=True)
class Comparison:
    first: Key
    second: Key
    side: str
    measure: str
    difference: Interval
    """The first's figure less the second's, on the splits and seeds that both ran."""
    corrected_for: int
    """The number of comparisons whose intervals hold together."""

    @property
    def better(self) -> str | None:
        return {BETTER: self.first[1], WORSE: self.second[1]}.get(mark(self.difference))

    def reversed(self) -> "Comparison":
        d = self.difference
        opposite = Interval(-d.value, -d.high, -d.low, d.covers)
        return replace(self, first=self.second, second=self.first, difference=opposite)

    def to_json(self) -> dict[str, Any]:
        return {
            **dict(zip(("dataset", "method", "protocol"), self.first)),
            "versus": self.second[1],
            "side": self.side,
            "measure": self.measure,
            **self.difference.to_json("difference"),
            "corrected_for": self.corrected_for,
            "better": self.better,
        }


def mark(difference: Interval | None) -> str:
    if difference is None or difference.low <= 0 <= difference.high:
        return ""
    return BETTER if difference.low > 0 else WORSE


def compare(runs: Mapping[Key, Sequence[Run]], baseline: str | None) -> Iterator[Comparison]:
    """Every pair of rows of a data set and protocol, or else each row with the `baseline`."""
    settings = defaultdict(list)
    for key, some in runs.items():
        if not any(run.unranked for run in some):
            settings[key[0], key[2]].append(key)
    for measure, side, keys in itertools.product(MEASURES, SIDES, settings.values()):
        found = {
            key: estimates(
                {run.key: run.sides[side] for run in runs[key] if side in run.sides},
                CREDITS[measure],
            )
            for key in keys
        }
        pairs = [(first, second) for second, first in itertools.combinations(keys, 2)]
        if baseline is not None:
            pairs = [pair for pair in itertools.permutations(keys, 2) if pair[1][1] == baseline]
        pairs = [(a, b) for a, b in pairs if found[a].keys() & found[b].keys()]
        family = 1 if baseline is None else len(pairs)
        for first, second in pairs:
            if difference := paired_difference(found[first], found[second], family):
                yield Comparison(first, second, side, measure, difference, family)
