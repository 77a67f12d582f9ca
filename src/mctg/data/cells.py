"""A value of any format becomes a cell: a string, which is empty if the value is missing."""

import re
from functools import lru_cache
from typing import Any

TEXT_NAMES = ("text", "review")

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_SPREADSHEET_ERROR = re.compile(
    r"\s*#(N/A|NAME\?|DIV/0!|GETTING_DATA|(REF|VALUE|NUM|NULL|SPILL|CALC|FIELD|ERROR)!)\s*"
)
_PRINTED_LIST = re.compile(r"""\s*\[(\s*['"{\[].*['"}\]]\s*|[-\d.,\s]*)\]\s*""", re.DOTALL)
_LONGEST_SHARED = 40


class Typed(str):
    """The text of a cell that held a number or a truth value, which it remembers."""

    __slots__ = ("value",)
    value: bool | float


class NotText(str):
    """The printed form of a list, or of bytes that are not UTF-8."""

    __slots__ = ()


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return _shared(value) if len(value) <= _LONGEST_SHARED else _text(value)
    if value is None or isinstance(value, int | float):
        return _shared(value)
    if isinstance(value, bytes | bytearray):
        try:
            return cell_text(value.decode())
        except UnicodeDecodeError:
            return NotText(value)
    if getattr(value, "ndim", 0):
        value = value.tolist()
    if getattr(getattr(value, "dtype", None), "kind", None) in ("b", "i", "u"):
        return _shared(value.item())
    if isinstance(value, list | tuple | set | frozenset | dict):
        return NotText(value)
    # NaN of any width and NaT differ from themselves, and pandas.NA will not say.
    return cell_text(str(value)) if str(value == value) == "True" else ""


def is_list(cell: str) -> bool:
    """Whether a cell holds a list as Python or JSON prints it."""
    return bool(_PRINTED_LIST.fullmatch(cell))


@lru_cache(maxsize=4096, typed=True)
def _shared(value: str | float | None) -> str:
    """Labels repeat, so their cells share one object, which more than halves a table's size."""
    if isinstance(value, str):
        return _text(value)
    if value is None or value != value:
        return ""
    whole = isinstance(value, float) and value.is_integer()
    typed = Typed(int(value) if whole else str(value).lower())
    typed.value = value
    return typed


def _text(value: str) -> str:
    if _SPREADSHEET_ERROR.fullmatch(value):
        return ""
    # JSON can spell half of a surrogate pair, which no tokenizer or UTF-8 file accepts.
    text = str(value)
    return text if text.isascii() else _LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)
