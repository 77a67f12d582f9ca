"""The seen text on which `mctg.tune` may try its candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

from mctg.core.grid import Combination, Grid
from mctg.data.dataset import Dataset
from mctg.protocols.api import dataset_splits
from mctg.protocols.builders import SplitOptions
from mctg.protocols.space import Space, attribute_matrix
from mctg.protocols.split import Split

_HELD_OUT_SHARE = 0.25


@dataclass(frozen=True)
class SeenSide:
    """A data set with only the combinations that tuning may read."""

    dataset: Dataset
    held_out: int
    """How many of them a fold holds out. It is 0 where each is needed to show an attribute."""

    @classmethod
    def of(cls, dataset: Dataset, cells: Sequence[Combination]) -> "SeenSide":
        return cls(dataset.only(cells), _held_out(dataset.grid, cells))


@dataclass(frozen=True)
class Scope:
    """The seen sides to tune on, and the splits for which a choice made on them is fair."""

    sides: Sequence[SeenSide]
    protocols: Sequence[str]
    max_splits: int | None
    notes: Sequence[str]


def tuning_scope(
    datasets: Sequence[Dataset], protocols: Sequence[str], how: SplitOptions, max_splits: int | None
) -> Scope:
    """One split's seen combination may be another's unseen, so tuning reads only those that every
    split sees. Where they are too few, it serves the first split alone."""
    every = [
        [split for p in protocols for split in dataset_splits(d, p, how, max_splits).splits]
        for d in datasets
    ]
    firsts = [next((split for split in splits if split.unseen), splits[0]) for splits in every]
    shared, notes = [_seen_by_all(splits) for splits in every], []
    if not all(map(_serves_as_well, shared, firsts)):
        shared, max_splits = [first.seen for first in firsts], 1
        protocols = [p for p in protocols if p in (firsts[0].protocol, "original")]
        notes.append(
            "The splits share too few seen combinations to tune on, and one's seen text is "
            f"another's unseen. So only {firsts[0].name} is tuned for, and the config runs no "
            "other split that has an unseen side. Pass --per-split to tune each on its own."
        )
    sides = [SeenSide.of(dataset, cells) for dataset, cells in zip(datasets, shared)]
    return Scope(sides, protocols, max_splits, [*notes, *unspared(sides)])


def unspared(sides: Sequence[SeenSide]) -> list[str]:
    return [
        f"{side.dataset.name}: holding out any seen combination would remove an attribute, so the "
        "candidates are scored on those that they trained on. That cannot show which of them "
        "generalises best."
        for side in sides
        if not side.held_out
    ]


def _seen_by_all(splits: Sequence[Split]) -> tuple[Combination, ...]:
    unseen = {cell for split in splits for cell in split.unseen}
    return tuple(cell for cell in splits[0].seen if cell not in unseen)


def _serves_as_well(cells: Sequence[Combination], split: Split) -> bool:
    """Whether `cells` show every attribute, and can spare a combination if the split's own can."""
    if not attribute_matrix(split.grid, cells).any(0).all():
        return False
    return _held_out(split.grid, cells) > 0 or _held_out(split.grid, split.seen) == 0


def _held_out(grid: Grid, cells: Sequence[Combination]) -> int:
    spare = len(cells) - int(Space(grid, cells).smallest_cover().sum())
    return min(spare, max(1, int(_HELD_OUT_SHARE * len(cells))))
