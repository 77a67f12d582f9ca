"""How many texts a split calls for."""

import math

from mctg.core.grid import Combination
from mctg.core.settings import GenerationSettings
from mctg.protocols.split import Split


def samples_for(split: Split, generation: GenerationSettings) -> dict[Combination, int]:
    """For each combination, in the grid's order, its samples for each opening."""
    samples: dict[Combination, int] = {}
    for side in split.sides().values():
        share = math.ceil(generation.texts_per_side / (len(side) * len(generation.openings)))
        samples |= dict.fromkeys(side, max(generation.samples, share))
    return {cell: samples[cell] for cell in sorted(samples, key=split.grid.indices)}
