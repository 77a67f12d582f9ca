"""Read texts that some tool generated, with the attributes that each was asked to have."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Grid, match_name
from mctg.core.progress import log
from mctg.data.columns import find_text_column, written_rows
from mctg.data.formats.source import FileOptions
from mctg.data.labels import attribute_key, spellings
from mctg.data.reader import read_table


def read_generated(
    source: Any,
    grid: Grid | None,
    options: FileOptions,
    text: str | None = None,
    aspects: Sequence[str] = (),
    real: bool = False,
) -> tuple[list[str], list[dict[str, str]]]:
    """Every text exactly as written, and its attributes for those aspects of `grid` it names.

    If `aspects` are given, the others are left out. With `real`, there is no grid, and texts that
    are marked as model-written are left out.
    """
    table = read_table(source, options)
    named = [name for name in table.columns if name.casefold() == "text"]
    text = find_text_column(table, text or next(iter(named), None))
    texts = table.columns[text]
    if real and (marks := written_rows(table, [text])):
        texts = [one for one, written in zip(texts, marks) if not written]
    for note in table.notes:
        log.warning(note)
    attributes: list[dict[str, str]] = [{} for _ in texts]
    if grid is None:
        return texts, attributes

    headers = {name.casefold(): name for name in table.columns if name != text}
    wanted = [match_name("aspect", name, grid.aspects) for name in aspects] or grid.aspects
    columns = {
        a: headers.pop(a.casefold())
        for a in grid.aspects
        if a in wanted and a.casefold() in headers
    }
    if not columns:
        raise MctgError(
            f"{table.source} has no key for any of the aspects {', '.join(wanted)}. Add "
            "them, or use a judge that was trained for its aspects."
        )
    if absent := [aspect for aspect in wanted if aspect not in columns]:
        log.warning(f"{table.source} has no key for {', '.join(absent)}.")
    if headers:
        log.warning(f"Ignored these keys of {table.source}: {', '.join(headers.values())}.")
    for aspect, header in columns.items():
        if not any(table.columns[header]):  # The aspect was left open in every text.
            continue
        spelt = spellings([*grid.aspects[aspect], *table.columns[header]])
        same = {spelt[name]: name for name in grid.aspects[aspect]}
        known = {attribute_key(label): same[name] for label, name in spelt.items() if name in same}
        known |= {attribute_key(name): name for name in grid.aspects[aspect]}
        for row, label in enumerate(table.columns[header]):
            if attribute_key(label) not in known:
                raise MctgError(
                    f"Text {row + 1} of {table.source} has {aspect}={label!r}, which is not one "
                    f"of: {', '.join(grid.aspects[aspect])}. Correct the label."
                )
            attributes[row][aspect] = known[attribute_key(label)]
    return texts, attributes


def same_texts(first: Iterable[str], second: Iterable[str]) -> bool:
    """Whether two sets of texts are one, but for their order and a change to one in ten."""
    one, other = Counter(first), Counter(second)
    return 10 * (one & other).total() >= 9 * max(one.total(), other.total())


def read_beside(
    source: Any,
    grid: Grid | None,
    options: FileOptions,
    text: str | None = None,
    real: bool = False,
) -> tuple[list[str], list[dict[str, str]]]:
    """Read a command's second file. The flags describe its first, and could garble this one, so
    they apply only if it cannot be read without them."""
    try:
        return read_generated(source, grid, FileOptions(), real=real)
    except MctgError:
        if options == FileOptions() and text is None:
            raise
    return read_generated(source, grid, options, text, real=real)
