"""What `mctg.tune` tries, and the seen text on which it may try it."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mctg.core.config import Config, Overrides, merge_overrides
from mctg.core.errors import MctgError, unknown
from mctg.core.grid import Combination, Grid
from mctg.data.dataset import Dataset
from mctg.methods.recipe import Recipe
from mctg.methods.references import DESCRIPTIONS
from mctg.protocols.api import dataset_splits
from mctg.protocols.builders import SplitOptions
from mctg.protocols.space import Space, attribute_matrix
from mctg.protocols.split import Split

MAX_CANDIDATES = 256
_COUNTS = ("generation.samples", "generation.texts_per_side")

_HELD_OUT_SHARE = 0.25


@dataclass(frozen=True)
class Candidate:
    label: str
    """Its row in the run folder."""
    settings: dict[str, Any]
    """The keys as the user wrote them, with values of the settings' own types."""
    table: dict[str, Any]
    """The same as a method's table of options."""


def candidates(
    method: str, tries: Mapping[str, Any], preset: str, options: Overrides
) -> list[Candidate]:
    """A candidate for each way to take one value of every key."""
    if method in DESCRIPTIONS:
        raise MctgError(f"{method} is a reference row of `bench`; it has no settings to tune.")
    if not tries:
        raise MctgError("Name the settings to compare, as in --try learning_rate=1e-4,3e-4.")
    config = Config.load(preset, options)
    base = Recipe.from_config(method, config)
    paths = {key: _path(key, Recipe.names(method, config), base) for key in tries}
    if len(set(paths.values())) < len(paths):
        raise MctgError(f"Two of {', '.join(paths)} name the same setting. Keep one of them.")
    ways = itertools.product(*(_values(key, values) for key, values in tries.items()))
    rows = list(itertools.islice(ways, MAX_CANDIDATES + 1))
    if len(rows) > MAX_CANDIDATES:
        raise MctgError(f"That is over {MAX_CANDIDATES} candidates. Try fewer settings at a time.")

    found: dict[str, Candidate] = {}
    for row in rows:
        table = merge_overrides(dict(zip(paths.values(), row)))
        recipe = Recipe.from_config(method, config.with_options({method: table}))
        typed = {path: _typed(recipe, path) for path in paths.values()}
        # The dots of an option's name part its tables, except those before a colon.
        label = ", ".join(f"{path}={shown(value)}" for path, value in typed.items()) + f": {method}"
        settings = {key: typed[path] for key, path in paths.items()}
        found.setdefault(label, Candidate(label, settings, merge_overrides(typed)))
    return list(found.values())


def as_rows(method: str, tried: Iterable[Candidate], options: Overrides) -> dict[str, Any]:
    """`options`, with each candidate's label standing for `method` under its settings."""
    shared = merge_overrides(options)
    own = shared.pop(method, {})
    return shared | {c.label: merge_overrides({"method": method}, own, c.table) for c in tried}


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _path(key: str, names: Iterable[str], recipe: Recipe) -> str:
    """The setting that `key` names, without the name of its method."""
    path = next((key.removeprefix(f"{n}.") for n in names if key.startswith(f"{n}.")), key)
    if path in _COUNTS:
        raise MctgError(f"{key} changes how many texts are scored, not the method. Set it with -O.")
    if path == "generation":
        raise MctgError("generation is a group of settings. Try one, as in generation.top_k=10,50.")
    if path.partition(".")[0] not in (known := [*recipe.settings, "generation"]):
        raise unknown(f"setting of {recipe.method.name} to try", key, known)
    return path


def _values(key: str, values: Any) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    listed = list(values) if several else []
    if not listed or any(value is None for value in listed):
        raise MctgError(f"Give {key} a list of values to try, with no None among them.")
    return listed


def _typed(recipe: Recipe, path: str) -> Any:
    value: Any = recipe.settings | {"generation": recipe.generation.model_dump(mode="json")}
    for name in path.split("."):
        value = value[name]
    return value


@dataclass(frozen=True)
class SeenSide:
    """A data set with only the combinations that tuning may read."""

    dataset: Dataset
    held_out: int
    """How many of them a fold holds out. It is 0 where each is needed to show an attribute."""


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
            "other split that has an unseen side."
        )
    sides = [
        SeenSide(dataset.only(cells), _held_out(dataset.grid, cells))
        for dataset, cells in zip(datasets, shared)
    ]
    notes += [
        f"{side.dataset.name}: holding out any seen combination would remove an attribute, so the "
        "candidates are scored on those that they trained on. That cannot show which of them "
        "generalises best."
        for side in sides
        if not side.held_out
    ]
    return Scope(sides, protocols, max_splits, notes)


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
