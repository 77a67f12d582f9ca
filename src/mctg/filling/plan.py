"""What a chat model is to write, as a file that the user can read and edit."""

import re
import tomllib
from pathlib import Path
from typing import Self

import tomlkit
from pydantic import Field

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.core.settings import Settings
from mctg.core.storage import write_text
from mctg.data.formats.source import read_bytes

_HEADING = """\
# The plan for `mctg fill`, which a model wrote from the table. Change any of it, and fill again.
# What you delete is planned afresh. To write a cell with no situations, give it an empty list.

"""


class CellPlan(Settings):
    labels: dict[str, str]
    situations: list[str]


class WritingPlan(Settings):
    voice: str = ""
    """Who writes the table's texts, and how."""
    meanings: dict[str, dict[str, str]] = Field(default_factory=dict)
    """Of each label, by its column."""
    cells: list[CellPlan] = Field(default_factory=list)

    @staticmethod
    def beside(file: Path) -> Path:
        return file.with_name(f"{file.name}.plan.toml")

    @classmethod
    def read(cls, path: Path | None) -> Self:
        if path is None or not path.exists():
            return cls()
        try:
            return cls.parse(tomllib.loads(read_bytes(path).decode("utf-8-sig")), "plan")
        except (ValueError, MctgError) as error:
            reason = str(error).rstrip(".")
            raise MctgError(f"Cannot read the plan {path}: {reason}. Mend or delete it.") from error

    def write(self, path: Path, before: "WritingPlan") -> None:
        """Add what `before` lacked. The file keeps the user's edits and comments."""
        document = tomlkit.parse(
            read_bytes(path).decode("utf-8-sig") if path.exists() else _HEADING
        )
        for name in ("voice", "meanings"):
            if getattr(self, name) and not document.get(name):
                document[name] = getattr(self, name)
        for cell in self.cells[len(before.cells) :]:
            situations, labels = tomlkit.array().multiline(True), tomlkit.inline_table()
            situations.extend(cell.situations)
            labels.update(cell.labels)
            entry = {"labels": labels, "situations": situations}
            document.setdefault("cells", tomlkit.aot()).append(entry)
        write_text(
            path, re.sub(r"(?<=[^\n])\n(?=voice =|\[\[cells)", "\n\n", tomlkit.dumps(document))
        )

    def situations(self, grid: Grid) -> dict[Combination, list[str]]:
        try:
            return {grid.combination(cell.labels): cell.situations for cell in self.cells}
        except MctgError as error:
            raise MctgError(
                f"The plan has a cell that the table does not. {error} Mend or delete the plan."
            ) from error

    def sentences(self) -> list[str]:
        meanings = (meaning for own in self.meanings.values() for meaning in own.values())
        return [self.voice, *meanings, *(one for cell in self.cells for one in cell.situations)]
