"""Activation steering by differences of means (after Turner et al., 2023; Rimsky et al., 2024).

With m(x) the mean residual state of a text x after one layer, the vector of an attribute a is

    v(a) = mean of m(x) over texts with a  -  mean of m(x) over the other texts.

Decoding adds strength * (sum of v(a) over the asked attributes) to the residual stream there.
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from mctg.core.grid import Combination
from mctg.core.settings import FrozenSettings
from mctg.data.corpus import Corpus
from mctg.lm.batches import masked_mean
from mctg.lm.prefix import Prefix, find_layer
from mctg.lm.states import read_all
from mctg.methods.contract import Method
from mctg.training.loop import Session


class MeanDifferenceSettings(FrozenSettings):
    layer: int | None = Field(None, description="steer after it, from 0; unset is the middle")
    strength: float = Field(1.0, ge=0, description="the multiple of the vectors that is added")


class MeanDifference(Method):
    """Add each attribute's difference of mean states to the frozen model's residual stream."""

    Settings = MeanDifferenceSettings
    decoding_settings = ("strength",)
    partial_combinations = True
    vectors: Tensor

    def build(self) -> None:
        config, chosen = self.backbone.config, self.settings.layer
        self.layer = (config.num_hidden_layers - 1) // 2 if chosen is None else chosen
        find_layer(self.backbone.body, self.layer)
        self.register_buffer("vectors", torch.zeros(sum(self.grid.shape), config.hidden_size))

    @torch.no_grad()
    def fit(self, corpus: Corpus, session: Session) -> None:
        texts = self.backbone.encode(corpus.texts, self.settings.max_tokens)
        labels = self.one_hot(corpus.combinations)
        sides = torch.stack([labels, 1 - labels], 1)
        sums = self.vectors.new_zeros(2, *self.vectors.shape)

        def record(states: Tensor, mask: Tensor, rows: Tensor) -> None:
            # The start token's state is the same for every text, and far larger than the rest.
            means = masked_mean(states[:, 1:], mask[:, 1:])
            sums.add_(torch.einsum("rsa,rw->saw", rows, means))

        prefix = self.backbone.no_prefix(len(texts)).with_hook(self.layer, record, sides)
        for _ in read_all(self.backbone, texts, prefix=prefix):
            pass
        counts = sides.sum(0)[..., None]
        with_it, without = sums / counts.clamp(min=1)
        self.vectors.copy_((with_it - without) * (counts > 0).all(0))

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        shifts = self.settings.strength * self.one_hot(combinations) @ self.vectors
        return self.backbone.no_prefix(len(combinations)).with_hook(self.layer, _add, shifts)


def _add(states: Tensor, mask: Tensor, shifts: Tensor) -> Tensor:
    return states + shifts[:, None]
