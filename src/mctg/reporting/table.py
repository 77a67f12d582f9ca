"""A table of text, and the way that figures are written in one."""

from collections.abc import Sequence
from dataclasses import dataclass

MISSING = "\N{EN DASH}"
PLUS_MINUS = "\N{PLUS-MINUS SIGN}"


@dataclass(frozen=True)
class Table:
    """The first `labels` columns name a row; the rest are figures."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    caption: str = ""


def number(value: float | None, digits: int = 1) -> str:
    return MISSING if value is None else f"{round(value, digits) + 0.0:.{digits}f}"


def percent(value: float | None, ends: Sequence[float] | None = None) -> str:
    """A fraction in percent, with the farther of its interval's `ends` as a margin."""
    if value is None:
        return MISSING
    margin = f" {PLUS_MINUS}{100 * max(abs(end - value) for end in ends):.1f}" if ends else ""
    return number(100 * value) + margin
