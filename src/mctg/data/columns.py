"""Tell which column is the text and which are aspects, and tidy their labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.data.table import Table, Typed

MAX_ATTRIBUTES = 200
MAX_GUESSED_ATTRIBUTES = 20
MAX_TEXT_CHARACTERS = 100_000

_TEXT_NAMES = ("text", "review")
_BOOKKEEPING = re.compile(r"(.*[ _])?id|idx|index|unnamed: \d+|__index_level_\d+__|generated")


@dataclass(frozen=True)
class Columns:
    """The role of each of a table's columns; `header` lists them all in the table's order."""

    header: tuple[str, ...]
    text: str
    aspects: tuple[str, ...]
    group: str | None = None

    @property
    def ignored(self) -> list[str]:
        return [name for name in self.header if name not in (self.text, self.group, *self.aspects)]


def label_key(label: str) -> str:
    """The form in which two labels count as the same: `Yes ` is `yes`, and `1.0` is `1`."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if re.fullmatch(r"-?\d(\.\d+)?e\+\d\d", key) and float(key).is_integer():
        return str(int(float(key)))
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", key)


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each non-empty label as written, the commonest way that it is written."""
    counts = Counter(labels)
    tidy: Counter[str] = Counter()
    for label, count in counts.items():
        whole_number = re.fullmatch(r"-?\d+", label_key(label))
        tidy[label_key(label) if whole_number else " ".join(label.split())] += count
    best = {label_key(name): name for name in sorted(tidy, key=lambda name: (tidy[name], name))}
    return {label: best[label_key(label)] for label in counts if label_key(label)}


def written_forms(labels: Iterable[str], attributes: Iterable[str]) -> dict[str, object]:
    """For each attribute, the commonest cell that stands for it, with its own type."""
    cells = {label_key(cell): cell for cell, _ in reversed(Counter(labels).most_common())}
    found = {attribute: cells[label_key(attribute)] for attribute in attributes}
    return {a: cell.value if isinstance(cell, Typed) else cell.strip() for a, cell in found.items()}


def find_text_column(table: Table, text: str | None = None) -> str:
    if text is not None:
        return match_name("column", text, table.columns)
    prose = [name for name, values in table.columns.items() if _is_prose(values)]
    for wanted in _TEXT_NAMES:
        for name in prose or table.columns:
            if name.casefold() == wanted:
                return name
    if len(prose) == 1:
        return prose[0]
    raise MctgError(
        f"Cannot tell which column of {table.source} holds the text. Pass --text with one of: "
        f"{', '.join(prose or table.columns)}."
    )


def choose_columns(
    table: Table, text: str | None, aspects: Sequence[str], group: str | None
) -> Columns:
    """Take the user's word for each role, and guess the rest."""
    text = find_text_column(table, text)
    group = group and match_name("column", group, table.columns)
    chosen = [match_name("column", name, table.columns) for name in aspects] or [
        name
        for name, values in table.columns.items()
        if name not in (text, group) and _looks_like_aspect(name, values)
    ]
    if not chosen:
        raise MctgError(
            f"No column of {table.source} looks like an aspect (2 to {MAX_GUESSED_ATTRIBUTES} "
            f"labels that repeat). Pass --aspect with some of: {', '.join(table.columns)}."
        )
    for name, count in Counter([text, group, *chosen]).items():
        if count > 1:
            raise MctgError(f"The column {name!r} is named twice among --text, --aspect, --group.")
    for name in chosen:
        count = _distinct(table.columns[name])
        if count > MAX_ATTRIBUTES:
            raise MctgError(
                f"The column {name!r} has {count:,} different values, so it is free text or an "
                f"id; an aspect has at most {MAX_ATTRIBUTES}. Leave it out of --aspect."
            )
        if name == "text":
            raise MctgError("An aspect cannot be called 'text': outputs need that key. Rename it.")
    for number, value in enumerate(table.columns[text], 1):
        if len(value) > MAX_TEXT_CHARACTERS:
            raise MctgError(
                f"Text {number} of {table.source} has {len(value):,} characters; the limit is "
                f"{MAX_TEXT_CHARACTERS:,}. Shorten it, or look there for an unclosed quote."
            )
    return Columns(tuple(table.columns), text, tuple(chosen), group)


def _distinct(values: Iterable[str]) -> int:
    return len({label_key(value) for value in set(values)} - {""})


def _is_prose(values: Sequence[str]) -> bool:
    sample = [v.strip() for v in values[:: max(1, len(values) // 1000)] if v.strip()]
    # Scripts that put no spaces between words still fill a sentence with letters beyond Latin.
    wordy = sum(
        (len(v.split()) >= 3 and any(map(str.isalpha, v))) or sum(c > "\u0dff" for c in v) >= 5
        for v in sample
    )
    varied = len(set(sample)) > min(MAX_GUESSED_ATTRIBUTES, len(sample) / 2)
    return varied and 2 * wordy > len(sample)


def _looks_like_aspect(name: str, values: Sequence[str]) -> bool:
    filled = [value for value in values if value.strip()]
    return (
        not _BOOKKEEPING.fullmatch(name.casefold())
        and 2 * len(filled) > len(values)
        and 2 <= _distinct(filled) <= min(MAX_GUESSED_ATTRIBUTES, max(2, len(filled) * 2 // 3))
    )
