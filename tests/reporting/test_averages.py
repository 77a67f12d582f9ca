import numpy as np
import pytest

from mctg.reporting.pooled_measures import Averages
from mctg.scoring import intervals
from mctg.scoring.measures import GAP_PROTOCOLS, MAIN_CELLS, summarise

LEVELS = dict(zip(MAIN_CELLS, [0.85, 0.85, 0.75, 0.85, 0.6]))
BY_DATA_SET = [0.1, 0, -0.25]


def simulated(rng):
    """Three data sets. Within each, every protocol samples a side with the same draws."""
    rows, gaps = {cell: [] for cell in MAIN_CELLS}, {protocol: [] for protocol in GAP_PROTOCOLS}
    for shift in BY_DATA_SET:
        draws, runs = {side: rng.random(300) for side in ("seen", "unseen")}, {}
        for cell, level in LEVELS.items():
            runs[cell] = intervals.mean_estimate([1.0 * (draws[cell[1]] < level + shift)])
            found = intervals.interval({("", 0): runs[cell]})
            rows[cell].append(
                {
                    "accuracy": found.value,
                    "accuracy_interval": found.ends(),
                    "interval_covers": found.covers,
                    "perplexity": 50,
                }
            )
        for protocol, each in gaps.items():
            gap = intervals.gap_estimate(runs[protocol, "seen"], runs[protocol, "unseen"])
            each.append(intervals.interval({("", 0): gap}))
    return Averages(rows, gaps, "perplexity")


def test_the_intervals_of_averages_cover_the_truth():
    rng, hits = np.random.default_rng(0), []
    cells = {cell: level + np.mean(BY_DATA_SET) for cell, level in LEVELS.items()}
    truth = summarise(cells, {})
    for _ in range(500):
        averages = simulated(rng)
        summary = averages.summary()
        pairs = [
            (averages.accuracy("acd", "unseen").ends(), cells["acd", "unseen"]),
            (summary["G_avg_interval"], truth["G_avg"]),
            (summary["A_avg_interval"], truth["A_avg"]),
        ]
        hits.append([low <= value <= high for (low, high), value in pairs])
    assert np.mean(hits, 0).min() >= 0.93
    assert np.mean(hits, 0)[:2].max() <= 0.98  # A_avg's errs wide, as these sides are independent.


def test_the_intervals_are_centred_on_the_papers_averages():
    summary = simulated(np.random.default_rng(0)).summary()
    for name in ("A_avg", "G_avg"):
        assert np.mean(summary[f"{name}_interval"]) == pytest.approx(summary[name], abs=1e-4)


def test_an_average_covers_only_what_all_its_parts_do():
    parts = [intervals.Interval(0.5, 0.4, 0.6, covers) for covers in ("splits", "seeds")]
    assert intervals.average(parts, independent=True).covers == "seeds"
