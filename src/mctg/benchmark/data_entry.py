"""A data set as a config file or a run's manifest describes it."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from mctg.core.settings import Settings
from mctg.data.dataset import Dataset, load


class DataEntry(Settings):
    path: str
    text: str | list[str] | None = None
    aspects: list[str] = Field(default_factory=list)
    group: str | None = None
    describe: dict[str, dict[str, str]] | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: int | None = None
    missing: list[str] | None = None

    def load(self, source: Any = None) -> Dataset:
        """From `source` in place of its path, if that is given."""
        return load(self.path if source is None else source, **self.model_dump(exclude={"path"}))


def listed(data: Any) -> list[Any]:
    """One data set, several or none, as a list. A list of records is one."""
    several = isinstance(data, list | tuple) and not any(isinstance(d, Mapping) for d in data)
    return list(data) if several else [] if data is None else [data]
