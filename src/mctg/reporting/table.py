"""A table of figures, made from rows of measures with the best of each column marked."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MISSING = "\N{EN DASH}"
INTERVAL = r"\[-?\d+\.\d+, -?\d+\.\d+\]"
"""The pattern of an interval, as `number` writes it."""

Row = Mapping[str, Any]


@dataclass(frozen=True)
class ReportTable:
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


@dataclass(frozen=True)
class ReportColumn:
    name: str
    key: str
    digits: int = 1
    share: bool = True
    """Whether it is a fraction, to be shown in percent."""
    best: Callable[[Iterable[float]], float] | None = None
    """`max` or `min`, if one end is better."""
    interval: bool = True
    group: str = ""

    def cell(self, row: Row) -> str:
        ends = row.get(f"{self.key}_interval") if self.interval else None
        value, mark = row.get(self.key), row.get(f"{self.key}_mark", "")
        figure = (
            percent(value, ends, self.digits) if self.share else number(value, self.digits, ends)
        )
        return f"{figure} {mark}".rstrip()


def tabulate(
    title: str,
    labels: Sequence[str],
    columns: Iterable[ReportColumn],
    rows: Sequence[tuple[Sequence[str], Row]],
    caption: str = "",
    references: Collection[int] = (),
    unranked: Collection[int] = (),
) -> ReportTable:
    """From each row's labels and measures. `references` are the places of the reference rows,
    which compete for the best figure only where there are no two methods to compare. The
    `unranked` rows never do."""
    shown = [c for c in columns if any(row.get(c.key) is not None for _, row in rows)]
    cells = [[*names, *(column.cell(row) for column in shown)] for names, row in rows]
    ranked = [i for i in range(len(rows)) if i not in unranked]
    methods = [i for i in ranked if i not in references]
    rivals = methods if len(methods) > 1 else ranked
    best: set[tuple[int, int]] = set()
    for k, column in enumerate(shown, len(labels)):
        # Figures that read the same are tied, whatever their hidden digits.
        figures = {
            i: float(cells[i][k].split()[0])
            for i in rivals
            if rows[i][1].get(column.key) is not None
        }
        if column.best and len(set(figures.values())) > 1:
            best |= {(i, k) for i, v in figures.items() if v == column.best(figures.values())}
    groups = [*[""] * len(labels), *(column.group for column in shown)]
    return ReportTable(
        title,
        [*labels, *(column.name for column in shown)],
        cells,
        len(labels),
        caption,
        frozenset(best),
        frozenset(references),
        groups if any(groups) else (),
    )
