"""What every writer of `fill` does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from mctg.core.grid import Combination, Grid
from mctg.core.hashing import digest
from mctg.core.jobs import Job, JobStore, Workspace
from mctg.core.progress import log
from mctg.data.corpus import Corpus
from mctg.filling.cells import Asked, Cell, Cells, Verdict

Turn = tuple[Combination, int]
"""The n-th request to a writer for a cell."""


class Response(NamedTuple):
    """The candidates that one request gave."""

    texts: list[str]
    shown: Sequence[str] = ()
    """A digest of each real row, and each sentence of the plan, that the request showed."""


@dataclass(frozen=True, eq=False, repr=False)
class KeepAnswers(Job):
    """Puts answers into the store as they arrive, so that a crash loses only those in flight."""

    kind, holds_models = "answers", False
    writer: str
    answers: Mapping[Turn, Response]

    def identity(self) -> list[object]:
        return [self.writer, list(self.answers.items())]

    def run(self, place: Workspace) -> dict[str, Any]:
        return {"writer": self.writer, "answers": list(self.answers.items())}


@dataclass
class Writer(ABC):
    surplus: ClassVar[float]
    """Good candidates to collect for each row that is needed, so that there is a choice."""
    first_yield: ClassVar[float]
    """The share of its texts that are expected to pass, before any has been checked."""
    knows_more: ClassVar[bool]
    """Whether it can rightly say what the table does not. Otherwise it is held to the table."""

    corpus: Corpus
    """The table, on a grid that has any new attributes."""
    answers: dict[Turn, Response] = field(default_factory=dict, init=False)
    store: JobStore = field(init=False)

    @property
    @abstractmethod
    def name(self) -> str: ...

    def texts_per_request(self, cell: Cell) -> int:
        return 1

    def resume(self, store: JobStore) -> None:
        """Keep what is trained or answered in `store`, and take up what is there."""
        self.store = store
        rows = set(map(digest, self.sources()))
        for result in store.results(KeepAnswers.kind):
            if result["writer"] == self._name:
                kept = {(tuple(c), n): Response(*r) for (c, n), r in result["answers"]}
                self.answers |= {turn: r for turn, r in kept.items() if rows.issuperset(r.shown)}
        if self.answers:
            log.info(f"Resuming with the {len(self.answers):,} answers kept in {store.path}.")

    def record(self, answers: Mapping[Turn, Response]) -> None:
        self.store.produce(KeepAnswers("of the writer", self._name, answers), "cpu")
        self.answers.update(answers)

    def sources(self) -> list[str]:
        """All that a request may show."""
        return list(self.corpus.real.texts)

    @abstractmethod
    def prepare(self, cells: Cells) -> None:
        """Do any training or planning that is still to be done."""

    @abstractmethod
    def identity(self) -> list[object]:
        """All that makes an answer stale, apart from the loss of a source that it was shown."""

    def check(self, table: Grid, cells: Cells) -> None:  # noqa: B027
        """Refuse cells that it cannot write. `table` is the grid without any new attributes."""

    @abstractmethod
    def estimate(self, cells: Cells) -> dict[str, Any]:
        """A sample prompt and the rough cost. Nothing is trained or sent."""

    @abstractmethod
    def answer(self, turns: Sequence[Turn], cells: Cells) -> None:
        """Record an answer to each request, or to as many as a cap allows."""

    @abstractmethod
    def verdicts(self, candidates: Sequence[Asked]) -> list[Verdict]:
        """What the checks that suit this writer make of each."""

    @abstractmethod
    def unchecked(self, table: Grid, cell: Combination) -> list[str]:
        """The aspects whose labels those cannot check."""

    @cached_property
    def _name(self) -> str:
        return digest(self.identity())
