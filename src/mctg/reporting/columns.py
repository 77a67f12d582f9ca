"""Make a table from rows of measures: a column for each that has a figure, and the best marked."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mctg.reporting.table import Table, number, percent

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Column:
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
        if self.share:
            return percent(row.get(self.key), ends, self.digits)
        return number(row.get(self.key), self.digits, ends)


def tabulate(
    title: str,
    labels: Sequence[str],
    columns: Iterable[Column],
    rows: Sequence[tuple[Sequence[str], Row]],
    caption: str = "",
    references: Collection[int] = (),
) -> Table:
    """From each row's labels and measures. `references` are the places of the reference rows,
    which compete for the best figure only where there are no two methods to compare."""
    shown = [c for c in columns if any(row.get(c.key) is not None for _, row in rows)]
    cells = [[*names, *(column.cell(row) for column in shown)] for names, row in rows]
    methods = [i for i in range(len(rows)) if i not in references]
    rivals = methods if len(methods) > 1 else range(len(rows))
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
    return Table(
        title,
        [*labels, *(column.name for column in shown)],
        cells,
        len(labels),
        caption,
        frozenset(best),
        frozenset(references),
        groups if any(groups) else (),
    )
