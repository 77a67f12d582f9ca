"""The intervals' coverage, by simulation."""

import numpy as np
import pytest

from mctg.scoring import intervals


@pytest.mark.parametrize(
    ("splits", "seeds", "level", "covers"),
    [
        (1, 1, 0.7, "sampling"),
        (1, 1, 0.97, "sampling"),
        (1, 3, 0.7, "seeds"),
        (5, 2, 0.7, "splits"),
    ],
)
def test_intervals_cover_the_truth_95_times_in_100(splits, seeds, level, covers):
    """Two methods two points apart. Splits move both alike, and seeds move each on its own."""
    rng, hits = np.random.default_rng(0), []

    def side(chance):
        scores = rng.binomial(3, np.clip(chance + np.array([[-0.02], [0.02]]), 0, 1), (2, 100)) / 3
        return intervals.mean_estimate(scores)

    for _ in range(1000):
        first, second, gaps = {}, {}, {}
        for split, by_split in enumerate(rng.normal(0, 0.05 * (splits > 1), splits)):
            for seed in range(seeds):
                by_seed = rng.normal(0, 0.03 * (seeds > 1), 2)
                first[split, seed] = side(level + by_split + by_seed[0])
                second[split, seed] = side(level - 0.02 + by_split + by_seed[1])
                gaps[split, seed] = intervals.gap_estimate(side(0.98), first[split, seed])
        found = [
            intervals.interval(first),
            intervals.interval(gaps),
            intervals.paired_difference(first, second),
        ]
        hits.append(
            [f.low <= truth <= f.high for f, truth in zip(found, [level, 1 - level / 0.98, 0.02])]
        )
    assert {f.covers for f in found} == {covers}
    assert np.mean(hits, 0).min() >= 0.93
    if level < 0.9:  # Near 100% the intervals are deliberately wide.
        assert np.mean(hits, 0).max() <= 0.99


def runs_with_shared_draws(rng, level, splits, by_split=0.0):
    """One seed on several splits. Each run reuses 60% of the seed's draws, so any two correlate
    by 0.36, about as `ctrl`'s texts do on Yelp."""
    shared, runs = rng.random((400, 3)), {}
    for split in range(splits):
        draws = np.where(rng.random((400, 1)) < 0.6, shared, rng.random((400, 3)))
        scores = (draws < level + rng.normal(0, by_split)).mean(1)
        runs[split, 0] = intervals.mean_estimate([scores])
    return runs


@pytest.mark.parametrize("by_split", [0, 0.03])
def test_draws_that_all_splits_share_do_not_average_away(by_split):
    rng = np.random.default_rng(0)
    found = [intervals.interval(runs_with_shared_draws(rng, 0.7, 8, by_split)) for _ in range(600)]
    assert np.mean([f.low <= 0.7 <= f.high for f in found]) >= 0.93
