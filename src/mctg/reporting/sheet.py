"""A sheet that a person has filled in. Rows and columns may have been reordered, deleted or left
blank, as long as the ids stay."""

import re
from collections.abc import Collection, Iterator, Mapping

from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.data.columns import CONTROL
from mctg.data.labels import label_key
from mctg.data.table import Table
from mctg.scoring.questions import RatingQuestion


def writable(text: str) -> str:
    """A model can write characters that would keep a file from opening again."""
    return CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


class FilledSheet:
    def __init__(self, table: Table, id_header: str, command: str) -> None:
        self.source = table.source
        self._columns = {label_key(header): cells for header, cells in table.columns.items()}
        if id_header not in self._columns:
            raise MctgError(
                f"{self.source} has no {id_header} column. Fill in a sheet that `mctg {command}` "
                "exported, and keep its header and its ids."
            )
        self.ids = [label_key(cell) for cell in self._columns.pop(id_header)]

    def column(self, header: str) -> list[str] | None:
        return self._columns.pop(label_key(header), None)

    def answers(self, question: RatingQuestion) -> dict[str, str]:
        """By id, for every filled cell of the question's column."""
        if not (header := self._header(question)):
            log.warning(f"{self.source} has no column {question.header!r}.")
            return {}
        answers: dict[str, str] = {}
        for row, name, cell in self._filled(self._columns.pop(header)):
            if not name:
                raise MctgError(f"Text {row} of {self.source} has answers but no id. Restore it.")
            if (answer := question.understand(cell)) is None:
                raise MctgError(
                    f"In {self.source}, row {row} below the header (id {name}) has {cell!r} under "
                    f"{question.name!r}. Write one of {', '.join(question.choices.values())}, or "
                    "leave the cell blank."
                )
            if answers.setdefault(name, answer) != answer:
                raise MctgError(
                    f"In {self.source}, id {name} has two different answers under "
                    f"{question.name!r}. Keep one, and give each person a file of their own."
                )
        return answers

    def check_order(self, texts: Collection[str], exported: Mapping[str, Collection[str]]) -> None:
        """Refuse a sheet in which one column was sorted on its own. `exported` has the texts that
        each id may have gone out with. A retyped text does no harm."""
        own = {name: set(map(_spaced, some)) for name, some in exported.items()}
        every = set().union(*own.values())
        for name, text in zip(self.ids, map(_spaced, texts)):
            if name in own and text in every and text not in own[name]:
                raise MctgError(
                    f"In {self.source}, id {name} stands beside another row's text, as happens "
                    "when one column is sorted on its own. Undo the sort, or put each id back "
                    "beside its text."
                )

    def name_unread_columns(self) -> None:
        if ignored := [header for header, cells in self._columns.items() if any(cells)]:
            log.warning(f"Ignored these columns of {self.source}: {', '.join(ignored)}.")

    def _filled(self, cells: list[str]) -> Iterator[tuple[int, str, str]]:
        rows = enumerate(zip(self.ids, cells), 1)
        return ((row, name, cell) for row, (name, cell) in rows if cell.strip())

    def _header(self, question: RatingQuestion) -> str | None:
        """As it was exported, or else with its list of choices changed or gone."""
        if label_key(question.header) in self._columns:
            return label_key(question.header)
        name = re.escape(label_key(question.name).rstrip("?"))
        found = [h for h in self._columns if re.fullmatch(rf"{name}\??( ?\(.*\))?", h)]
        return found[0] if len(found) == 1 else None


def _spaced(text: str) -> str:
    return " ".join(text.split())
