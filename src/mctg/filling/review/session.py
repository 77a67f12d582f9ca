"""One file under review, with its table: what the page and the command ask of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.hashing import digest
from mctg.data.dataset import Dataset
from mctg.data.formats.source import FileOptions
from mctg.data.labels import attribute_key
from mctg.data.reader import read_table
from mctg.filling.filled_file import FillNote
from mctg.filling.review.decisions import Change, Decisions, History
from mctg.filling.review.real_table import RealTable
from mctg.filling.review.rows import FilledFile
from mctg.filling.review.workbook import read_workbook


@dataclass(frozen=True)
class ReviewSession:
    written: FilledFile
    table: RealTable | None
    no_merge: str | None
    """Why there can be no merged export, if there cannot."""
    _opened_with: tuple[Any, Sequence[str]] = field(repr=False)
    _stamps: list[object] = field(default_factory=list, repr=False)

    @classmethod
    def open(cls, file: Path, data: Any = None, texts: Sequence[str] = ()) -> "ReviewSession":
        if not texts and isinstance(data, Dataset):
            texts = data.columns.texts
        written = FilledFile.read(file, texts)
        table, problem = None, f"No table is known for {file.name}"
        if data is not None:
            table = RealTable.read(data, written.note)
        elif path := written.note.table(file):
            try:
                table = RealTable.read(path, written.note)
            except (MctgError, OSError, TypeError) as error:
                problem = f"The table cannot be read ({str(error).rstrip('.')})"
        if table and table.path == file.resolve():
            raise MctgError(f"--data names {file} itself. Name the table that `fill` was given.")
        lacking = "so there are no real rows to show and no merged export"
        no_merge = None if table else f"{problem}, {lacking}. Name it with --data TABLE."
        session = cls(written, table, no_merge, (data, texts))
        session._stamps.extend(map(_stamp, session._inputs()))
        return session

    def current(self) -> "ReviewSession":
        """Read again, if the file, its note or its table has changed."""
        if list(map(_stamp, self._inputs())) == self._stamps:
            return self
        return self.open(self.written.path, *self._opened_with)

    def revision(self) -> dict[str, str]:
        """These change whenever the `files` or the `decisions` do."""
        history = _stamp(History.path(self.written.path))
        return {"files": digest(self._stamps), "decisions": digest(history)}

    def notices(self, decisions: Decisions) -> list[str]:
        notices = [self.no_merge] if self.no_merge else []
        if count := decisions.unmatched:
            notices.append(
                f"{self.written.path.name} has changed: the decisions about {count} row(s) that it "
                "no longer holds are not applied."
            )
        return notices

    def attributes(self) -> dict[str, list[str]]:
        """The labels that a row can be given, by aspect. The file's spelling of one wins, and then
        the table's commonest."""
        note, rows = self.written.note, self.written.rows.values()
        cells = [*(self.table.labels() if self.table else ()), *(row.labels for row in rows)]
        cells = [*(note.labels(target.attributes) for target in note.targets), *cells]
        return {
            aspect: sorted(
                {attribute_key(x): x for x in dict.fromkeys(own) if x}.values(), key=str.casefold
            )
            for aspect, own in zip(note.aspects, zip(*cells))
        }

    def decide(self, changes: Sequence[Change]) -> None:
        known = [set(map(attribute_key, own)) for own in self.attributes().values()]
        for labels in filter(None, (change.labels for change in changes)):
            keys = map(attribute_key, labels)
            if len(labels) != len(known) or not all(map(set.__contains__, known, keys)):
                raise MctgError("The table has no such labels. Reload the page.")
        Decisions(self.written).apply(changes)

    def read_sheet(self, path: Path, overwrite: bool = False) -> int:
        """Take over what a reviewer has changed in a workbook. Returns the number of such rows."""
        decisions, table = Decisions(self.written), read_table(path, FileOptions())
        decisions.apply(changes := read_workbook(table, decisions, self.attributes(), overwrite))
        return len(changes)

    def check_merge(self, merged: bool) -> None:
        if merged and self.no_merge:
            raise MctgError(self.no_merge)

    def export(self, out: Path, merged: bool) -> int:
        """Write the kept rows, alone or below the table's own. Return the count of all rows."""
        self.check_merge(merged)
        written, states = self.written, Decisions(self.written).states.values()
        if not (kept := [(s.row, s.text, s.labels) for s in states if s.status == "kept"]):
            raise MctgError(
                f"No row of {written.path.name} is kept yet, so there is nothing to export. Keep "
                "some on the page of `mctg review`, or pass --keep-all."
            )
        export = self.table.export if self.table else written.export
        export.write(out, export.rows(written.rows_for(export, kept)), merged)
        return len(kept) + (len(export.table.records) if merged else 0)

    def check_not_input(self, out: Path, flag: str) -> None:
        for path in [*self._inputs(), History.path(self.written.path)]:
            if out.resolve() == path.resolve() or (
                out.exists() and path.exists() and out.samefile(path)
            ):
                raise MctgError(f"{out} is read by the review. Give {flag} another name.")

    def _inputs(self) -> list[Path]:
        file, own = self.written.path, self.table.path if self.table else None
        inputs = [file, FillNote.path(file)]
        for table in filter(None, (own, self.written.note.table(file))):
            inputs += sorted(table.glob("*.jsonl")) if table.is_dir() else [table]
        return inputs


def _stamp(path: Path) -> object:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size, found.st_ino
