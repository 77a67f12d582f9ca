"""A value of any format becomes a cell, a plain JSON value, or the text of a CSV."""

import base64
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

TEXT_NAMES = ("text", "review")

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
# The markers of databases and frames, then spreadsheets' errors in their commonest languages.
_MARKER = re.compile(
    r"\\N|NaN|NaT|<NA>|[(<\[](NULL|null)[)>\]]|Err:\d{3}"
    r"|#([A-ZА-Я]/[A-ZА-Я]|NV|NB|YOK|BRAK|HIÁNYZIK|NENÍ_K_DISPOZICI|GETTING_DATA|¡?\w+/0!)"  # noqa: RUF001
    r"|#¿?(NAME|NOME?|NOMBRE|NAAM|NAZWA|NAMN|ИМЯ)\?"
    r"|#¡?(REF|RIF|BEZUG|VERW|ADR|ССЫЛКА|VALUE|VALOR|VALORE|VALEUR|WERT|WAARDE|ARG|ЗНАЧ|NUM|NÚM"
    r"|ZAHL|NOMBRE|GETAL|LICZBA|ЧИСЛО|NULL|NUL|NULO|SAKNAS|PUUTTUU|SPILL|CALC|FIELD|ERROR)!"
)
_PRINTED_LIST = re.compile(r"""\s*\[(\s*['"{\[].*['"}\]]\s*|[-\d.,\s]*)\]\s*""", re.DOTALL)
_LONGEST_SHARED = 40


class TypedCell(str):
    """The text of a cell that held a number or a truth value, which it remembers."""

    __slots__ = ("value",)
    value: bool | float


class MissingCell(str):
    """An empty cell that held a marker, such as `#N/A`, which it remembers."""

    __slots__ = ("value",)
    value: str

    @classmethod
    def of(cls, marker: str) -> "MissingCell":
        cell = cls()
        cell.value = marker
        return cell


class NotText(str):
    """The printed form of a list, or of bytes that are not UTF-8."""

    __slots__ = ()


class ErrorValue(str):
    """A workbook's error, such as `#N/A`, as against a text that spells one."""

    __slots__ = ()


class Formula(str):
    """A workbook's formula that was saved without its value, and the cell where it stood."""

    __slots__ = ("origin",)
    origin: str


def cell_text(value: Any) -> str:
    """The cell for a value: a string, which is empty if the value is missing."""
    if isinstance(value, ErrorValue | Formula):
        return MissingCell.of(value)
    if isinstance(value, str):
        return _shared(value) if len(value) <= _LONGEST_SHARED else whole_characters(value)
    if value is None or isinstance(value, int | float):
        return _shared(value)
    if isinstance(value, bytes | bytearray):
        try:
            return cell_text(value.decode())
        except UnicodeDecodeError:
            return NotText(value)
    value = native(value)
    if isinstance(value, list | tuple | set | frozenset | dict):
        return NotText(value)
    return cell_text(value if isinstance(value, int | None) else str(value))


def native(value: Any) -> Any:
    """A value of NumPy or pandas as Python's own, and each kind of gap as None."""
    if isinstance(value, str | bytes | int | list | tuple | dict | None):
        return value
    if getattr(value, "ndim", 0):
        return value.tolist()
    # NaN of any width and NaT differ from themselves, and pandas.NA will not say.
    if str(value == value) != "True":
        return None
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return float(str(value)) if kind == "f" else value.item() if kind in ("b", "i", "u") else value


def json_value(value: Any) -> Any:
    """As much of a value as JSON can hold. Times are in ISO 8601, and binary data in Base64."""
    value = native(value)
    if isinstance(value, Mapping):
        return {flat_text(key): json_value(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(json_value, value))
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        value = float(value)
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def flat_text(value: Any) -> str:
    """A value in a format that has only text. Lists and objects are in JSON."""
    value = value if isinstance(value, str | Decimal) else json_value(value)
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return "" if value is None else whole_characters(str(value))


def whole_characters(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer or UTF-8 file accepts."""
    text = str(text)
    return text if text.isascii() else _LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def is_list(cell: str) -> bool:
    """Whether a cell holds a list as Python or JSON prints it."""
    return bool(_PRINTED_LIST.fullmatch(cell))


@lru_cache(maxsize=4096, typed=True)
def _shared(value: str | float | None) -> str:
    """Labels repeat, so their cells share one object, which more than halves a table's size."""
    if isinstance(value, str):
        marker = _MARKER.fullmatch(value.strip())
        return MissingCell.of(marker[0]) if marker else whole_characters(value)
    if value is None or value != value:
        return ""
    whole = isinstance(value, float) and value.is_integer()
    typed = TypedCell(int(value) if whole else str(value).lower())
    typed.value = value
    return typed
