"""A benchmark described in a TOML file, and how a command's flags override it."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import Field
from pydantic_core import to_jsonable_python

from mctg.benchmark.data_entry import DataEntry
from mctg.core import plugins
from mctg.core.config import Config, Overrides, merge_overrides
from mctg.core.errors import MctgError
from mctg.core.hashing import digest
from mctg.core.progress import log
from mctg.core.storage import PathLike, json_lines, write_text
from mctg.data.dataset import Dataset
from mctg.data.formats.source import read_bytes
from mctg.methods.recipe import Recipe
from mctg.methods.registry import MethodRef
from mctg.protocols.builders import SplitOptions

_STAMP = "# Written by mctg tune, which replaces it only while it is unedited: "


class _ConfigFile(SplitOptions):
    data: list[str | dict[str, Any]] = Field(default_factory=list)
    suite: str | None = None
    methods: list[str] = Field(default_factory=list)
    protocols: list[str] | None = None
    out: str | None = None
    preset: str | None = None
    max_splits: int | None = None
    seed: int | None = None
    seeds: int | None = None
    judge: str | None = None
    texts: dict[str, str] = Field(default_factory=dict)
    scorers: list[str] = Field(default_factory=list)
    other_judges: dict[str, str] = Field(default_factory=dict)
    reader: str | None = None
    baseline: str | None = None
    sweep: dict[str, list[Any]] = Field(default_factory=dict)
    split_settings: list[dict[str, Any]] = Field(default_factory=list)
    options: dict[str, Any] = Field(default_factory=dict)


def read_config(path: PathLike) -> dict[str, Any]:
    """The arguments of `mctg.bench` that a config file gives, with its data sets loaded.

    Paths in it are relative to the working folder, as they are on the command line.
    """
    try:
        values = tomllib.loads(read_bytes(Path(path)).decode("utf-8-sig"))
    except ValueError as error:
        raise MctgError(f"{path} is not valid TOML: {error}. Mend it.") from error
    config = _ConfigFile.parse(values, "config").model_dump(exclude_unset=True)
    if "suite" in config:  # Its data are the names of some of the suite's.
        return config
    if "data" not in config:
        raise MctgError(f"{path} has neither `data` nor a `suite`. Give it one of them.")
    listed = ({"path": entry} if isinstance(entry, str) else entry for entry in config["data"])
    return config | {"data": [DataEntry.parse(entry, "data").load() for entry in listed]}


def config_text(arguments: Mapping[str, Any], folder: Path) -> str:
    """A config in `folder` from which `read_config` gives these arguments of `mctg.bench`."""
    entries = [_entry(dataset, folder) for dataset in arguments["data"]]
    values = _given({**arguments, "data": entries})
    try:
        return tomlkit.dumps(to_jsonable_python(values))
    except (TypeError, ValueError) as error:
        raise MctgError(
            f"A config file cannot hold one of the settings ({error}). Give it as a number, a "
            "string, a list or a table."
        ) from error


def check_replaceable(path: Path) -> None:
    if path.exists():
        stamp, _, text = read_bytes(path).decode(errors="replace").partition("\n")
        if stamp != _STAMP + digest(text):
            raise MctgError(f"{path} has been edited, and would be lost. Move it, or change --out.")


def write_config(path: Path, text: str, datasets: Sequence[Dataset]) -> None:
    """Write what `config_text` gave, and beside it any table that is only in memory."""
    check_replaceable(path)
    for dataset in datasets:
        if not dataset.arguments():
            write_text(Path(_entry(dataset, path.parent)["path"]), json_lines(_records(dataset)))
    write_text(path, f"{_STAMP}{digest(text)}\n{text}")


def _entry(dataset: Dataset, folder: Path) -> dict[str, Any]:
    return dataset.arguments() or {
        **dataset.roles(),
        "path": folder / f"{dataset.name}.jsonl",
        "text": dataset.columns.text,
    }


def _records(dataset: Dataset) -> list[dict[str, Any]]:
    corpus, columns = dataset.corpus, dataset.columns
    groups = corpus.group_labels or [""] * len(corpus)
    return [
        record | ({columns.group: group} if columns.group else {})
        for record, group in zip(corpus.records(columns.text), groups)
    ]


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def config_options(
    config: Mapping[str, Any], methods: Sequence[str] | None, flags: Overrides
) -> dict[str, Any]:
    """The config's options, less those that `--method` and `-O` set aside.

    A method's own table outranks a bare name, so without this a config would outrank a flag.
    """
    options, flags = deepcopy(merge_overrides(config.get("options"))), merge_overrides(flags)
    both = Config.of(options, flags)
    listed = config.get("methods", ())
    running = [Recipe.names(label, both) for label in methods or listed]
    in_use = {name for names in running for name in names}
    for label in listed:
        for name in Recipe.names(label, both):
            if name not in in_use and options.pop(name, None) is not None:
                log.warning(f"--method replaces the config's methods, so {name} is left out.")
    for names in running:
        general = flags
        for name in names:
            _remove(options.get(name), general)
            general = merge_overrides(general, flags.get(name))
    return options


def _remove(table: Any, keys: Mapping[str, Any]) -> None:
    for key in keys.keys() & table.keys() if isinstance(table, dict) else ():
        if isinstance(keys[key], Mapping):
            _remove(table[key], keys[key])
        else:
            del table[key]


def with_anchored_method(method: str, options: Overrides) -> Overrides:
    """`options`, under which a method from a file is found from any working folder."""
    config = Config.of(options)
    given = config.method_name(method)
    if (name := MethodRef.resolve(given).name) == given:
        return options
    # Its other names no longer reach it, so their tables join its own.
    rest = dict(config.overrides)
    tables = [rest.pop(other, None) for other in Recipe.names(method, config)]
    return rest | {method: merge_overrides(*tables, {"method": name})}


def with_anchored_scorers(labels: Iterable[str], options: Overrides) -> Overrides:
    """The same for the scorers that come from files."""
    config = Config.of(options)
    given = {label: str(config.section(label).get("scorer", label)) for label in labels}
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
