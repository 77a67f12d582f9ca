"""A table of text, and the way that figures are written in one."""

from collections.abc import Sequence
from dataclasses import dataclass

MISSING = "\N{EN DASH}"
INTERVAL = r"\[-?\d+\.\d+, -?\d+\.\d+\]"
"""The pattern of an interval, as `number` writes it."""


@dataclass(frozen=True)
class Table:
    """The first `labels` columns name a row; the rest are figures."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    caption: str = ""
    best: frozenset[tuple[int, int]] = frozenset()
    """The (row, column) of each figure to set in bold."""
    references: frozenset[int] = frozenset()
    """The rows to set in italics, as they are not methods."""
    groups: Sequence[str] = ()
    """The heading above each column's own. A table that has them is for LaTeX, as its header is."""

    @property
    def key(self) -> str:
        """What bold and italics mean, for the formats that have them."""
        rivals = "row" if len(self.rows) - len(self.references) < 2 else "method"
        bold = f"The best {rivals} in each column is in bold." if self.best else ""
        return f"{bold} {'Reference rows are in italics.' if self.references else ''}".strip()


def number(value: float | None, digits: int = 1, ends: Sequence[float] | None = None) -> str:
    """A figure, with both `ends` of its interval, which is lopsided near the edge of a range."""
    if value is None:
        return MISSING
    text = f"{round(value, digits) + 0.0:.{digits}f}"
    return f"{text} [{', '.join(number(end, digits) for end in ends)}]" if ends else text


def percent(value: float | None, ends: Sequence[float] | None = None, digits: int = 1) -> str:
    """A fraction in percent."""
    return number(value and 100 * value, digits, ends and [100 * end for end in ends])
