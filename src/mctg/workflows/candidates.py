"""The settings that `mctg.tune` tries, each checked and made into a row of a benchmark."""

import itertools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mctg.core.errors import MctgError, unknown
from mctg.core.presets import Overrides, Preset, merge_overrides
from mctg.methods.recipe import Recipe
from mctg.runner import reference

MAX_CANDIDATES = 256
_COUNTS = ("generation.samples", "generation.texts_per_side")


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
    if method in reference.DESCRIPTIONS:
        raise MctgError(f"{method} is a reference row of `bench`; it has no settings to tune.")
    if not tries:
        raise MctgError("Name the settings to compare, as in --try learning_rate=1e-4,3e-4.")
    layers = Preset.load(preset, options)
    base = Recipe.from_preset(method, layers)
    paths = {key: _path(key, Recipe.names(method, layers), base) for key in tries}
    if len(set(paths.values())) < len(paths):
        raise MctgError(f"Two of {', '.join(paths)} name the same setting. Keep one of them.")
    ways = itertools.product(*(_values(key, values) for key, values in tries.items()))
    rows = list(itertools.islice(ways, MAX_CANDIDATES + 1))
    if len(rows) > MAX_CANDIDATES:
        raise MctgError(f"That is over {MAX_CANDIDATES} candidates. Try fewer settings at a time.")

    found: dict[str, Candidate] = {}
    for row in rows:
        table = merge_overrides(dict(zip(paths.values(), row)))
        recipe = Recipe.from_preset(method, Preset.load(preset, options, {method: table}))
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
