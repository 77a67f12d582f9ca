"""What the review page shows: the grid of cells, and the rows of one."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mctg.core.hashing import digest
from mctg.data.export import ENDINGS
from mctg.filling.review.decisions import Decisions, State
from mctg.filling.review.rows import Labels, cell_key
from mctg.filling.review.session import ReviewSession

EVERY_CELL = "all"


@dataclass(frozen=True)
class View:
    session: ReviewSession
    decisions: Decisions

    def to_json(self, cell: str | None = None) -> dict[str, Any]:
        """With the rows of the cell that has this id, or of `EVERY_CELL`."""
        session, written = self.session, self.session.written
        rows = [s for s in self.decisions.states.values() if cell in (EVERY_CELL, _id(s.labels))]
        rows.sort(key=lambda state: -state.row.doubt)
        labels = next((own for own in self._cells.values() if _id(own) == cell), None)
        return {
            "file": written.path.name,
            "revision": session.revision(),
            "counts": self.decisions.counts(),
            "notices": session.notices(self.decisions),
            "endings": ENDINGS,
            "can_merge": session.no_merge is None,
            "last_batch": self.decisions.last_batch,
            "fields": written.note.texts,
            "aspects": [{"name": a, "labels": own} for a, own in session.attributes().items()],
            "cells": list(map(self._cell, self._cells.values())),
            "rows": list(map(self._row, rows)),
            "nearby": session.table.nearby(cell_key(labels)) if labels and session.table else [],
        }

    @cached_property
    def _cells(self) -> dict[Labels, Labels]:
        """Every cell that has a written row or is short of its target, by its key."""
        note, states = self.session.written.note, self.decisions.states.values()
        short = (note.labels(t.attributes) for t in note.targets if t.rows > t.had)
        every = [*short, *(labels for s in states for labels in (s.row.labels, s.labels))]
        return {cell_key(labels): labels for labels in every}

    @cached_property
    def _counts(self) -> dict[Labels, Counter[str]]:
        counts: dict[Labels, Counter[str]] = defaultdict(Counter)
        for state in self.decisions.states.values():
            counts[cell_key(state.labels)][state.status] += 1
            counts[cell_key(state.row.labels)]["written"] += state.row.number is not None
        note = self.session.written.note
        for spare in self.decisions.unused_spares():
            counts[cell_key(note.labels(spare.attributes))]["spares"] += 1
        return counts

    def _cell(self, labels: Labels) -> dict[str, Any]:
        note, table, key = self.session.written.note, self.session.table, cell_key(labels)
        planned = next(
            (t for t in note.targets if cell_key(note.labels(t.attributes)) == key), None
        )
        counts = self._counts[key]
        real = table.count(key) if table else planned.had if planned else 0
        # An earlier release recorded no target, but wrote just what each cell lacked.
        target = planned.rows if planned else real + counts["written"]
        short = max(0, target - real - counts["kept"] - counts["undecided"])
        return {
            "id": _id(labels),
            "labels": labels,
            "real": real,
            **{n: counts[n] for n in ("kept", "rejected", "undecided", "dropped", "spares")},
            "target": target,
            "short": short,
            "command": self._command(labels, target) if short else None,
        }

    def _command(self, labels: Labels, target: int) -> str:
        written, table = self.session.written, self.session.table
        note, named = written.note, dict(zip(written.note.aspects, labels))
        if not (path := table.path if table else note.table(written.path)):
            return f"mctg.fill(TABLE, {target}, only=[{named!r}], out={_near(written.path)!r})"
        columns = [*(f"--text={n}" for n in note.texts), *(f"--aspect={n}" for n in note.aspects)]
        only = ",".join(map("=".join, named.items()))
        own = [f"--per-cell={target}", f"--only={only}", f"--out={_near(written.path)}"]
        return " ".join(map(_quoted, ["mctg", "fill", _near(path), *own, *(note.flags or columns)]))

    def _row(self, state: State) -> dict[str, Any]:
        row, parts = state.row, self.session.written.parts
        return {
            "key": row.key,
            "version": state.version,
            "number": None if row.number is None else row.number + 1,
            "status": state.status,
            "parts": parts(state.text),
            "labels": state.labels,
            "cell": _id(state.labels),
            "marks": state.marks,
            "reason": "" if "replaced" in state.marks else row.reason,
            "was": None if state.text == row.text else parts(row.text),
        }


def _id(labels: Sequence[str]) -> str:
    return digest(cell_key(labels))


def _near(path: Path) -> str:
    """As it is named from the folder in which the review was started, if it lies within that."""
    path, here = path.resolve(), Path.cwd().resolve()
    name = os.fspath(path.relative_to(here) if path.is_relative_to(here) else path)
    return f"./{name}" if name.startswith("-") else name


def _quoted(word: str) -> str:
    flag, equals, value = word.partition("=")
    if not (flag.startswith("--") and equals):
        return shlex.quote(word)
    return f"{shlex.quote(flag)}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
