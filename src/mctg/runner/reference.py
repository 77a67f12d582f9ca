"""Reference rows: bounds to read the methods against. `real-text` reads unseen rows."""

import random
from collections.abc import Mapping

from mctg.core.grid import Combination, distance
from mctg.data.corpus import Corpus, canonical
from mctg.protocols.split import Split

REAL_TEXT, NEAREST_SEEN, KEYWORDS = "real-text", "nearest-seen", "keywords"
DESCRIPTIONS = {
    REAL_TEXT: "Reference: real texts of the asked combination.",
    NEAREST_SEEN: "Reference: real texts of the closest seen combination.",
    KEYWORDS: "Reference: junk made of each attribute's most telling words.",
}


def draw_real_texts(
    name: str, pool: Corpus, split: Split, wanted: Mapping[Combination, int], seed: int
) -> list[tuple[Combination, str]]:
    """Up to `wanted` texts for each combination, none twice within a side.

    Combinations take turns, so that those which share a source share it evenly.
    """
    drawn = []
    for side in split.sides().values():
        rng = random.Random(seed)
        queues = {c: rng.sample(rows, len(rows)) for c, rows in pool.rows_by_combination().items()}
        sources = {c: [c] if name == REAL_TEXT else _nearest(c, split) for c in side}
        used = set()
        for turn in range(wanted[side[0]]):
            for combination in side:
                while left := [queues[c] for c in sources[combination] if queues.get(c)]:
                    text = pool.texts[left[turn % len(left)].pop()]
                    if canonical(text) not in used:
                        used.add(canonical(text))
                        drawn.append((combination, text))
                        break
    return drawn


def _nearest(combination: Combination, split: Split) -> list[Combination]:
    """All the seen combinations that differ from this one in the fewest aspects."""
    distances = [distance(combination, seen) for seen in split.seen]
    least = min(distances)
    return [seen for seen, distance in zip(split.seen, distances) if distance == least]
