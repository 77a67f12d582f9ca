"""A suite fixes the data sets, splits, backbone, judge and numbers of texts of a benchmark."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from mctg.bundles.file import Bundle
from mctg.core.config import Config, Overrides
from mctg.core.errors import MctgError, unknown
from mctg.core.grid import match_name
from mctg.core.settings import Settings
from mctg.core.storage import PathLike
from mctg.data.dataset import Dataset, load
from mctg.data.formats.source import read_bytes
from mctg.data.named.catalogue import catalogue
from mctg.protocols.split import MODES, PROTOCOLS

_HERE = Path(__file__).parent


class _Part(Settings):
    protocol: str
    unseen: list[list[str]]


class _SuiteFile(Settings):
    version: int
    preset: str = "small"
    data: dict[str, _Part] = Field(min_length=1)
    revisions: dict[str, str] = Field(default_factory=dict)
    options: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    """NAME.toml, with its baselines' bundles in the folder NAME beside it."""

    path: Path
    about: _SuiteFile

    @classmethod
    def find(cls, name: PathLike) -> "Suite":
        path = Path(name) if str(name).endswith(".toml") else _HERE / f"{name}.toml"
        if path.parent == _HERE and not path.is_file():
            raise unknown("suite", str(name), sorted(file.stem for file in _HERE.glob("*.toml")))
        try:
            values = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
        except ValueError as error:
            raise MctgError(f"{path} is not valid TOML: {error}. Mend it.") from error
        return cls(path, _SuiteFile.parse(values, "suite"))

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def folder(self) -> Path:
        return self.path.with_suffix("")

    def config(self, options: Overrides | None = None) -> Config:
        return Config.load(self.about.preset, options).with_defaults(self.about.options)

    def parts(self, names: Sequence[str] = ()) -> list[tuple[Dataset, str]]:
        """Each data set, or each of those named, with its protocol. It has just one split."""
        chosen = [match_name(f"data set of {self.name}", name, self.about.data) for name in names]
        return [self._part(name) for name in dict.fromkeys(chosen or self.about.data)]

    def baselines(self) -> list[Bundle]:
        return [Bundle.read(path) for path in sorted(self.folder.glob("*.zip"))]

    def _part(self, name: str) -> tuple[Dataset, str]:
        part = self.about.data[name]
        protocol = match_name("protocol", part.protocol, PROTOCOLS)
        if public := catalogue().get(name):  # A folder of the user's may have its name.
            dataset = load(public)
        else:
            dataset = load(self.path.parent / name)
        unseen = [dict(zip(dataset.grid.aspects, cell)) for cell in part.unseen]
        record = {"mode": MODES[protocol], "unseen_combs": unseen}
        return replace(dataset, split_records=[record]), protocol
