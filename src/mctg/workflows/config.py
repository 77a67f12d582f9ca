"""A benchmark described in a TOML file."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import Field
from pydantic_core import to_jsonable_python

from mctg.core.errors import MctgError
from mctg.core.hashing import digest
from mctg.core.settings import Settings
from mctg.core.storage import PathLike, json_lines, write_text
from mctg.data.dataset import Dataset, load
from mctg.data.source import read_bytes
from mctg.protocols.build import SplitOptions

_STAMP = "# Written by mctg tune, which replaces it only while it is unedited: "


class _Data(Settings):
    path: str
    text: str | None = None
    aspects: list[str] = Field(default_factory=list)
    group: str | None = None
    describe: dict[str, dict[str, str]] | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: int | None = None
    missing: list[str] | None = None


class _Config(SplitOptions):
    data: list[str | dict[str, Any]]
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
    options: dict[str, Any] = Field(default_factory=dict)


def read_config(path: PathLike) -> dict[str, Any]:
    """The arguments of `mctg.bench` that a config file gives, with its data sets loaded.

    Paths in it are relative to the working folder, as they are on the command line.
    """
    try:
        values = tomllib.loads(read_bytes(Path(path)).decode("utf-8-sig"))
    except ValueError as error:
        raise MctgError(f"{path} is not valid TOML: {error}. Mend it.") from error
    config = _Config.parse(values, "config").model_dump(exclude_unset=True)
    entries = [
        _Data.parse({"path": d} if isinstance(d, str) else d, "data") for d in config["data"]
    ]
    return config | {"data": [load(e.path, **e.model_dump(exclude={"path"})) for e in entries]}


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
        if _in_memory(dataset):
            write_text(Path(_entry(dataset, path.parent)["path"]), json_lines(_records(dataset)))
    write_text(path, f"{_STAMP}{digest(text)}\n{text}")


def _entry(dataset: Dataset, folder: Path) -> dict[str, Any]:
    columns = dataset.columns
    entry = {
        "path": dataset.path or "sample",
        "text": columns.text,
        "aspects": columns.aspects,
        "group": columns.group,
        "describe": dataset.grid.descriptions or None,
    }
    if _in_memory(dataset):
        return _given(entry | {"path": folder / f"{dataset.name}.jsonl"})
    return _given(entry | asdict(dataset.file_options))


def _in_memory(dataset: Dataset) -> bool:
    return dataset.path is None and dataset.name != "sample"


def _records(dataset: Dataset) -> list[dict[str, Any]]:
    corpus, columns = dataset.corpus, dataset.columns
    groups = corpus.group_labels or [""] * len(corpus)
    return [
        record | ({columns.group: group} if columns.group else {})
        for record, group in zip(corpus.records(columns.text), groups)
    ]


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
