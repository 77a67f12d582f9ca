"""The filter that gives any method drafts. It is fitted on seen text, and reads finished texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from mctg.core.grid import Combination, Grid
from mctg.core.hashing import derive_seed
from mctg.core.storage import DamagedFileError
from mctg.data.corpus import Corpus
from mctg.lm.backbone import Backbone
from mctg.lm.batching import masked_mean
from mctg.lm.loading import ModelRef, load_tensors, save_tensors
from mctg.lm.sampler import Request
from mctg.lm.states import read_all
from mctg.lm.tokens import SpecialTokens
from mctg.methods.drafts.choosing import COPY_PENALTY, Drafting, best_of, text_marks
from mctg.methods.drafts.guide import Guide, folds_of, log_chances, one_hot
from mctg.methods.reading import balanced_sample, joined

FILTER = "filter.safetensors"
_MAX_POSITIONS = 40_000


@dataclass(frozen=True)
class Reader:
    """The frozen model through which a filter reads. A method may tune its own backbone, or hook
    into it, so the filter loads the pretrained one for itself."""

    model: ModelRef
    tokens: SpecialTokens
    frozen_dtype: str
    max_tokens: int

    def load(self, device: str) -> Backbone:
        return Backbone(self.model, device, self.frozen_dtype, self.tokens)

    @torch.no_grad()
    def pool(self, backbone: Backbone, texts: Sequence[str]) -> Tensor:
        """[text, width], on the CPU: the mean state of each text's tokens."""
        tokens = backbone.encode(texts, min(self.max_tokens, backbone.context - 1))
        order, means = [], []
        for rows, output, mask in read_all(backbone, tokens, layers=True):
            # The start token's state is the same for all texts, and an outlier.
            states = joined(output.last_hidden_state, output.hidden_states)[:, 1:]
            means.append(masked_mean(states, mask[:, 1:]).cpu())
            order += rows
        return torch.cat(means)[torch.tensor(order).argsort()]


class DraftFilter(nn.Module):
    """A draft x for the combination c scores the sum over aspects i of log p(c_i | x, the rest of
    c), under a `Guide` on the reader's standardised mean state."""

    mean: Tensor
    deviation: Tensor
    known_texts: Tensor

    def __init__(self, reader: Reader, grid: Grid, width: int, known: Tensor, device: str) -> None:
        super().__init__()
        self.reader, self.grid, self.device = reader, grid, device
        self.guide = Guide(width, grid)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))
        self.register_buffer("known_texts", known)

    @classmethod
    def fit(cls, reader: Reader, seen: Corpus, device: str) -> "DraftFilter":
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
    def read(cls, folder: Path, reader: Reader, grid: Grid, device: str) -> "DraftFilter":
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
        copies = torch.isin(text_marks(texts), self.known_texts)
        blank = torch.tensor([not text.strip() for text in texts])
        return torch.where(copies | blank, chances - COPY_PENALTY, chances).tolist()

    def choose(
        self,
        requests: Sequence[Request],
        write: Callable[[Sequence[Request]], list[str]],
        most: int,
        drafting: Drafting,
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
