"""The writer of `fill` that is a generator on this machine."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import torch

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.core.jobs import JobStore
from mctg.core.memory import release_freed_memory
from mctg.core.progress import log
from mctg.core.settings import LoopSettings
from mctg.data.columns import CONTROL
from mctg.data.corpus import Corpus
from mctg.filling.cells import Asked, Cells, Verdict
from mctg.filling.checks import Checks
from mctg.filling.setup import LocalSetup, language_warning
from mctg.filling.writers import Response, Turn, Writer
from mctg.lm.sampler import Request
from mctg.methods.contract import Method
from mctg.methods.fluent import Fluent
from mctg.methods.generator import Generator
from mctg.methods.in_context import InContext
from mctg.methods.jobs import Train
from mctg.protocols.diagnostics import undetermined
from mctg.training.loop import Session

_LOCAL_YIELD = 0.35
# What a text costs, in passes of the backbone over it.
_TRAINING_PASSES, _CANDIDATE_PASSES = 3, 6
# Fitting the two checks costs about as much on any table, since their updates are capped.
_CHECKS_PASSES = 4000
_TIMED_TEXTS = 16


@dataclass
class LocalWriter(Writer):
    surplus, knows_more, first_yield = 3, False, 0.8

    setup: LocalSetup
    table: Corpus
    """On its own grid, which is all that the checks can learn."""

    @property
    def name(self) -> str:
        return self.setup.name

    def resume(self, store: JobStore) -> None:
        super().resume(store)
        self._checks = Checks(self.table, self.setup, store)
        self._checks.prepare()

    def verdicts(self, candidates: Sequence[Asked]) -> list[Verdict]:
        release_freed_memory()  # Writing and checking cannot reuse each other's blocks.
        return self._checks.verdicts(candidates)

    def unchecked(self, table: Grid, cell: Combination) -> list[str]:
        return [name for name, a in zip(table.aspects, cell) if a not in table.aspects[name]]

    def identity(self) -> list[object]:
        saved = self.setup.saved and dict(self.setup.saved.training)
        return [self._training.name, saved, self.setup.recipe.decoding_identity()]

    def check(self, table: Grid, cells: Cells) -> None:
        method, saved = self.setup.recipe.method, self.setup.saved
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
        for warning in self._warnings(table, cells):
            log.warning(warning)

    def _warnings(self, table: Grid, cells: Cells) -> Iterator[str]:
        grid, recipe = self.corpus.grid, self.setup.recipe
        for aspect, attribute in sorted(set(grid.attributes()) - set(table.attributes())):
            yield (
                f"The table has no row with {aspect}={attribute}, so the filter could not check "
                "that label. Read those rows before you use them."
            )
        checked = [cell for cell in cells if not self.unchecked(table, cell)]
        if checked and (open_cells := undetermined(grid, self.table.cells, checked)):
            yield (
                f"The rows at hand do not determine {len(open_cells)} of the cells to fill, so "
                "both the texts and their check are less sure there. `mctg inspect` says what to "
                "collect."
            )
        if warning := language_warning(self.table.texts, recipe.models["backbone"]):
            yield warning
        yield from () if self.setup.saved else recipe.warnings(self.table.cells)

    def estimate(self, cells: Cells) -> dict[str, Any]:
        setup, corpus = self.setup, self.corpus
        method = (
            setup.saved.method if setup.saved else setup.recipe.build(corpus.grid, setup.device)
        )
        if isinstance(method, InContext) and not setup.saved:
            method.fit(corpus, Session(setup.seed))  # It only picks its demonstrations.
        first = self._own_spelling(method.grid, next(iter(cells)))
        prompt = method.prompt(first) if isinstance(method, InContext | Fluent) else None
        candidates = sum(cell.lacking for cell in cells.values()) * self.surplus / _LOCAL_YIELD
        passes = _CHECKS_PASSES + candidates * _CANDIDATE_PASSES
        if isinstance(settings := method.settings, LoopSettings) and not setup.saved:
            most = settings.max_updates * settings.batch_size or math.inf
            passes += _TRAINING_PASSES * min(most, settings.epochs * len(corpus))
        return {"prompt": prompt, "seconds": math.ceil(passes * _seconds_a_pass(method, corpus))}

    def prepare(self, cells: Cells) -> None:
        _ = self._generator

    def answer(self, turns: Sequence[Turn], cells: Cells) -> None:
        release_freed_memory()
        grid, seed = self._generator.grid, self.setup.seed
        requests = [Request(self._own_spelling(grid, cell), "", n, seed) for cell, n in turns]
        tidied = map(self._tidy, self._generator.write(requests))
        self.record({turn: Response([text] if text else []) for turn, text in zip(turns, tidied)})

    @cached_property
    def _training(self) -> Train:
        return Train(self.setup.recipe.method.name, self.corpus, self.setup.recipe, self.setup.seed)

    @cached_property
    def _generator(self) -> Generator:
        if self.setup.saved:
            return self.setup.saved.with_recipe(self.setup.recipe)
        job, device = self._training, self.setup.device
        return job.generator(self.store.finished(job, device), device)

    def _own_spelling(self, grid: Grid, cell: Combination) -> Combination:
        """A saved generator may order or spell the table's aspects otherwise."""
        return grid.combination(self.corpus.grid.named(cell))

    def _tidy(self, text: str) -> str:
        """A text that ran into the length limit goes back to its last sentence end. One that
        splits a character between tokens becomes empty."""
        [tokens] = self._generator.method.backbone.encode([text])
        if len(tokens) >= self.setup.recipe.generation.max_tokens:
            whole = re.match(r".*(?:[.!?](?=\s|$)|[\u3002\uff01\uff1f])", text, re.DOTALL)
            text = whole[0] if whole else text.rstrip("\N{REPLACEMENT CHARACTER}")
        return "" if "\N{REPLACEMENT CHARACTER}" in text else CONTROL.sub("", text).strip()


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
