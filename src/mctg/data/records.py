"""The records of a JSON or JSON lines file, in any layout that pandas writes."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mctg.core.errors import MctgError
from mctg.data.cells import TEXT_NAMES
from mctg.data.decoding import Lines


class Names(list[Any]):
    """A row that is known to be the header."""


def json_lines(lines: Lines) -> Iterator[Any]:
    return (_parse(lines.source, line, n) for n, line in enumerate(lines) if line.strip())


def json_records(lines: Lines) -> Iterator[Any]:
    """Objects, or else lists of cells with the header among them."""
    first = list(itertools.islice(filter(str.strip, lines), 2))
    if len(first) > 1 and first[0].rstrip().endswith(("}", "]")) and first[1].lstrip()[0] in "{[":
        return json_lines(lines)
    if not first:
        return iter(())
    del first
    content = _parse(lines.source, "".join(lines))
    if not isinstance(content, dict):
        return iter(content if isinstance(content, list) else [content])
    lists = [value for value in content.values() if isinstance(value, list)]
    if len(lists) == len(content) and content.keys() - {"index"} == {"columns", "data"}:
        return itertools.chain([Names(content["columns"])], content["data"])  # pandas' split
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


def _like_column_names(keys: Mapping[str, Any]) -> tuple[bool, bool, int]:
    """Rows tend to be numbered, and to outnumber the columns."""
    named = any(key.casefold() in TEXT_NAMES for key in keys)
    return not all(map(str.isdecimal, keys)), named, -len(keys)


def _parse(source: str, text: str, lines_above: int = 0) -> Any:
    try:
        return json.loads(text.rstrip())
    except (ValueError, RecursionError) as error:
        number = lines_above + getattr(error, "lineno", 1)
        raise MctgError(
            f"Line {number} of {source} is truncated or is not JSON: "
            f"{getattr(error, 'msg', error)}. Mend or remove it."
        ) from error
