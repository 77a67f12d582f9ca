"""One file under review: what the page shows, and what the page and the command ask of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.data.dataset import Dataset
from mctg.data.export import ENDINGS
from mctg.filling.filled_file import FillNote
from mctg.filling.review.decisions import Action, Decisions, History
from mctg.filling.review.rows import FilledFile, RealTable

_LISTED = 20


@dataclass(frozen=True)
class ReviewSession:
    written: FilledFile
    table: RealTable | None
    no_merge: str | None
    """Why there can be no merged export, if there cannot."""

    @classmethod
    def open(cls, file: Path, data: Any = None, text: str | None = None) -> "ReviewSession":
        if text is None and isinstance(data, Dataset):
            text = data.columns.text
        written = FilledFile.read(file, text)
        table, problem = None, f"No table is known for {file.name}"
        if data is not None:
            table = RealTable.read(data, written.note)
        elif path := written.note.table(file):
            try:
                table = RealTable.read(path, written.note)
            except (MctgError, OSError, TypeError) as error:
                problem = f"The table cannot be read ({str(error).rstrip('.')})"
        if table is None:
            lacking = "so there are no real rows to show and no merged export"
            return cls(written, None, f"{problem}, {lacking}. Name it with --data TABLE.")
        if table.path == file.resolve():
            raise MctgError(f"--data names {file} itself. Name the table that `fill` was given.")
        return cls(written, table, None)

    def notices(self, decisions: Decisions) -> list[str]:
        notices = [self.no_merge] if self.no_merge else []
        if count := decisions.unmatched:
            notices.append(
                f"{self.written.path.name} has changed: the decisions about {count} row(s) that it "
                "no longer holds are not applied."
            )
        return notices

    def view(self, number: int | None = None) -> dict[str, Any]:
        """The page at a row, which by default is the first undecided one."""
        written, decisions = self.written, Decisions(self.written)
        states = decisions.states()
        undecided = [n for n, (status, _) in enumerate(states) if status == "undecided"]
        if number is None:
            number = undecided[0] if undecided else 0
        number = min(max(number, 0), len(states) - 1)
        first = number - number % _LISTED
        return {
            "file": written.path.name,
            "counts": decisions.counts(),
            "notices": self.notices(decisions),
            "endings": ENDINGS,
            "can_merge": self.no_merge is None,
            "number": number,
            "next_undecided": min(undecided, key=lambda n: (n <= number, n), default=None),
            "key": written.keys[number],
            "status": states[number][0],
            "text": states[number][1],
            "original": written.text(number),
            "labels": [
                {"aspect": aspect, "attribute": written.table.columns[aspect][number]}
                for aspect in written.note.aspects
            ],
            "spares": len(decisions.spares(number)),
            "nearby": self.table.nearby(written.cell(number), number) if self.table else [],
            "listed": [
                {"number": n, "status": status, "text": text}
                for n, (status, text) in enumerate(states[first : first + _LISTED], first)
            ],
        }

    def decide(self, key: str, action: Action, text: str) -> dict[str, Any]:
        """Save a decision, and go on to the next undecided row. A replacement is read first."""
        view = self.view(Decisions(self.written).decide(key, action, text))
        if action == "replace" or view["next_undecided"] is None:
            return view
        return self.view(view["next_undecided"])

    def undo(self) -> dict[str, Any]:
        return self.view(Decisions(self.written).undo())

    def check_merge(self, merged: bool) -> None:
        if merged and self.no_merge:
            raise MctgError(self.no_merge)

    def export(self, out: Path, merged: bool) -> int:
        """Write the kept rows, alone or below the table's own. Return the count of all rows."""
        self.check_merge(merged)
        written, states = self.written, Decisions(self.written).states()
        kept = {number: text for number, (status, text) in enumerate(states) if status == "kept"}
        if not kept:
            raise MctgError(
                f"No row of {written.path.name} is kept yet, so there is nothing to export. Keep "
                "some on the page of `mctg review`, or pass --keep-all."
            )
        export = self.table.export if self.table else written.export
        export.write(out, export.rows(written.rows_for(export, kept)), merged)
        return len(kept) + (len(export.table.records) if merged else 0)

    def check_not_input(self, out: Path) -> None:
        file = self.written.path
        inputs = [file, FillNote.path(file), History.path(file)]
        for table in (self.table and self.table.path, self.written.note.table(file)):
            if table:
                inputs += table.glob("*.jsonl") if table.is_dir() else [table]
        for path in inputs:
            if out.resolve() == path.resolve() or (
                out.exists() and path.exists() and out.samefile(path)
            ):
                raise MctgError(f"{out} is read by the review. Give --out another name.")
