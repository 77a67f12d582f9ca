"""Tell which column is the text and which are aspects."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from mctg.core.errors import MctgError
from mctg.core.grid import MAX_COMBINATIONS, match_name
from mctg.data.cells import TEXT_NAMES, Formula, MissingCell, NotText, is_list
from mctg.data.labels import attribute_key, label_key
from mctg.data.table import Table

MAX_ATTRIBUTES = 200
MAX_TEXT_CHARACTERS = 100_000
MARKER = "generated"
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
"""The characters that not every format of table can hold."""
PART = "\N{PARAGRAPH SEPARATOR}"
"""What joins the texts of one row's several text columns, so that they can be parted again."""
TRUTH = {
    **{"false": "true", "0": "1", "no": "yes", "f": "t", "n": "y"},
    **{"falsch": "wahr", "faux": "vrai", "falso": "verdadero", "onwaar": "waar"},
}
"""Each word for false that a database or a spreadsheet writes, with its word for true."""

_FEW_LABELS = 20
_ROWS_A_LABEL = 3
_MARKER = re.compile(rf"{MARKER}(_by_mctg)*", re.IGNORECASE)
_LABEL_NAME = re.compile(r"label|class|categor|intent|topic|target|^y$")
_PERSON = re.compile(r"author|user|customer|client|agent|reviewer|worker|e-?mail|name$")
_BOOKKEEPING = re.compile(
    r"(.*[ _])?(id|timestamp)|idx|index|generated(_by_mctg)*|split|k?fold|date|annotator|lead_time"
    r"|(created|updated|modified|submitted)[ _]?(at|on|by)"
    r"|unnamed: \d+|level_0|__index_level_\d+__"
)
_BOOKKEEPING_VALUE = re.compile(
    r"train(ing)?|test|dev|val(idation)?|eval|(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}).*"
)


@dataclass(frozen=True)
class Columns:
    """The role of each of a table's columns; `header` lists them all in the table's order."""

    header: tuple[str, ...]
    text: str
    aspects: tuple[str, ...]
    group: str | None = None
    passed_over: tuple[str, ...] = ()
    """Ignored columns whose values repeat as labels do."""

    more_texts: tuple[str, ...] = ()
    """Further columns of text, such as a body after its title."""

    @property
    def texts(self) -> tuple[str, ...]:
        return self.text, *self.more_texts

    @property
    def ignored(self) -> list[str]:
        roles = (*self.texts, self.group, *self.aspects)
        return [name for name in self.header if name not in roles]


def joined(parts: Iterable[str]) -> str:
    return PART.join(part.replace(PART, "\n").strip() for part in parts)


def row_texts(table: Table, names: Sequence[str]) -> list[str]:
    """Each row's text, or its several texts joined. It is empty if they all are."""
    if len(names) == 1:
        return table.columns[names[0]]
    texts = map(joined, zip(*(table.columns[name] for name in names)))
    return [text if text.strip() else "" for text in texts]


def is_true(cell: str) -> bool:
    return label_key(cell) in TRUTH.values()


def find_marker(table: Table, roles: Collection[str | None]) -> str | None:
    """The column that marks model-written rows. One that only shares its name holds other values
    than true and false, or has another of the `roles`."""
    words = {"", *TRUTH, *TRUTH.values()}
    names = [name for name in table.columns if _MARKER.fullmatch(name) and name not in roles]
    marks = [n for n in names if words.issuperset(map(label_key, set(table.columns[n])))]
    return max(marks, key=len, default=None)


def free_marker(table: Table) -> str:
    taken = {name.casefold() for name in [*table.columns, *table.parents.values()]}
    marker = MARKER
    while marker in taken:
        marker += "_by_mctg"
    return marker


def written_rows(table: Table, roles: Collection[str | None]) -> list[bool]:
    """Whether each row is marked as model-written. It is empty if the table has no marker."""
    marks = table.columns[marker] if (marker := find_marker(table, roles)) else []
    true = set(filter(is_true, set(marks)))
    return [mark in true for mark in marks]


