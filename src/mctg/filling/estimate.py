"""What a job would ask its writer, and roughly what that would cost. Nothing is trained or sent."""

import math
import time
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import torch

from mctg.core.grid import Combination
from mctg.core.settings import LoopSettings
from mctg.data.corpus import Corpus
from mctg.filling.cells import Cell
from mctg.filling.job import Job
from mctg.filling.writers import LocalWriter
from mctg.methods.base import Method
from mctg.methods.fluent import Fluent
from mctg.methods.in_context import InContext
from mctg.training.loop import Session

_ENDPOINT_YIELD, _LOCAL_YIELD = 0.8, 0.35
# What a text costs, in passes of the backbone over it.
_TRAINING_PASSES, _CANDIDATE_PASSES = 3, 6
# Fitting the two checks costs about as much on any table, since their updates are capped.
_CHECKS_PASSES = 4000
_TIMED_TEXTS = 16


def estimate(job: Job, corpus: Corpus, cells: Mapping[Combination, Cell]) -> dict[str, Any]:
    """A sample prompt, with requests and tokens for an endpoint or seconds for a local writer."""
    first = next(iter(cells))
    if job.api:
        writer = job.endpoint_writer(corpus)
        good_a_request = _ENDPOINT_YIELD * writer.texts_an_ask
        requests = {
            c: math.ceil(cell.needed * writer.surplus / good_a_request) for c, cell in cells.items()
        }
        tokens = sum(count * writer.expected_tokens((c, 0)) for c, count in requests.items())
        prompt = writer.prompt((first, 0))
        return {"prompt": prompt, "requests": sum(requests.values()), "tokens": tokens}
    method = job.saved.method if job.saved else job.recipe.build(corpus.grid, job.device)
    if isinstance(method, InContext) and not job.saved:
        method.fit(corpus, Session(job.seed))  # It only picks its demonstrations.
    asked = method.grid.combination(corpus.grid.named(first))
    opening = method.prompt(asked) if isinstance(method, InContext | Fluent) else None
    candidates = sum(cell.needed for cell in cells.values()) * LocalWriter.surplus / _LOCAL_YIELD
    passes = _CHECKS_PASSES + candidates * _CANDIDATE_PASSES
    if isinstance(settings := method.settings, LoopSettings) and not job.saved:
        most = settings.max_updates * settings.batch_size or math.inf
        passes += _TRAINING_PASSES * min(most, settings.epochs * len(corpus))
    return {"prompt": opening, "seconds": math.ceil(passes * _seconds_a_pass(method, corpus))}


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
