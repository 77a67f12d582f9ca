"""Tell a sheet's header from its title, its second header and its data.

The evidence is in the rows below: a row of data shares labels with them, and a header does not.
Where that leaves a doubt, the row is kept, and the caller says so.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from mctg.data.cells import TEXT_NAMES
from mctg.data.labels import label_key
from mctg.data.words import units, words

ROWS_SEEN = 500
_ROWS_TRIED = 20
_NAME_WORDS = 4
_USUAL_NAME = re.compile(
    r"(\w+[ _])?(text|review|sentence|comment|message|utterance|tweet|content|body|feedback)s?"
)
_SURVEY_SUBHEAD = re.compile(r'Open-Ended Response|\{"ImportId".*')

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class _TopCell:
    """A cell, and the filled cells under it."""

    cell: str
    under: list[str]

    @cached_property
    def keys(self) -> set[str]:
        return set(map(label_key, set(self.under)))

    @property
    def has_labels(self) -> bool:
        return 0 < 2 * len(self.keys) <= len(self.under)

    @property
    def recurs(self) -> bool:
        return label_key(self.cell) in self.keys

    def stands_out(self, test: Callable[[str], bool]) -> bool:
        """Whether the cell passes a test that most of those under it fail."""
        return test(self.cell) and 2 * sum(map(test, self.under)) < len(self.under)


class _TopRow:
    """One of a sheet's first rows, seen against the rows below it, bar its own repeats."""

    def __init__(self, cells: Sequence[str], below: Rows) -> None:
        others = [row for row in below if row != cells]
        self.columns = [
            _TopCell(cell, [row[i] for row in others if i < len(row) and row[i]])
            for i, cell in enumerate(cells)
            if cell
        ]
        self.labels = [column for column in self.columns if column.has_labels]
        self.recurs = any(column.recurs for column in self.columns)
        self.is_foreign = bool(self.labels) and not self.recurs
        self.has_statement = any(len(units(cell)) > 2 and cell[-1] in ".!。" for cell in cells)
        self.is_subhead = any(map(_SURVEY_SUBHEAD.fullmatch, cells))

    @cached_property
    def familiarity(self) -> int:
        """2 if it has the very name of a text column, 1 if a usual one, and otherwise 0."""
        names = [column.cell.casefold() for column in self.columns if not column.recurs]
        if any(name in TEXT_NAMES for name in names):
            return 2
        return int(any(map(_USUAL_NAME.fullmatch, names)))

    def names_texts(self, most_words: int) -> bool:
        """Whether a name of so few words stands above texts, which are longer."""
        texts = [column for column in self.columns if not (column.has_labels or column.recurs)]
        return any(c.stands_out(lambda cell: _is_name(cell, most_words)) for c in texts)

    @property
    def is_data(self) -> bool:
        if self.familiarity == 2:
            return False
        if self.recurs:
            return self.has_statement or not (self.familiarity or self.names_texts(1))
        return self.has_statement and not self.labels

    def is_heading(self, header: Sequence[str] = ()) -> bool:
        """A first row of data may well have a rare label, so it takes two further signs."""
        if not self.is_foreign:
            return False
        signs = [
            self.names_texts(_NAME_WORDS),
            any(c.stands_out(lambda cell: cell.endswith(("?", ":"))) for c in self.columns),
            any(name.casefold() in words(c.cell) for name in header for c in self.labels),
            all(_kind(c.cell) not in map(_kind, c.under) for c in self.labels),
            any(len(units(c.cell)) > max(map(len, map(units, c.under))) for c in self.labels),
        ]
        return signs.count(True) >= 2


@dataclass(frozen=True)
class Header:
    place: int
    """Its place among the rows that are not blank."""
    names: list[str]
    may_be_data: bool = False


def find_header(sheet: Rows) -> Header | None:
    """The first row that names every column in regular use, unless a later one does so better."""
    rows = _stripped(sheet)
    regular = _regular_columns(rows)
    best: Header | None = None
    best_rank, met_data, above = (False, 0), False, None
    for place, names in enumerate(rows[:_ROWS_TRIED]):
        if len(regular) > 1 and sum(map(bool, names)) < 2 and not above:
            continue
        row = _TopRow(names, rows[place + 1 :])
        if row.is_data:
            if row.has_statement and (best or len(regular) < 2):
                break
            met_data = met_data or _covers(names, regular)
            continue
        if above and not _covers(names, regular):  # A header of two rows, under merged cells.
            names = [name or upper for name, upper in zip(names, above)]
            row = _TopRow(names, rows[place + 1 :])
        rank = (_covers(names, regular), row.familiarity)
        above = None if rank[0] or met_data else names
        if (met_data and not row.familiarity) or row.is_subhead:
            continue
        # Of two rows that both could be the header, the upper one is a title.
        plain = all(_is_name(name, _NAME_WORDS) for name in names if name) and (
            row.is_heading() or (row.is_foreign and row.names_texts(1))
        )
        if best is None or rank > best_rank or (rank == best_rank and not rank[1] and plain):
            wordy = any(len(units(name)) > _NAME_WORDS for name in names)
            doubtful = not row.familiarity and (row.recurs or (wordy and not row.is_heading()))
            best, best_rank = Header(place, names, doubtful), rank
    return best


def count_subheads(header: Sequence[str], body: Rows) -> int:
    """How many of the first rows restate the header, as the questions in a survey's export do."""
    rows = _stripped(body)
    # The lower of two such rows would hide the upper one among the labels.
    for count in (2, 1):
        tried = [_TopRow(cells, rows[count:]) for cells in rows[:count]]
        if len(rows) > count and all(row.is_subhead or row.is_heading(header) for row in tried):
            return count
    return 0


def may_open_with_header(header: Sequence[str], body: Rows) -> bool:
    """Whether the first row of what is taken for data could be a header too."""
    rows = _stripped(body)
    if not rows or (row := _TopRow(rows[0], rows[1:])).has_statement:
        return False
    return row.is_foreign or (row.names_texts(1) and not _TopRow(header, rows).familiarity)


def _kind(cell: str) -> tuple[bool, bool]:
    return cell[0].isdigit(), cell[0].isupper()


def _is_name(cell: str, most_words: int) -> bool:
    short = len(units(cell)) <= most_words or (len(cell) <= 4 and " " not in cell)
    return short and cell[:1].isalpha() and cell[-1] not in ".!?。"


def _stripped(rows: Rows) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in rows]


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
