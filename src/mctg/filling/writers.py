"""What every writer of `fill` does, and the writer that is a generator on this machine."""

import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

import torch

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.core.hashing import digest
from mctg.core.jobs import Job, JobStore, Workspace
from mctg.core.progress import log
from mctg.core.settings import LoopSettings
from mctg.data.corpus import Corpus
from mctg.filling.cells import Cells
from mctg.filling.plan import FillPlan
from mctg.lm.sampler import Request
from mctg.methods.contract import Method
from mctg.methods.fluent import Fluent
from mctg.methods.generator import Generator
from mctg.methods.in_context import InContext
from mctg.methods.jobs import Train
from mctg.training.loop import Session

_LOCAL_YIELD = 0.35
# What a text costs, in passes of the backbone over it.
_TRAINING_PASSES, _CANDIDATE_PASSES = 3, 6
# Fitting the two checks costs about as much on any table, since their updates are capped.
_CHECKS_PASSES = 4000
_TIMED_TEXTS = 16

Turn = tuple[Combination, int]
"""The n-th request to a writer for a cell."""


class Response(NamedTuple):
    """The candidates that one request gave."""

    texts: list[str]
    shown: Sequence[str] = ()
    """A digest of each real row that the request showed."""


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
    knows_more: ClassVar[bool]
    """Whether it can rightly say what the table does not. Otherwise it is held to the table."""

    plan: FillPlan
    corpus: Corpus
    """The table, on a grid that has any new attributes."""
    answers: dict[Turn, Response] = field(default_factory=dict, init=False)
    store: JobStore = field(init=False)

    @property
    def texts_per_request(self) -> int:
        return 1

    def resume(self, store: JobStore) -> None:
        """Keep what is trained or answered in `store`, and take up what is there."""
        self.store = store
        rows = set(map(digest, self.corpus.real.texts))
        for result in store.results(KeepAnswers.kind):
            if result["writer"] == self._name:
                kept = {(tuple(c), n): Response(*r) for (c, n), r in result["answers"]}
                self.answers |= {turn: r for turn, r in kept.items() if rows.issuperset(r.shown)}
        if self.answers:
            log.info(f"Resuming with the {len(self.answers):,} answers kept in {store.path}.")

    def record(self, answers: Mapping[Turn, Response]) -> None:
        self.store.produce(KeepAnswers("of the writer", self._name, answers), "cpu")
        self.answers.update(answers)

    def prepare(self) -> None:  # noqa: B027
        """Do any training that is still to be done."""

    @abstractmethod
    def identity(self) -> list[object]:
        """All that makes an answer stale, apart from the loss of a row that it was shown."""

    def check(self, table: Grid, cells: Cells) -> None:  # noqa: B027
        """Refuse cells that it cannot write. `table` is the grid without any new attributes."""

    @abstractmethod
    def estimate(self, cells: Cells) -> dict[str, Any]:
        """A sample prompt and the rough cost. Nothing is trained or sent."""

    @abstractmethod
    def answer(self, turns: Sequence[Turn]) -> None:
        """Record an answer to each request, or to as many as a cap allows."""

    @cached_property
    def _name(self) -> str:
        return digest(self.identity())


class LocalWriter(Writer):
    surplus, knows_more = 3, False

    def identity(self) -> list[object]:
        saved = self.plan.saved and dict(self.plan.saved.training)
        return [self._training.name, saved, self.plan.recipe.decoding_identity()]

    def check(self, table: Grid, cells: Cells) -> None:
        method, saved = self.plan.recipe.method, self.plan.saved
        if not saved and self.corpus.grid != table and not method.load().reads_descriptions:
            raise MctgError(
                f"{method.name} learns an attribute from its rows, so it cannot write for --new. "
                "Use --method fluent, or better, a chat model with --model."
            )
        for cell in cells if saved else ():
            try:
                self._own_spelling(self._generator.grid, cell)
            except MctgError as error:
                raise MctgError(
                    f"The saved generator cannot write {'/'.join(cell)}, so train one on this "
                    f"table or leave that cell out with --skip. {error}"
                ) from error

    def estimate(self, cells: Cells) -> dict[str, Any]:
        plan, corpus = self.plan, self.corpus
        method = plan.saved.method if plan.saved else plan.recipe.build(corpus.grid, plan.device)
        if isinstance(method, InContext) and not plan.saved:
            method.fit(corpus, Session(plan.seed))  # It only picks its demonstrations.
        first = self._own_spelling(method.grid, next(iter(cells)))
        prompt = method.prompt(first) if isinstance(method, InContext | Fluent) else None
        candidates = sum(cell.needed for cell in cells.values()) * self.surplus / _LOCAL_YIELD
        passes = _CHECKS_PASSES + candidates * _CANDIDATE_PASSES
        if isinstance(settings := method.settings, LoopSettings) and not plan.saved:
            most = settings.max_updates * settings.batch_size or math.inf
            passes += _TRAINING_PASSES * min(most, settings.epochs * len(corpus))
        return {"prompt": prompt, "seconds": math.ceil(passes * _seconds_a_pass(method, corpus))}

    def prepare(self) -> None:
        _ = self._generator

    def answer(self, turns: Sequence[Turn]) -> None:
        grid, seed = self._generator.grid, self.plan.seed
        requests = [Request(self._own_spelling(grid, cell), "", n, seed) for cell, n in turns]
        tidied = map(self._tidy, self._generator.write(requests))
        self.record({turn: Response([text] if text else []) for turn, text in zip(turns, tidied)})

    @cached_property
    def _training(self) -> Train:
        return Train(self.plan.recipe.method.name, self.corpus, self.plan.recipe, self.plan.seed)

    @cached_property
    def _generator(self) -> Generator:
        if self.plan.saved:
            return self.plan.saved.with_recipe(self.plan.recipe)
        job, device = self._training, self.plan.device
        return job.generator(self.store.finished(job, device), device)

    def _own_spelling(self, grid: Grid, cell: Combination) -> Combination:
        """A saved generator may order or spell the table's aspects otherwise."""
        return grid.combination(self.corpus.grid.named(cell))

    def _tidy(self, text: str) -> str:
        """A text that ran into the length limit goes back to its last sentence end. One that
        splits a character between tokens becomes empty."""
        [tokens] = self._generator.method.backbone.encode([text])
        if len(tokens) >= self.plan.recipe.generation.max_tokens:
            whole = re.match(r".*(?:[.!?](?=\s|$)|[\u3002\uff01\uff1f])", text, re.DOTALL)
            text = whole[0] if whole else text.rstrip("\N{REPLACEMENT CHARACTER}")
        return "" if "\N{REPLACEMENT CHARACTER}" in text else text.strip()


@torch.no_grad()
def _seconds_a_pass(method: Method, corpus: Corpus) -> float:
    """Of one text of the mean length, in a batch. The first of two tries warms the model up."""
    backbone, texts = method.backbone, corpus.texts[:: 1 + len(corpus) // 200]
    length = round(fmean(map(len, method.encode(texts))))
    for _ in range(2):
        started = time.perf_counter()
        rows = [[backbone.end] * length] * _TIMED_TEXTS
        backbone.nll(backbone.no_prefix(_TIMED_TEXTS), rows).cpu()
    return (time.perf_counter() - started) / _TIMED_TEXTS
