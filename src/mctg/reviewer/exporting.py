"""Write the kept rows, alone or below the table's own."""

from collections import Counter
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.data.writing import write_table
from mctg.reviewer.decisions import Decisions
from mctg.reviewer.real import RealTable
from mctg.reviewer.rows import Row, as_text, label

_TRUTH = {"true": True, "1": True, "false": False, "0": False, "": False}


def export(path: Path, decisions: Decisions, table: RealTable | None) -> int:
    """Write the kept rows, merged with `table` if there is one. Return the count of all rows."""
    written, note = decisions.written, decisions.written.note
    rows = [
        row | {note.text: text, note.marker: True}
        for row, (status, text) in zip(written.rows, decisions.states())
        if status == "kept"
    ]
    if not rows:
        raise MctgError(
            f"No row of {written.path.name} is kept yet, so there is nothing to export. Keep some "
            "on the page of `mctg review` first."
        )
    if table is not None:
        rows = _merged(rows, table)
    header = list(rows[0] | rows[-1])
    rows = [dict.fromkeys(header) | row for row in rows]
    for name in header:
        if not _can_hold(path.suffix.lower(), [row[name] for row in rows]):
            for row in rows:
                row[name] = as_text(row[name]) or None
    write_table(path, header, rows)
    return len(rows)


def _merged(kept: list[Row], table: RealTable) -> list[Row]:
    spelt = {name.casefold(): name for name in table.rows[0]}
    # Marks from an earlier merge stay. A column that only shares the marker's name stays as well.
    marker = spelt.get(table.marker.casefold(), table.marker)
    while marker in table.aspects or any(label(r.get(marker)) not in _TRUTH for r in table.rows):
        marker += "_by_mctg"
    spelt[table.marker.casefold()] = marker
    real = [row | {marker: _TRUTH[label(row.get(marker))]} for row in table.rows]
    new = [{spelt.get(name.casefold(), name): v for name, v in row.items()} for row in kept]
    # A label that was a number in the table is text after a trip through CSV.
    for aspect in table.aspects:
        commonest = Counter(row[aspect] for row in table.rows).most_common()
        forms = {label(value): value for value, _ in reversed(commonest)}
        for row in new:
            row[aspect] = forms.get(label(row[aspect]), row[aspect])
    return real + new


def _can_hold(ending: str, column: list[object]) -> bool:
    """Parquet has one type a column, and a workbook rounds numbers, such as ids, to 15 digits."""
    types = {type(value) for value in column if value is not None}
    largest = max((abs(value) for value in column if isinstance(value, int)), default=0)
    if ending == ".parquet":
        return largest < 2**53 if types == {int, float} else len(types) < 2 and largest < 2**63
    return ending != ".xlsx" or largest < 10**15