def unsaved_formulas(table: Table, names: Iterable[str]) -> str | None:
    """What to say if any of these columns has formulas whose values the workbook lacks."""
    for name in names:
        cells = (cell for cell in table.columns[name] if isinstance(cell, MissingCell))
        if any(isinstance(cell.value, Formula) for cell in cells):
            return (
                f"The column {name!r} of {table.source} holds formulas with no stored values. "
                "Open the file in a spreadsheet and save it, which stores them."
            )
    return None


def find_text_column(table: Table, text: str | None = None) -> str:
    text = _guess_text(table) if text is None else match_name("column", text, table.columns)
    if _holds_lists(table.columns[text]):
        raise MctgError(
            f"The column {text!r} of {table.source} holds lists or binary data, not text. Join "
            "each row's tokens or messages into one string, or name another column with --text."
        )
    return text


def choose_columns(
    table: Table, texts: Sequence[str], aspects: Sequence[str], group: str | None
) -> Columns:
    """Take the user's word for each role, and guess the rest."""
    text, *more = [find_text_column(table, name) for name in texts] or [find_text_column(table)]
    group = group and match_name("column", group, table.columns)
    chosen = [match_name("column", name, table.columns) for name in aspects]
    passed_over: list[str] = []
    if not chosen:
        others = [name for name in table.columns if name not in (text, *more, group)]
        chosen, passed_over = _guess_aspects(table, others)
    if formulas := unsaved_formulas(table, [text, *more, *chosen] if chosen else table.columns):
        raise MctgError(formulas)
    if not chosen:
        raise MctgError(
            f"No column of {table.source} looks like an aspect (2 to {MAX_ATTRIBUTES} "
            f"labels that repeat). Pass --aspect with some of: {', '.join(table.columns)}."
        )
    for name, count in Counter([text, *more, group, *chosen]).items():
        if count > 1:
            raise MctgError(f"The column {name!r} is named twice among --text, --aspect, --group.")
    for name in chosen:
        if _distinct(table.columns[name], MAX_ATTRIBUTES) > MAX_ATTRIBUTES:
            raise MctgError(
                f"The column {name!r} has over {MAX_ATTRIBUTES} different values, so it is free "
                "text or an id, and no aspect. Leave it out of --aspect."
            )
        if name == "text":
            raise MctgError("An aspect cannot be called 'text': outputs need that key. Rename it.")
    for number, value in enumerate(row_texts(table, [text, *more]), 1):
        if len(value) > MAX_TEXT_CHARACTERS:
            raise MctgError(
                f"Text {number} of {table.source} has {len(value):,} characters; the limit is "
                f"{MAX_TEXT_CHARACTERS:,}. Shorten it, or look there for an unclosed quote."
            )
    roles = text, tuple(chosen), group
    return Columns(tuple(table.columns), *roles, tuple(passed_over), tuple(more))


def _guess_text(table: Table) -> str:
    columns = table.columns
    lists = [name for name, values in columns.items() if _holds_lists(values)]
    prose = [name for name, values in columns.items() if name not in lists and _is_prose(values)]
    prose = [name for name in prose if not _has_labels(columns[name], MAX_ATTRIBUTES)] or prose
    prose = [name for name in prose if name not in table.parents] or prose
    named = [name for wanted in TEXT_NAMES for name in columns if name.casefold() == wanted]
    # A name outweighs another column's sentences, unless it heads ids or one-word labels.
    credible = [
        name
        for name in named
        if _mostly(columns[name], lambda v: not re.fullmatch(r"\S*\d\S*", v))
        and (_mostly(columns[name], lambda v: " " in v) or not _has_labels(columns[name]))
    ]
    if found := [name for name in named if name in prose] or credible:
        return found[0]
    if len(candidates := prose or named[:1] or lists) == 1:
        return candidates[0]
    raise MctgError(
        f"Cannot tell which column of {table.source} holds the text. Pass --text with one of: "
        f"{', '.join(prose or columns)}."
    )


