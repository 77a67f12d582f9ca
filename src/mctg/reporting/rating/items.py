"""A run's texts under ids that give nothing away, and a balanced draw of them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

from mctg.core.hashing import digest
from mctg.reporting.rating.store import Item
from mctg.scoring.measures import ScoredText

if TYPE_CHECKING:
    from mctg.reporting.results import Results


def items_of(results: "Results") -> Iterator[tuple[str, Item, ScoredText]]:
    """Every text with its id, which a new judge leaves as it is and a new text does not."""
    for key, runs in results.runs.items():
        for run, side in itertools.product(runs, ("seen", "unseen")):
            for position, text in enumerate(run.sides.get(side, ())):
                asked = dict(text.attributes)
                item = Item(*key, run.split["index"], run.seed, side, asked, text.text)
                # The letter keeps a spreadsheet from reading an id as a number.
                yield f"t{digest(asdict(item), position)[:12]}", item, text


def draw(items: Mapping[str, Item], per_method: int, seed: int) -> list[str]:
    """Shuffled ids. Each method's are spread evenly over sides, and then over combinations.

    With the same seed, a larger draw holds every text of a smaller one.
    """

    def grouped(ids: Iterable[str], by: Callable[[Item], Hashable]) -> list[list[str]]:
        groups = defaultdict(list)
        for name in ids:
            groups[by(items[name])].append(name)
        return list(groups.values())

    drawn = []
    shuffled = sorted(items, key=lambda name: digest("draw", seed, name))
    for method in grouped(shuffled, lambda item: item.method):
        sides = (
            _in_turns(grouped(side, lambda item: tuple(item.attributes.values())))
            for side in grouped(method, lambda item: item.side)
        )
        drawn += _in_turns(sides)[:per_method]
    return sorted(drawn, key=lambda name: digest("order", seed, name))


def _in_turns(groups: Iterable[list[str]]) -> list[str]:
    return [name for turn in itertools.zip_longest(*groups) for name in turn if name]
