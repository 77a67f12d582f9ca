"""What was decided about each written row, saved at once in `FILE.review.json`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from pydantic import BaseModel

from mctg.core.errors import MctgError
from mctg.core.hashing import digest
from mctg.core.progress import log
from mctg.data.columns import CONTROL, MAX_TEXT_CHARACTERS
from mctg.filling.filled_file import Candidate, Sidecar
from mctg.filling.review.rows import FilledFile, Labels, Row, cell_key, row_content

Action = Literal["keep", "reject", "edit", "replace"]
Status = Literal["kept", "rejected", "undecided", "dropped"]

_STATUS: dict[Action, Status] = {
    "keep": "kept",
    "edit": "kept",
    "reject": "rejected",
    "replace": "undecided",
}


class Step(BaseModel, frozen=True):
    """`text` and `labels` are the row's after it. Those of one `batch` are undone together."""

    row: str
    action: Action
    text: str
    labels: Labels | None = None
    batch: str = ""


class History(Sidecar):
    KIND: ClassVar[str] = "review"

    steps: list[Step]


class Change(BaseModel, frozen=True):
    """What a person asks for, having seen the row's `version`."""

    row: str
    version: str
    action: Action
    text: str | None = None
    labels: Labels | None = None


class OutdatedError(MctgError):
    """The person has not seen what the row now is."""


@dataclass(frozen=True)
class State:
    row: Row
    status: Status
    text: str
    labels: Labels
    written: str
    """The text that a model last gave it, which is a spare's after a replacement."""
    touched: bool = False

    @property
    def version(self) -> str:
        return version_of(self.status, self.text, self.labels)

    @property
    def marks(self) -> list[str]:
        found = {
            "replaced": self.written != self.row.text,
            "edited": self.text != self.written,
            "moved": cell_key(self.labels) != cell_key(self.row.labels),
            "rescued": self.row.number is None and self.status == "kept",
        }
        return [mark for mark, holds in found.items() if holds]


def version_of(status: Status, text: str, labels: Labels) -> str:
    return digest(status, row_content(text, labels))[:8]


class Decisions:
    """The history as it is on disk now. Make one for each request, so that none goes stale."""

    def __init__(self, written: FilledFile) -> None:
        self.written, history = written, History.read(written.path)
        steps = history.steps if history else []
        unknown = any(step.row not in written.rows for step in steps)
        renamed = written.earlier_keys if unknown else {}
        self._steps = [
            step.model_copy(
                update={
                    "row": renamed.get(step.row, step.row),
                    "batch": step.batch or digest(n, step.row),
                }
            )
            for n, step in enumerate(steps)
        ]

    @property
    def unmatched(self) -> int:
        """How many rows have decisions but are no longer in the file. Their steps are retained."""
        return len({step.row for step in self._steps} - self.written.rows.keys())

    @property
    def last_batch(self) -> str | None:
        return next((s.batch for s in reversed(self._steps) if s.row in self.written.rows), None)

    @cached_property
    def states(self) -> dict[str, State]:
        """Of each row and each dropped candidate, by its key."""
        states = {
            key: State(
                row,
                "dropped" if row.number is None else "undecided",
                row.text,
                row.labels,
                row.text,
            )
            for key, row in self.written.rows.items()
        }
        for step in self._steps:
            if old := states.get(step.row):
                written = step.text if step.action == "replace" else old.written
                now = _STATUS[step.action], step.text, step.labels or old.labels
                states[step.row] = State(old.row, *now, written, touched=True)
        return states

    def counts(self) -> dict[str, int]:
        found = Counter(state.status for state in self.states.values())
        return {status: found[status] for status in ("kept", "rejected", "undecided")}

    def unused_spares(self) -> list[Candidate]:
        used = {step.text for step in self._steps if step.row in self.written.rows}
        used |= {row.text for row in self.written.rows.values()}
        return [spare for spare in self.written.note.spares if spare.text not in used]

    def spares(self, labels: Labels) -> list[str]:
        """The spare texts of a cell that no row has had yet."""
        note, cell = self.written.note, cell_key(labels)
        return [s.text for s in self.unused_spares() if cell_key(note.labels(s.attributes)) == cell]

    def apply(self, changes: Sequence[Change]) -> None:
        """Record all of them or none, as one batch."""
        steps: list[Step] = []
        batch = digest(len(self._steps), [change.model_dump() for change in changes])
        for change in changes:
            if not (state := self.states.get(change.row)):
                raise OutdatedError(f"That row is no longer in {self.written.path.name}.")
            if state.version != change.version:
                raise OutdatedError(
                    "Nothing was saved, since a row was changed in another window. It is now "
                    f"{state.status}, and reads: \N{FIRST STRONG ISOLATE}{state.text[:300]}"
                )
            text, labels = state.text if change.text is None else change.text, change.labels
            if change.action == "replace":
                text = self._spare(state, taken={step.text for step in steps})
            if _STATUS[change.action] == "kept":
                _check_text(text)
            steps.append(
                Step(row=change.row, action=change.action, text=text, labels=labels, batch=batch)
            )
        if steps:
            self.save([*self._steps, *steps])

    def keep_all(self) -> None:
        """Keep every undecided row. One whose text no table can hold stays undecided."""
        changes = []
        for number, (key, state) in enumerate(self.states.items(), 1):
            if state.status == "undecided":
                try:
                    _check_text(state.text)
                    changes.append(Change(row=key, version=state.version, action="keep"))
                except MctgError as error:
                    log.warning(f"Row {number} stays undecided. {error}")
        self.apply(changes)

    def undo(self, seen: str | None) -> list[str]:
        """Take back the latest batch, if it is the one that the person has `seen`. Returns the keys
        of its rows."""
        if not (batch := self.last_batch):
            raise MctgError("There is nothing to undo.")
        if batch != seen:
            raise OutdatedError("Nothing was undone, since another window has decided more since.")
        rows = [step.row for step in self._steps if step.batch == batch]
        self.save([step for step in self._steps if step.batch != batch])
        return rows

    def save(self, steps: list[Step] | None = None) -> None:
        """With no `steps`, it stores the present ones under their rows' present keys."""
        if steps is None and not self._steps:
            return
        try:
            History(steps=self._steps if steps is None else steps).write(self.written.path)
        except OSError as error:
            raise MctgError(
                f"That was not saved: cannot write {History.path(self.written.path)} "
                f"({error.strerror}). Free some space or make its folder writable, and try again."
            ) from error
        self._steps = self._steps if steps is None else steps
        self.__dict__.pop("states", None)

    def _spare(self, state: State, taken: set[str]) -> str:
        if state.row.number is None:
            raise MctgError("A dropped candidate cannot be replaced. Keep it, or leave it.")
        if not (spares := [text for text in self.spares(state.labels) if text not in taken]):
            raise MctgError(
                "No spare text is left for this cell. Edit or reject the row, and then top the "
                "cell up with `mctg fill`."
            )
        return spares[0]


def _check_text(text: str) -> None:
    if not text.strip():
        raise MctgError("The text is empty. Type one, or reject the row.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise MctgError(f"A text has at most {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    if found := CONTROL.search(text):
        raise MctgError(
            f"Character {found.start() + 1} is a control character, which a table cannot hold. "
            "Edit it out."
        )
