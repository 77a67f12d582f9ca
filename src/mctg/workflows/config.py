"""A benchmark described in a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import Field

from mctg.core.errors import MctgError
from mctg.core.settings import Settings
from mctg.core.storage import PathLike
from mctg.data.dataset import load
from mctg.data.files import read_bytes
from mctg.protocols.build import SplitOptions


class _Data(Settings):
    path: str
    text: str | None = None
    aspects: list[str] = Field(default_factory=list)
    group: str | None = None
    describe: dict[str, dict[str, str]] | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None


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
