"""JSON and JSON lines: the records of a file, in any layout that pandas writes."""

import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mctg.core.errors import MctgError
from mctg.data.cells import TEXT_NAMES
from mctg.data.formats.source import Lines, Source

_NOT_SPACE = re.compile(r"\S")
_LONGEST_LABEL = 40


def parse_lines(lines: Lines) -> Iterator[Any]:
    # Where files were joined, each may have begun with a byte-order mark.
    stripped = (line.lstrip("\ufeff").rstrip() for line in lines)
    return (_parse(lines.source, line, n) for n, line in enumerate(stripped) if line)


def read_json(source: Source, raw: bytes) -> Iterator[Any]:
    """Objects, or else lists of cells with the header among them."""
    lines = source.decode(raw)
    opening = next(filter(str.strip, lines.pieces()), "").lstrip()
    if not opening or _has_value_a_line(lines):
        return parse_lines(lines)
    if opening.startswith("["):
        return _items(lines)
    content = _parse(lines.source, "".join(lines.pieces()), hook=_share_labels)
    if not isinstance(content, dict):
        return iter([content])
    lists = [value for value in content.values() if isinstance(value, list)]
    if len(lists) == len(content) and content.keys() - {"index"} == {"columns", "data"}:
        source.has_header = True  # pandas' split
        return itertools.chain([content["columns"]], content["data"])
    records = [value for value in lists if value and isinstance(value[0], dict)]
    if len(records) < len(lists) == len(content) and (
        not records or len(set(map(len, lists))) == 1
    ):
        return column_records(lines.source, content)
    if len(records) > 1:
        raise MctgError(f"{lines.source} holds several lists of records. Save one on its own.")
    if records:  # {"data": [{...}, ...]}
        return iter(records[0])
    if not all(isinstance(value, dict) for value in content.values()):
        return iter([content])
    inner = dict.fromkeys(key for value in content.values() for key in value)
    if _like_column_names(inner) > _like_column_names(content):  # pandas' index
        return iter(content.values())
    return ({name: column.get(row) for name, column in content.items()} for row in inner)


def column_records(source: str, columns: Mapping[Any, Iterable[Any]]) -> Iterator[dict[Any, Any]]:
    try:
        yield from (dict(zip(columns, row)) for row in zip(*columns.values(), strict=True))
    except (ValueError, TypeError) as error:
        raise MctgError(
            f"The columns of {source} differ in length. Give each a value for each row."
        ) from error


def _has_value_a_line(lines: Lines) -> bool:
    """Whether the first line closes an object or a list, and the second opens one."""
    last, ended = "", False
    for piece in lines.pieces():
        if ended and piece.strip():
            return last in "}]" and piece.lstrip()[0] in "{[\ufeff"
        last = piece.rstrip()[-1:] or last
        ended = bool(last) and piece.endswith("\n")
    return False


def _items(lines: Lines) -> Iterator[Any]:
    """The items of a list, one by one, since all at once take several times the file's size."""
    pieces, decoder = lines.pieces(), json.JSONDecoder()
    text, at, wanted = next(filter(str.strip, pieces)).lstrip(), 1, 1
    while True:
        try:
            item, end = decoder.raw_decode(text, _skip_spaces(text, at))
            end = _skip_spaces(text, end)
            mark = text[end : end + 1]
        except (ValueError, RecursionError):
            mark = ""
        if mark in (",", "]"):
            yield item
            at, wanted = end + 1, 1
            if mark == "]":
                break
        elif more := "".join(itertools.islice(pieces, wanted)):
            text, at, wanted = text[at:] + more, 0, 2 * wanted
        else:
            break
    if mark != "]" or (text[at:] + "".join(pieces)).strip():
        _parse(lines.source, "".join(lines))  # The list is empty, or this names the faulty line.


def _skip_spaces(text: str, at: int) -> int:
    return found.start() if (found := _NOT_SPACE.search(text, at)) else len(text)


def _like_column_names(keys: Mapping[str, Any]) -> tuple[bool, bool, int]:
    """Rows tend to be numbered, and to outnumber the columns."""
    named = any(key.casefold() in TEXT_NAMES for key in keys)
    return not all(map(str.isdecimal, keys)), named, -len(keys)


def _share_labels(record: dict[str, Any]) -> dict[str, Any]:
    for key, value in record.items():
        if isinstance(value, str) and len(value) <= _LONGEST_LABEL:
            record[key] = sys.intern(value)
    return record


def _parse(source: str, text: str, lines_above: int = 0, hook: Any = None) -> Any:
    try:
        return json.loads(text, object_hook=hook)
    except (ValueError, RecursionError) as error:
        number = lines_above + getattr(error, "lineno", 1)
        raise MctgError(
            f"Line {number} of {source} is truncated or is not JSON: "
            f"{getattr(error, 'msg', error)}. Mend or remove it."
        ) from error
