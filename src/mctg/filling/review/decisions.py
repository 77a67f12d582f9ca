"""What was decided about each written row, saved at once in `FILE.review.json`."""

import re
from collections import Counter
from typing import ClassVar, Literal, get_args

from pydantic import BaseModel

from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.data.columns import MAX_TEXT_CHARACTERS
from mctg.filling.filled_file import Sidecar
from mctg.filling.review.rows import FilledFile

Action = Literal["keep", "reject", "edit", "replace"]
Status = Literal["kept", "rejected", "undecided"]

_STATUS: dict[Action, Status] = {
    "keep": "kept",
    "edit": "kept",
    "reject": "rejected",
    "replace": "undecided",
}
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Decision(BaseModel, frozen=True):
    row: str
    action: Action
    text: str
    """The row's text after this step."""


class History(Sidecar):
    KIND: ClassVar[str] = "review"

    steps: list[Decision]


class Decisions:
    """The history as it is on disk now. Make one for each request, so that none goes stale."""

    def __init__(self, written: FilledFile) -> None:
        self.written = written
        history = History.read(written.path)
        self._steps = history.steps if history else []
        self._numbers = {key: number for number, key in enumerate(written.keys)}

    @property
    def _applied(self) -> list[Decision]:
        return [step for step in self._steps if step.row in self._numbers]

    @property
    def unmatched(self) -> int:
        """How many rows have decisions but are no longer in the file. Their steps are retained."""
        return len({step.row for step in self._steps} - self._numbers.keys())

    def states(self) -> list[tuple[Status, str]]:
        """Each row's status and present text."""
        last = {step.row: (_STATUS[step.action], step.text) for step in self._steps}
        return [
            last.get(key) or ("undecided", self.written.text(number))
            for key, number in self._numbers.items()
        ]

    def counts(self) -> dict[str, int]:
        found = Counter(status for status, _ in self.states())
        return {status: found[status] for status in get_args(Status)}

    def spares(self, number: int) -> list[str]:
        """The spare texts of this row's cell that no row has had yet."""
        used = {step.text for step in self._applied}
        spares = self.written.spares.get(self.written.cell(number), [])
        return [text for text in spares if text not in used]

    def decide(self, key: str, action: Action, text: str) -> int:
        """Record a step, and return its row's number. `text` is what the person saw or typed."""
        if key not in self._numbers:
            raise MctgError(f"That row is no longer in {self.written.path.name}. Reload the page.")
        number = self._numbers[key]
        if action == "edit":
            text = text.strip()
        elif text != self.states()[number][1]:
            raise MctgError("This row was changed in another window. Reload the page.")
        elif action == "replace":
            if not (spares := self.spares(number)):
                raise MctgError(
                    "No spare text is left for this cell. Edit or reject the row, or run "
                    "`mctg fill` again for more."
                )
            text = spares[0]
        if _STATUS[action] == "kept":
            _check_text(text)
        self._save([*self._steps, Decision(row=key, action=action, text=text)])
        return number

    def keep_all(self) -> None:
        """Keep every undecided row. One whose text no table can hold stays undecided."""
        steps = []
        for number, (key, (status, text)) in enumerate(zip(self._numbers, self.states()), 1):
            if status == "undecided":
                try:
                    _check_text(text)
                    steps.append(Decision(row=key, action="keep", text=text))
                except MctgError as error:
                    log.warning(f"Row {number} stays undecided. {error}")
        if steps:
            self._save([*self._steps, *steps])

    def undo(self) -> int:
        """Take back the latest step, and return its row's number."""
        if not (applied := self._applied):
            raise MctgError("There is nothing to undo.")
        self._save([step for step in self._steps if step is not applied[-1]])
        return self._numbers[applied[-1].row]

    def _save(self, steps: list[Decision]) -> None:
        try:
            History(steps=steps).write(self.written.path)
        except OSError as error:
            raise MctgError(
                f"That was not saved: cannot write {History.path(self.written.path)} "
                f"({error.strerror}). Free some space or make its folder writable, and try again."
            ) from error
        self._steps = steps


def _check_text(text: str) -> None:
    if not text.strip():
        raise MctgError("The text is empty. Type one, or reject the row.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise MctgError(f"A text has at most {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    if found := _UNWRITABLE.search(text):
        raise MctgError(
            f"Character {found.start() + 1} is a control character, which a table cannot hold. "
            "Edit it out."
        )
