"""Printing. Users' text is never read as markup, and cannot send codes to the terminal."""

import json
import re
from collections.abc import Mapping
from typing import Any

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from mctg.reporting.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def say(text: str = "") -> None:
    print(plain(text))


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(content))


def cell_name(attributes: Mapping[str, str]) -> str:
    return "/".join(attributes.values())


def print_table(table: Table) -> None:
    """At its full width, even in a narrow terminal: a cut figure would be a wrong one."""
    drawn = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for i, name in enumerate(table.header):
        drawn.add_column(Text(plain(name)), justify="left" if i < table.labels else "right")
    for row in table.rows:
        drawn.add_row(*(Text(plain(cell)) for cell in row))
    Console().print(Text(f"\n{plain(table.title)}", "bold"))
    Console(width=10_000).print(drawn)
    if table.caption:
        Console().print(Text(plain(table.caption), "dim"))
