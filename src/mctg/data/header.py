"""Tell a sheet's header from its title, its second header and its data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mctg.data.cells import TEXT_NAMES
from mctg.data.labels import label_key
from mctg.data.words import units, words

ROWS_SEEN = 500
_ROWS_TRIED = 20
_USUAL_NAME = re.compile(
    r"(\w+[ _])?(text|review|sentence|comment|message|utterance|tweet|content|body|feedback)s?"
)
_SURVEY_SUBHEAD = re.compile(r'(open-ended )?response|\{"importid".*')

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class _Row:
    """One of a sheet's first rows, seen against the rows below it."""

    cells: Sequence[str]
    below: Rows

    @cached_property
    def columns(self) -> list[tuple[str, Counter[str]]]:
        """Each filled cell with the values under it, which leave out repeats of this row."""
        others = [row for row in self.below if row != self.cells]
        return [
            (cell, Counter(row[i] for row in others if i < len(row) and row[i]))
            for i, cell in enumerate(self.cells)
            if cell
        ]

    @cached_property
    def labels(self) -> list[tuple[str, Counter[str]]]:
        """Those of `columns` in which values repeat."""
        return [
            (cell, under) for cell, under in self.columns if 0 < 2 * len(under) <= under.total()
        ]

    @property
    def recurs(self) -> bool:
        return any(cell in under for cell, under in self.columns)

    @property
    def foreign(self) -> bool:
        """There are labels under it, and it has none of them."""
        return bool(self.labels) and not self.recurs

    @property
    def familiarity(self) -> int:
        """2 if it has the very name of a text column, 1 if a usual one, and otherwise 0."""
        names = [cell for cell, under in self.columns if cell not in under]
        if any(name in TEXT_NAMES for name in names):
            return 2
        return int(any(map(_USUAL_NAME.fullmatch, names)))

    def names_texts(self, most_words: int) -> bool:
        """Whether a name of so few words stands above texts, which are longer."""
        return any(
            _is_name(cell, most_words)
            and 2 * sum(n for text, n in under.items() if _is_name(text, most_words))
            < under.total()
            for cell, under in self.columns
        )

    @property
    def has_statement(self) -> bool:
        return any(len(units(cell)) > 2 and cell[-1] in ".!。" for cell in self.cells)

    @property
    def is_data(self) -> bool:
        if self.familiarity == 2:
            return False
        if self.recurs:
            return self.has_statement or not (self.familiarity or self.names_texts(1))
        return self.has_statement and not self.labels


def find_header(sheet: Rows) -> tuple[int, list[str], bool] | None:
    """The header's place among non-blank rows, its names, and whether it might be data instead."""
    rows = _keys(sheet)
    regular = _regular_columns(rows)
    best: tuple[int, list[str], bool] | None = None
    best_rank, met_data, above = (False, 0), False, None
    for number, cells in enumerate(rows[:_ROWS_TRIED]):
        if len(regular) > 1 and sum(map(bool, cells)) < 2 and not above:
            continue
        row, names = _Row(cells, rows[number + 1 :]), list(sheet[number])
        if row.is_data:
            if row.has_statement and (best or len(regular) < 2):
                break
            met_data = True
            continue
        if above and not _covers(cells, regular):  # A header of two rows, under merged cells.
            names = [name if name.strip() else upper for name, upper in zip(names, above)]
            row = _Row(_keys([names])[0], row.below)
        rank = (_covers(row.cells, regular), row.familiarity)
        above = None if rank[0] or met_data else names
        if (met_data and not rank[1]) or _is_subhead(cells):
            continue
        # Of two rows that both could be the header, the upper one is a title.
        plain = row.foreign and row.names_texts(3) and all(_is_name(c, 3) for c in cells if c)
        if best is None or rank > best_rank or (rank == best_rank and not rank[1] and plain):
            best, best_rank = (number, names, row.recurs and not rank[1]), rank
    return best


def count_subheads(header: Sequence[str], body: Rows) -> int:
    """How many of the first rows restate the header, as the questions in a survey's export do."""
    names, *rows = _keys([header, *body])
    # The lower of two such rows would hide the upper one among the labels.
    for count in (2, 1):
        if len(rows) > count and all(
            _restates(names, _Row(cells, rows[count:])) for cells in rows[:count]
        ):
            return count
    return 0


def _restates(names: Sequence[str], row: _Row) -> bool:
    """A first row may well have a rare label, so it takes two further signs."""
    if _is_subhead(row.cells):
        return True
    if not row.foreign:
        return False
    signs = int(row.names_texts(3)) + int(any(cell.endswith(("?", ":")) for cell in row.cells))
    signs += sum(name in words(cell) for name, cell in zip(names, row.cells) if _is_name(cell, 4))
    for cell, under in row.labels:
        signs += max(0, len(cell.split()) - max(len(label.split()) for label in under))
        signs += int(_is_name(cell, 20) and not any(_is_name(label, 20) for label in under))
    return signs >= 2


def _is_subhead(cells: Sequence[str]) -> bool:
    found = [cell for cell in cells if _SURVEY_SUBHEAD.fullmatch(cell)]
    return any(cell != "response" for cell in found)


def _is_name(cell: str, most_words: int) -> bool:
    short = len(units(cell)) <= most_words or (len(cell) <= 4 and " " not in cell)
    return short and cell[:1].isalpha() and cell[-1] not in ".!?。"


def _keys(rows: Rows) -> list[list[str]]:
    return [[label_key(cell) for cell in row] for row in rows]


def _covers(cells: Sequence[str], columns: Sequence[int]) -> bool:
    return all(i < len(cells) and cells[i] for i in columns)


def _regular_columns(rows: Rows) -> list[int]:
    """The columns that most rows fill, bar a leading index, which often has no name."""
    filled = [[i for i, cell in enumerate(row) if cell] for row in rows]
    wide = [cells for cells in filled if len(cells) > 1]
    use = Counter(i for cells in wide for i in cells)
    regular = sorted(i for i, count in use.items() if 2 * count > len(wide))
    if len(regular) > 2 and all(
        row[regular[0]].isdecimal() for row in rows[-2:] if len(row) > regular[0]
    ):
        return regular[1:]
    return regular
