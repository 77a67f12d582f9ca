"""One method under several settings: the candidates of `tune`, a sweep, and settings by split."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mctg.core.config import Config, Overrides, merge_overrides
from mctg.core.errors import MctgError, unknown
from mctg.core.hashing import digest
from mctg.core.settings import Settings
from mctg.methods.recipe import Recipe
from mctg.methods.references import DESCRIPTIONS
from mctg.protocols.split import Split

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
    path = _bare(key, names)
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
class Swept:
    of: str
    """The label of the method."""
    settings: dict[str, Any]


def sweep_rows(
    labels: Sequence[str], sweep: Mapping[str, Any], preset: str, options: Overrides | None
) -> tuple[list[str], dict[str, Any], dict[str, Swept]]:
    """The labels and options of a run in which each method that has a setting of `sweep` gives way
    to a row for each value, and what those rows are."""
    config, shared = Config.load(preset, options), merge_overrides(options)
    rows, swept, unused = [], {}, set(sweep)
    for label in labels:
        own = {}
        if sweep and label not in DESCRIPTIONS:
            names, recipe = Recipe.names(label, config), Recipe.from_config(label, config)
            known = [*recipe.settings, "generation"]
            own = {k: v for k, v in sweep.items() if _bare(k, names).partition(".")[0] in known}
        if not own:
            rows.append(label)
            continue
        unused -= own.keys()
        table = {"method": config.method_name(label), **config.overrides.get(label, {})}
        for candidate in candidates(label, own, preset, options or {}):
            settings = {_bare(key, names): value for key, value in candidate.settings.items()}
            row = ", ".join([label, *(f"{key}={shown(value)}" for key, value in settings.items())])
            rows.append(row)
            shared[row], swept[row] = (
                merge_overrides(table, candidate.table),
                Swept(label, settings),
            )
        if table["method"] != label:
            del shared[label]
    if unused:
        raise MctgError(
            f"No method of this run has the setting {min(unused)}, so it cannot be swept. "
            "`mctg methods NAME` lists a method's settings."
        )
    return rows, shared, swept


class SplitSettings(Settings):
    """What `tune` chose for one split. `seen` is a digest of that split's seen combinations."""

    method: str
    dataset: str
    split: str
    seen: str
    options: dict[str, Any]

    @staticmethod
    def place(dataset: str, split: Split) -> dict[str, str]:
        return {"dataset": dataset, "split": split.name, "seen": digest(split.seen)}

    @classmethod
    def find(cls, among: Sequence["SplitSettings"], dataset: str, split: Split) -> "SplitSettings":
        """Settings from another split may have been chosen on this one's unseen text."""
        for one in among:
            if cls.place(dataset, split).items() <= one.model_dump().items():
                return one
        raise MctgError(
            f"{among[0].method} has settings by split, and none were tuned for this {split.name} "
            f"of {dataset}. Run `mctg tune --per-split` with the splits that you want."
        )


def _bare(key: str, names: Iterable[str]) -> str:
    """Without the name of its method."""
    return next((key.removeprefix(f"{n}.") for n in names if key.startswith(f"{n}.")), key)
