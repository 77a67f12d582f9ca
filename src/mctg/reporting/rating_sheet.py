"""The sheet that people fill in, and the answers in one that came back."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.data.export import write_table
from mctg.data.table import Table
from mctg.reporting.rating_store import Answer, Item
from mctg.reporting.sheet import FilledSheet, writable
from mctg.scoring.questions import questions


def write_sheet(path: Path, items: Mapping[str, Item], grid: Grid) -> None:
    blanks = dict.fromkeys(question.header for question in questions(grid))
    rows = [{"id": name, "text": _shown(item), **blanks} for name, item in items.items()]
    write_table(path, list(rows[0]), rows)


def _shown(item: Item) -> str:
    """Stray spaces and line breaks would tell a model's texts from a table's."""
    return writable(" ".join(item.text.split()) or "(no text)")


def read_sheet(
    table: Table, rater: str, key: Mapping[str, Item], grids: Mapping[str, Grid]
) -> list[Answer]:
    """Every filled cell."""
    sheet = FilledSheet(table, "id", "rate")
    items = _items(table.source, sheet.ids, key)
    sheet.check_order(sheet.column("text") or (), {k: [_shown(item)] for k, item in key.items()})
    datasets = list(dict.fromkeys(item.dataset for item in items))
    if len(datasets) > 1 or datasets[0] not in grids:
        raise MctgError(
            f"{table.source} has texts of {', '.join(datasets)}, but a sheet must be of one data "
            f"set that is still in the run ({', '.join(grids)}). Read the sheets as exported."
        )

    answers = [
        Answer(rater, name, question.aspect, answer)
        for question in questions(grids[datasets[0]])
        for name, answer in sheet.answers(question).items()
    ]
    sheet.name_unread_columns()
    if not answers:
        raise MctgError(f"{table.source} has no answers. Check that the filled sheet was saved.")
    return answers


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
