"""Best of N: write several drafts of a text, and keep one that a filter finds right."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from mctg.core.grid import Combination, Grid
from mctg.core.hashing import derive_seed
from mctg.core.storage import DamagedFileError
from mctg.data.corpus import Corpus, canonical
from mctg.lm.backbone import Backbone
from mctg.lm.models import ModelRef, SpecialTokens, load_tensors, save_tensors
from mctg.lm.sampler import Request
from mctg.lm.states import balanced_sample, pooled_states
from mctg.methods.draft_classifier import Guide, folds_of, log_chances, one_hot

CONFIDENCE = 0.9
_COPY_PENALTY = 100
"""In nats, so that a copy of a training text loses to any new draft."""

T = TypeVar("T")
Drafter = Callable[[Sequence[Request], int], Iterable[tuple[str, float]]]
"""From requests and a draft's number to texts, each with the log-probability that it is right."""

FILTER = "filter.safetensors"
_MAX_POSITIONS = 40_000


@dataclass(frozen=True)
class DraftPolicy:
    """How a method's drafts are asked for."""

    confidence: float = CONFIDENCE
    least_batch: int = 1
    """Where so many texts take little longer than one, later drafts are written ahead of need."""
    penalty: Callable[[str], float] = lambda _: 0
    """In nats, for flaws that the filter does not look for."""


def ranked(scores: Mapping[T, float], enough: float) -> tuple[list[T], list[T]]:
    """The one rule by which drafts are chosen: first those that score `enough`, in the order that
    they were written, and then the doubtful ones from the likeliest on.

    Always taking the likeliest would cost more, and would favour the same few phrases.
    """
    doubtful = (draft for draft, score in scores.items() if score < enough)
    sure = [draft for draft, score in scores.items() if score >= enough]
    return sure, sorted(doubtful, key=scores.__getitem__, reverse=True)


def best_of(
    requests: Sequence[Request], draft: Drafter, most: int, confidence: float = CONFIDENCE
) -> list[str]:
    """For each request, the first by `ranked` of at most `most` drafts."""
    enough = math.log(confidence)
    drafts: list[dict[str, float]] = [{} for _ in requests]
    for number in range(most):
        if not (rows := [row for row, own in enumerate(drafts) if not ranked(own, enough)[0]]):
            break
        for row, (text, score) in zip(rows, draft([requests[row] for row in rows], number)):
            drafts[row][text] = max(score, drafts[row].get(text, score))
    return [next(chain(*ranked(own, enough)), "") for own in drafts]


def draft_scores(texts: Sequence[str], chances: Tensor, known: Tensor) -> list[float]:
    """The log-probability that each text is right, less a penalty if it is a `known` one."""
    copies = torch.isin(text_marks(texts).to(known.device), known)
    return (chances - _COPY_PENALTY * copies).tolist()


def text_marks(texts: Iterable[str]) -> Tensor:
    """[text]: a number by which a copy is known, so that the texts need not be stored."""
    return torch.tensor([derive_seed(canonical(text)) for text in texts], dtype=torch.long)


@dataclass(frozen=True)
class FilterModel:
    """The frozen model through which a filter reads. A method may tune its own backbone, or hook
    into it, so the filter loads the pretrained one for itself."""

    model: ModelRef
    tokens: SpecialTokens
    frozen_dtype: str
    max_tokens: int

    def load(self, device: str) -> Backbone:
        return Backbone(self.model, device, self.frozen_dtype, self.tokens)

    def pool(self, backbone: Backbone, texts: Sequence[str]) -> Tensor:
        """[text, width], on the CPU: the mean state of each text's tokens."""
        tokens = backbone.encode(texts, min(self.max_tokens, backbone.context - 1))
        return pooled_states(backbone, tokens, two_layers=True).cpu()


class DraftFilter(nn.Module):
    """A draft x for the combination c scores the sum over aspects i of log p(c_i | x, the rest of
    c), under a `Guide` on the reader's standardised mean state."""

    mean: Tensor
    deviation: Tensor
    known_texts: Tensor

    def __init__(
        self, reader: FilterModel, grid: Grid, width: int, known: Tensor, device: str
    ) -> None:
        super().__init__()
        self.reader, self.grid, self.device = reader, grid, device
        self.guide = Guide(width, grid)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))
        self.register_buffer("known_texts", known)

    @classmethod
    def fit(cls, reader: FilterModel, seen: Corpus, device: str) -> "DraftFilter":
        """No seed is taken, so every method and seed on a backbone gets the same filter."""
        backbone = reader.load(device)
        read = balanced_sample(seen, reader.max_tokens, _MAX_POSITIONS, backbone, seed=0)
        pooled = reader.pool(backbone, read.texts)
        self = cls(reader, seen.grid, pooled.shape[1], text_marks(seen.texts).unique(), device)
        self.mean.copy_(pooled.mean(0))
        self.deviation.copy_(pooled.std(0, correction=0) + 1e-4)
        labels = one_hot(seen.grid, read.combinations)
        self.guide.cross_fit(self._standardise(pooled), labels, folds_of(read))
        return self

    @classmethod
    def read(cls, folder: Path, reader: FilterModel, grid: Grid, device: str) -> "DraftFilter":
        tensors = load_tensors(folder / FILTER)
        try:
            self = cls(reader, grid, len(tensors["mean"]), tensors["known_texts"], device)
            self.load_state_dict(tensors)
        except (KeyError, RuntimeError) as error:
            raise DamagedFileError(folder / FILTER) from error
        return self

    def save(self, folder: Path) -> None:
        save_tensors(folder / FILTER, self.state_dict())

    def scores(self, texts: Sequence[str], combinations: Sequence[Combination]) -> list[float]:
        """The log-probability that each text is new, and right in every aspect that was asked."""
        asked = one_hot(self.grid, combinations)
        logits = self.guide(self._standardise(self.reader.pool(self._backbone, texts)), asked)
        chances = log_chances(logits, asked, self.grid.shape).sum(1)
        known = torch.cat([self.known_texts, text_marks([""])])  # A blank text is no new one.
        return draft_scores(texts, chances, known)

    def choose(
        self,
        requests: Sequence[Request],
        write: Callable[[Sequence[Request]], list[str]],
        most: int,
        drafting: DraftPolicy,
    ) -> list[str]:
        """For each request, one of at most `most` texts from `write`."""
        written: dict[Request, tuple[str, float]] = {}

        def draft(asked: Sequence[Request], number: int) -> list[tuple[str, float]]:
            if lacking := [r for r in asked if _redrawn(r, number) not in written]:
                ahead = range(number, most)[: max(1, drafting.least_batch // len(lacking))]
                batch = [_redrawn(request, later) for later in ahead for request in lacking]
                texts = write(batch)
                scores = self.scores(texts, [request.combination for request in batch])
                for request, text, score in zip(batch, texts, scores):
                    written[request] = text, score - drafting.penalty(text)
            return [written[_redrawn(request, number)] for request in asked]

        return best_of(requests, draft, most, drafting.confidence)

    @cached_property
    def _backbone(self) -> Backbone:
        """Loaded at the first draft. It is not a submodule, so it is never saved."""
        return self.reader.load(self.device)

    def _standardise(self, pooled: Tensor) -> Tensor:
        return (pooled - self.mean) / self.deviation


def _redrawn(request: Request, number: int) -> Request:
    """The first draft is the text that the method writes without drafts."""
    return replace(request, seed=derive_seed(request.key, number) % 2**31) if number else request
