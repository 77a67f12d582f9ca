"""A run of a suite: its splits, and where the user's settings depart from its own."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from mctg.benchmark.data_entry import listed
from mctg.benchmark.plan import Plan
from mctg.core.errors import MctgError
from mctg.core.settings import MethodSettings
from mctg.core.storage import PathLike
from mctg.data.dataset import Dataset
from mctg.protocols.api import dataset_splits
from mctg.protocols.builders import SplitOptions, SplitSet
from mctg.scoring.registry import DEFAULTS, ScorerRecipe
from mctg.suites.suite import Suite

_COUNTS = ("max_tokens", "openings", "samples", "texts_per_side")


def suite_splits(
    suite: Suite, data: Any, given: Mapping[str, Any]
) -> list[tuple[Dataset, list[SplitSet]]]:
    """`given` has the arguments that would change the splits or the preset."""
    if fixed := [name for name, value in given.items() if value is not None]:
        raise MctgError(
            f"The suite {suite.name} fixes its splits and its preset. Leave out "
            f"--{fixed[0].replace('_', '-')}, or leave out --suite."
        )
    return [
        (dataset, [replace(dataset_splits(dataset, protocol, SplitOptions(), 1), origin="")])
        for dataset, protocol in suite.parts(list(map(str, listed(data))))
    ]


def as_suite(
    manifest: Mapping[str, Any], suite: Suite, plan: Plan, judge: PathLike | None
) -> dict[str, Any]:
    """The manifest with the suite's name, and with each row's `departures` from it."""
    shared = [*(["the judge"] if judge else []), *_scoring_departures(suite, plan)]
    methods = {}
    for label, about in manifest["methods"].items():
        found = list(dict.fromkeys([*shared, *_own_departures(suite, plan, label)]))
        methods[label] = about | ({"departures": found} if found else {})
    return {
        **manifest,
        "suite": {"name": suite.name, "version": suite.about.version},
        "methods": methods,
    }


def _scoring_departures(suite: Suite, plan: Plan) -> Iterator[str]:
    ours, theirs = suite.config(), plan.config
    pairs = {
        "judge": (dict(ours.judge), dict(theirs.judge)),
        "perplexity": (dict(ours.perplexity), dict(theirs.perplexity)),
        **{n: tuple(ScorerRecipe.resolve(n, c).settings for c in (ours, theirs)) for n in DEFAULTS},
    }
    for section, (first, second) in pairs.items():
        yield from (f"{section}.{name}" for name in first if first[name] != second.get(name))


def _own_departures(suite: Suite, plan: Plan, label: str) -> Iterator[str]:
    """How a method samples is its own affair, but not how much it writes, or with what model."""
    recipe, ours = plan.recipes.get(label), suite.config()
    generation = recipe.generation if recipe else plan.config.generation()
    for name in _COUNTS:
        if getattr(generation, name) != getattr(ours.generation(), name):
            yield f"generation.{name}"
    backbone = ours.settings(MethodSettings, "").backbone
    if recipe and (recipe.chats or recipe.settings["backbone"] != backbone):
        yield "the backbone"
