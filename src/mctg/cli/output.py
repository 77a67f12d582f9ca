"""Printing. Users' text is never read as markup, and cannot send codes to the terminal."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import rich.table
from rich import box
from rich.console import Console, JustifyMethod
from rich.text import Text

from mctg.reporting.table import ReportTable

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNLIMITED = 10_000


def plain(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def say(text: str = "") -> None:
    print(plain(text))


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(content))


def cell_name(attributes: Mapping[str, str]) -> str:
    return "/".join(attributes.values())


def print_table(table: ReportTable) -> None:
    """No figure is cut or wrapped, which would make it a wrong one. Columns that do not fit the
    terminal follow below, beside their labels again."""
    console = Console()
    parts = _parts(table, console.width) if console.is_terminal else [range(len(table.header))]
    console.print(Text(f"\n{plain(table.title)}", "bold"))
    for i, columns in enumerate(parts):
        if i > 0:
            console.print()
        Console(width=_UNLIMITED).print(_drawn(table, columns))
    if table.caption:
        console.print(Text(plain(table.caption), "dim"))


def _parts(table: ReportTable, width: int) -> list[Sequence[int]]:
    """The columns of each part: the labels, and as many figures as fit, but one at least."""
    measure, labels = Console(width=_UNLIMITED).measure, range(table.labels)
    parts: list[Sequence[int]] = [labels]
    for column in range(table.labels, len(table.header)):
        if parts[-1] != labels and measure(_drawn(table, [*parts[-1], column])).maximum > width:
            parts.append(labels)
        parts[-1] = [*parts[-1], column]
    return parts


def _drawn(table: ReportTable, columns: Sequence[int]) -> rich.table.Table:
    drawn = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for k in columns:
        justify: JustifyMethod = "left" if k < table.labels else "right"
        drawn.add_column(Text(plain(table.header[k])), justify=justify)
    for row in table.rows:
        drawn.add_row(*(Text(plain(row[k])) for k in columns))
    return drawn
