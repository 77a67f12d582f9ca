"""The sheet that people fill in, and the answers in one that came back."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.core.progress import log
from mctg.data.export import write_table
from mctg.data.labels import label_key
from mctg.data.table import Table
from mctg.reporting.rating_store import Answer, Item
from mctg.scoring.questions import RatingQuestion, questions

# A model can write these, and a file that holds one does not open again as a table.
_UNWRITABLE = re.compile(r"[\x00-\x1f\ufffe\uffff]")


def write_sheet(path: Path, items: Mapping[str, Item], grid: Grid) -> None:
    blanks = dict.fromkeys(question.header for question in questions(grid))
    rows = [{"id": name, "text": _shown(item), **blanks} for name, item in items.items()]
    write_table(path, list(rows[0]), rows)


def _shown(item: Item) -> str:
    """Stray spaces and line breaks would tell a model's texts from a table's."""
    text = " ".join(item.text.split()) or "(no text)"
    return _UNWRITABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def read_sheet(
    table: Table, rater: str, key: Mapping[str, Item], grids: Mapping[str, Grid]
) -> list[Answer]:
    """Every filled cell. Rows and columns may have been reordered, deleted or left blank."""
    columns = {label_key(header): cells for header, cells in table.columns.items()}
    if "id" not in columns:
        raise MctgError(
            f"{table.source} has no id column. Fill in a sheet that `mctg rate` exported, and "
            "keep its header and its ids."
        )
    ids = [label_key(cell) for cell in columns.pop("id")]
    items = _items(table.source, ids, key)
    if texts := columns.pop("text", None):
        _check_texts(table.source, ids, texts, key)
    datasets = list(dict.fromkeys(item.dataset for item in items))
    if len(datasets) > 1 or datasets[0] not in grids:
        raise MctgError(
            f"{table.source} has texts of {', '.join(datasets)}, but a sheet must be of one data "
            f"set that is still in the run ({', '.join(grids)}). Read the sheets as exported."
        )

    answers: dict[tuple[str, str | None], str] = {}
    for question in questions(grids[datasets[0]]):
        if not (header := _find_column(question, list(columns))):
            log.warning(f"{table.source} has no column {question.header!r}.")
            continue
        for row, (name, cell) in enumerate(zip(ids, columns.pop(header)), 1):
            if not cell.strip():
                continue
            if not name:
                raise MctgError(f"Text {row} of {table.source} has answers but no id. Restore it.")
            if (answer := question.understand(cell)) is None:
                raise MctgError(
                    f"In {table.source}, the row with id {name} has {cell!r} under "
                    f"{question.name!r}. Write one of {', '.join(question.choices.values())}, or "
                    "leave the cell blank."
                )
            if answers.setdefault((name, question.aspect), answer) != answer:
                raise MctgError(
                    f"In {table.source}, id {name} has two different answers under "
                    f"{question.name!r}. Keep one, and give each rater a file of their own."
                )
    if ignored := [header for header, cells in columns.items() if any(cells)]:
        log.warning(f"Ignored these columns of {table.source}: {', '.join(ignored)}.")
    if not answers:
        raise MctgError(f"{table.source} has no answers. Check that the filled sheet was saved.")
    return [Answer(rater, name, aspect, answer) for (name, aspect), answer in answers.items()]


def _find_column(question: RatingQuestion, headers: Sequence[str]) -> str | None:
    """The header as it was exported, or else with its list of choices changed or gone."""
    if label_key(question.header) in headers:
        return label_key(question.header)
    name = re.escape(label_key(question.name).rstrip("?"))
    found = [header for header in headers if re.fullmatch(rf"{name}\??( ?\(.*\))?", header)]
    return found[0] if len(found) == 1 else None


def _items(source: str, ids: Sequence[str], key: Mapping[str, Item]) -> list[Item]:
    if not (known := [key[name] for name in ids if name in key]):
        raise MctgError(
            f"No id in {source} was exported from this run, so it is probably another run's "
            "sheet. Name the run folder that it came from."
        )
    if strange := [name for name in ids if name and name not in key]:
        raise MctgError(
            f"{source} has {len(strange)} id(s) that this run never exported, such as "
            f"{strange[0]!r}. Check that it is this run's sheet, and restore or delete those rows."
        )
    return known


def _check_texts(
    source: str, ids: Sequence[str], texts: Sequence[str], key: Mapping[str, Item]
) -> None:
    """Refuse a sheet in which one column was sorted on its own. A retyped text does no harm."""
    exported = {_shown(item) for item in key.values()}
    for name, text in zip(ids, (" ".join(text.split()) for text in texts)):
        if name and text in exported and text != _shown(key[name]):
            raise MctgError(
                f"In {source}, id {name} stands beside another row's text, as happens when one "
                "column is sorted on its own. Undo the sort, or put each id back beside its text."
            )
