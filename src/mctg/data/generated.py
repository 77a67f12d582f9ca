"""Read texts that some tool generated, with the attributes that each was asked to have."""

import os
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.core.progress import log
from mctg.data.columns import find_text_column, label_key
from mctg.data.files import FileOptions, parse_table, read_bytes, read_frame


def read_generated(
    source: Any, grid: Grid | None, text: str | None = None
) -> tuple[list[str], list[dict[str, str]]]:
    """Every text exactly as written, and its attributes for those aspects of `grid` it names."""
    if isinstance(source, str | os.PathLike):
        table = parse_table(str(source), read_bytes(Path(source)), FileOptions())
    else:
        table = read_frame(source)
    named = [name for name in table.columns if name.casefold() == "text"]
    text = find_text_column(table, text or next(iter(named), None))
    texts = table.columns[text]
    attributes: list[dict[str, str]] = [{} for _ in texts]
    if grid is None:
        return texts, attributes

    headers = {name.casefold(): name for name in table.columns if name != text}
    columns = {a: headers.pop(a.casefold()) for a in grid.aspects if a.casefold() in headers}
    if not columns:
        raise MctgError(
            f"{table.source} has no key for any of the aspects {', '.join(grid.aspects)}. Add "
            "them, or use a judge that was trained for its aspects."
        )
    if absent := [aspect for aspect in grid.aspects if aspect not in columns]:
        log.warning(f"{table.source} has no key for {', '.join(absent)}.")
    if headers:
        log.warning(f"Ignored these keys of {table.source}: {', '.join(headers.values())}.")
    for aspect, header in columns.items():
        if not any(table.columns[header]):  # The aspect was left open in every text.
            continue
        known = {label_key(name): name for name in grid.aspects[aspect]}
        for row, label in enumerate(table.columns[header]):
            if label_key(label) not in known:
                raise MctgError(
                    f"Text {row + 1} of {table.source} has {aspect}={label!r}, which is not one "
                    f"of: {', '.join(grid.aspects[aspect])}. Correct the label."
                )
            attributes[row][aspect] = known[label_key(label)]
    return texts, attributes
