"""The folder in which an unfinished `fill` keeps what it has trained and what it has been told."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from mctg.core.grid import Combination
from mctg.core.hashing import digest
from mctg.core.storage import DamagedFileError, write_text

Ask = tuple[Combination, int]
"""The n-th time that a writer is asked for a cell."""


@dataclass(frozen=True)
class Answer:
    texts: list[str]
    tokens: int = 0


_ENTRIES = TypeAdapter(list[tuple[Ask, Answer]])


class Journal:
    """Each record is a file that appears whole or not at all, so a crash loses only what was in
    hand. With no folder, records last as long as the process."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.answers: dict[Ask, Answer] = {}
        for path in folder.glob("*.json") if folder else ():
            try:
                self.answers |= dict(_ENTRIES.validate_json(path.read_bytes()))
            except ValueError as error:
                raise DamagedFileError(path) from error

    def record(self, answers: Mapping[Ask, Answer]) -> None:
        if self.folder:
            entries = _ENTRIES.dump_python(list(answers.items()), mode="json")
            write_text(self.folder / f"{digest(list(answers))}.json", json.dumps(entries))
        self.answers.update(answers)