def _guess_aspects(table: Table, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The aspects, and the other columns that could be."""
    columns = table.columns
    # Columns of numbers that come first and have no name are a frame's index.
    unnamed = itertools.takewhile(lambda name: name.startswith("(column "), columns)
    index = [name for name in unnamed if _mostly(columns[name], str.isdecimal)]
    possible = [
        name
        for name in names
        if name not in index
        and not _BOOKKEEPING.fullmatch(name.casefold())
        and not all(_BOOKKEEPING_VALUE.fullmatch(v.casefold()) for v in _sample(columns[name]))
    ]
    few = [name for name in possible if _has_labels(columns[name])]
    many = [n for n in possible if n not in few and _has_labels(columns[n], MAX_ATTRIBUTES)]
    classes = [name for name in many if _holds_classes(name, columns[name])] or (
        [] if few else many
    )
    size = math.prod(_distinct(columns[name], MAX_ATTRIBUTES) for name in few + classes)
    found = [n for n in possible if n in few or (n in classes and size <= MAX_COMBINATIONS)]
    # An object that also holds ids or free text is a record of where the row came from.
    parents = table.parents
    metadata = {
        parent
        for name, parent in parents.items()
        if name in names and _distinct(columns[name], 1) > 1 and name not in found
    }
    found = [name for name in found if parents.get(name) not in metadata] or found or classes
    return found, [n for n in possible if n not in found + few and _repeats(columns[n])]


def _holds_classes(name: str, values: Sequence[str]) -> bool:
    """Of a column with many values that repeat. So do those of a price, an age or an author."""
    if _LABEL_NAME.search(name.casefold()):
        return True
    is_figure = re.compile(r"\W*\d[\d.,:]*\W*").fullmatch
    return not (_PERSON.search(name.casefold()) or _mostly(values, is_figure))


def _repeats(values: Sequence[str]) -> bool:
    counts = Counter(value for value in values if value.strip())
    return len(counts) > 1 and counts.total() >= 2 * len(counts)


def _sample(values: Sequence[str]) -> list[str]:
    return [v.strip() for v in values[:: max(1, len(values) // 1000)] if v.strip()]


def _mostly(values: Sequence[str], test: Callable[[str], object]) -> bool:
    sample = _sample(values)
    return 2 * sum(bool(test(value)) for value in sample) > len(sample)


def _distinct(values: Iterable[str], limit: int) -> int:
    """The number of different labels, counted no further than one past `limit`."""
    written: set[str] = set()
    keys = {""}
    for value in values:
        if value not in written and len(keys) <= limit + 1:
            written.add(value)
            keys.add(attribute_key(value))
    return len(keys) - 1


def _holds_lists(values: Sequence[str]) -> bool:
    return any(isinstance(value, NotText) for value in values) or _mostly(values, is_list)


def _is_prose(values: Sequence[str]) -> bool:
    def wordy(v: str) -> bool:
        # Scripts that put no spaces between words still fill a sentence with letters beyond Latin.
        spaced = len(v.split()) >= 3 and any(map(str.isalpha, v))
        return spaced or sum(c > "\u0dff" for c in v) >= 5

    sample = _sample(values)
    varied = len(set(sample)) > min(_FEW_LABELS, len(sample) / 2)
    return varied and _mostly(values, wordy)


def _has_labels(values: Sequence[str], most: int = _FEW_LABELS) -> bool:
    """The more labels there are, the more often they must repeat."""
    filled = sum(1 for value in values if value.strip())
    few = min(_FEW_LABELS, max(2, filled * 2 // 3))
    most = max(few, min(most, filled // _ROWS_A_LABEL))
    return 2 * filled > len(values) and 2 <= _distinct(values, most) <= most
