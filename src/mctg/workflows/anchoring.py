"""Absolute paths for the config that `mctg.tune` writes, so that it runs from any folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from mctg.core import plugins
from mctg.core.presets import Overrides, Preset, merge_overrides
from mctg.core.storage import PathLike
from mctg.methods.recipe import Recipe
from mctg.methods.registry import MethodRef


def with_anchored_method(method: str, options: Overrides) -> Overrides:
    """`options`, under which a method from a file is found from any working folder."""
    layers = Preset.over({}, options)
    given = layers.method_name(method)
    if (name := MethodRef.resolve(given).name) == given:
        return options
    # Its other names no longer reach it, so their tables join its own.
    rest = dict(layers.overrides)
    tables = [rest.pop(other, None) for other in Recipe.names(method, layers)]
    return rest | {method: merge_overrides(*tables, {"method": name})}


def with_anchored_scorers(labels: Iterable[str], options: Overrides) -> Overrides:
    """The same for the scorers that come from files."""
    layers = Preset.over({}, options)
    given = {label: str(layers.section(label).get("scorer", label)) for label in labels}
    moved = {
        label: {"scorer": found}
        for label, name in given.items()
        if (found := plugins.anchored(name)) != name
    }
    return merge_overrides(options, moved)


def anchored_judges(sources: Mapping[str, PathLike]) -> dict[str, PathLike]:
    """A source that is not a folder is a URL or a hub model's name, and stays as it is."""
    return {
        label: Path(source).resolve() if Path(source).is_dir() else source
        for label, source in sources.items()
    }
