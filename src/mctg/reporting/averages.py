"""One method's figures averaged over data sets, as in the paper's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mctg.scoring.intervals import Interval, average
from mctg.scoring.summary import GAP_PROTOCOLS, MAIN_CELLS, summarise, whole_mean

Row = Mapping[str, Any]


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
