"""The rows as a sheet for a reviewer who has nothing installed, and what comes back in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.data.columns import joined
from mctg.data.export import write_table
from mctg.data.table import Table
from mctg.filling.review.decisions import Action, Change, Decisions, State, Status, version_of
from mctg.filling.review.rows import cell_key, row_content
from mctg.reporting.sheet import FilledSheet, writable
from mctg.scoring.questions import NO, YES, RatingQuestion

ENDINGS = (".xlsx", ".csv")

_ID, _REASON = "review id", "what the checks said"
_SYNONYMS = {"kept": YES, "k": YES, "ok": YES, "rejected": NO, "r": NO, "drop": NO}
_STATUS: dict[str, Status] = {YES: "kept", NO: "rejected"}
_ANY_STATUS: list[Status] = ["undecided", "kept", "rejected"]


@dataclass(frozen=True)
class _Verdict(RatingQuestion):
    def understand(self, cell: str) -> str | None:
        return super().understand(_SYNONYMS.get(cell.strip().casefold(), cell))


_VERDICT = _Verdict("verdict", {YES: "keep", NO: "reject"})


def write_workbook(path: Path, decisions: Decisions) -> int:
    """Cell by cell, with the doubtful rows first. An id also stands for the row's present state."""
    written, states = (
        decisions.written,
        (s for s in decisions.states.values() if s.status != "dropped"),
    )
    words = {_STATUS[answer]: word for answer, word in _VERDICT.choices.items()}
    rows = [
        {
            _VERDICT.header: words.get(state.status),
            **dict(zip(written.note.texts, map(writable, written.parts(state.text)))),
            **dict(zip(written.note.aspects, state.labels)),
            _REASON: state.row.reason,
            _ID: f"{state.row.key}.{state.version}",
        }
        for state in sorted(states, key=lambda state: (cell_key(state.labels), -state.row.doubt))
    ]
    write_table(path, list(rows[0]), rows, written.note.aspects)
    return len(rows)


def read_workbook(
    table: Table, decisions: Decisions, attributes: Mapping[str, Sequence[str]], overwrite: bool
) -> list[Change]:
    """A change for each row in which the reviewer has changed something."""
    sheet, note = FilledSheet(table, _ID, "review --workbook"), decisions.written.note
    states = {name: decisions.states.get(name.rpartition(".")[0]) for name in sheet.ids if name}
    if strange := [name for name, state in states.items() if state is None]:
        raise MctgError(
            f"{sheet.source} has {len(strange)} id(s) that {decisions.written.path.name} does not, "
            f"such as {strange[0]!r}. Check that it is this file's sheet, or delete those rows."
        )
    if len(states) < sum(map(bool, sheet.ids)):
        raise MctgError(f"{sheet.source} has one id in two rows. Delete one of them.")
    known = {name: state for name, state in states.items() if state}
    verdicts = sheet.answers(_VERDICT)
    texts = _texts(sheet, note.texts, known)
    labels = [
        sheet.answers(RatingQuestion(a, {n: n for n in own})) for a, own in attributes.items()
    ]
    sheet.column(_REASON)
    sheet.name_unread_columns()

    changes, clashes = [], 0
    for name, state in known.items():
        text, exported = texts.get(name, state.text), name.rpartition(".")[2]
        own = tuple(given.get(name, label) for given, label in zip(labels, state.labels))
        statuses = [_STATUS[verdicts[name]]] if name in verdicts else _ANY_STATUS
        if {exported, state.version} & {version_of(status, text, own) for status in statuses}:
            continue
        clashes += state.version != exported
        same = row_content(text, own) == row_content(state.text, state.labels)
        action: Action = "reject" if verdicts.get(name) == NO else "keep" if same else "edit"
        changes.append(
            Change(row=state.row.key, version=state.version, action=action, text=text, labels=own)
        )
    if clashes and not overwrite:
        raise MctgError(
            f"{clashes} row(s) of {sheet.source} were decided otherwise since it was written, so "
            "nothing was read. Use `mctg review --read` with --overwrite to let the sheet win."
        )
    return changes


def _texts(
    sheet: FilledSheet, fields: Sequence[str], states: Mapping[str, State]
) -> dict[str, str]:
    """Those that differ from their rows' in more than spacing, by id."""
    columns = [cells for cells in map(sheet.column, fields) if cells]
    if len(columns) < len(fields):
        return {}
    texts = [joined(parts) if len(parts) > 1 else parts[0].strip() for parts in zip(*columns)]
    sheet.check_order(texts, {name: (s.text, s.row.text) for name, s in states.items()})
    return {
        name: text
        for name, text in zip(sheet.ids, texts)
        if name and text.strip() and text.split() != writable(states[name].text).split()
    }
