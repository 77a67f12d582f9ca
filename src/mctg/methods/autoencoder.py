"""The autoencoder that Dis-Lens and Prior share (Gu et al., 2022)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.grid import Combination
from mctg.core.settings import FrozenSettings, LoopSettings
from mctg.data.corpus import Corpus
from mctg.lm.layers import Linear
from mctg.lm.prefix import Prefix
from mctg.lm.sampler import Request
from mctg.methods.contract import Method
from mctg.training.classifier import Encoder, labels_of
from mctg.training.loop import Session, Stats, Update, descend, optimise
from mctg.training.schedule import shuffled

NOISE = 1e-3


class AutoencoderSettings(FrozenSettings, LoopSettings):
    encoder: str = Field("google-bert/bert-base-uncased", description="hub id or folder")
    latent_width: int = Field(768, ge=2, description="dimensions of the code z")
    prefix_length: int = Field(20, ge=1, description="slots that z is mapped to")
    latent_dropout: float = Field(0.1, ge=0, lt=1, description="after both maps")


def aspect_heads(width: int, shape: Sequence[int]) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, n)) for n in shape
    )


def gap_loss(mean: Tensor, others: Tensor) -> Tensor:
    """10 * the sum over the other aspects of the MSE between their mean code and this one."""
    return 10 * (others - mean).square().mean(-1).sum()


class Autoencoder(Method):
    """Encodes a text as a code z, from which the frozen model can write it again.

    A subclass says, in `code_for`, which code to decode for a request.
    """

    Settings = AutoencoderSettings
    aspect_means: Tensor
    aspect_known: Tensor

    def build(self) -> None:
        settings, device = self.settings, self.backbone.device
        self.encoder = Encoder.pretrained(self.models["encoder"], settings.max_tokens, device)
        self.to_code = nn.Linear(self.encoder.width, settings.latent_width)
        slots = settings.prefix_length * math.prod(self.backbone.slot_shape)
        self.to_slots = Linear(settings.latent_width, slots)
        self.drop = nn.Dropout(settings.latent_dropout)
        self.heads = aspect_heads(settings.latent_width, self.grid.shape)
        self.register_buffer("aspect_means", torch.zeros(len(self.heads), settings.latent_width))
        self.register_buffer("aspect_known", torch.zeros(len(self.heads), dtype=torch.bool))

    def code_for(self, request: Request, rng: np.random.Generator) -> Tensor:
        raise NotImplementedError

    def codes_of(self, texts: Sequence[str]) -> Tensor:
        return torch.tanh(self.to_code(self.encoder(self.encoder.tokenize(texts))).float())

    def code_prefix(self, codes: Tensor) -> Prefix:
        slots = self.drop(self.to_slots(codes)).view(len(codes), -1, *self.backbone.slot_shape)
        return self.backbone.slot_prefix(slots, take_positions=True)

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        """A combination has no one code, so this has only the shape of a real prefix."""
        return self.code_prefix(self.aspect_means.mean(0).expand(len(combinations), -1))

    def request_prefix(self, requests: Sequence[Request]) -> Prefix:
        codes = [self.code_for(request, np.random.default_rng(request.key)) for request in requests]
        return self.code_prefix(torch.stack(codes))

    def reconstruction(self, codes: Tensor, texts: Sequence[str]) -> Tensor:
        tokens = self.encode(texts)
        return self.backbone.nll(self.code_prefix(codes), tokens).sum() / sum(map(len, tokens))

    def fit_autoencoder(self, corpus: Corpus, session: Session) -> Stats:
        training, held_out = corpus.divide(self.settings.validation)
        labels = labels_of(training, self.backbone.device)

        def loss(update: Update) -> Tensor:
            """Each batch is labelled for one aspect only."""
            aspect = int(update.rng.integers(len(self.heads)))
            texts = [training.texts[row] for row in update.rows]
            codes = self.drop(self.codes_of(texts))
            head = functional.cross_entropy(self.heads[aspect](codes), labels[update.rows, aspect])
            self.aspect_known[aspect] = False
            gap = gap_loss(codes.mean(0), self.aspect_means[self.aspect_known.clone()])
            self.aspect_means[aspect], self.aspect_known[aspect] = codes.mean(0).detach(), True
            head_weight = 0.05 if head < 0.1 else 0.2
            nll = self.reconstruction(codes + NOISE * torch.randn_like(codes), texts)
            return (0.7 - head_weight) * nll + head_weight * head + 0.3 * gap

        def validate() -> float:
            size = self.settings.batch_size
            parts = [
                held_out.texts[start : start + size] for start in range(0, len(held_out), size)
            ]
            return sum(
                len(p) * float(self.reconstruction(self.codes_of(p), p)) for p in parts
            ) / len(held_out)

        return optimise(
            self,
            descend(loss),
            lambda rng: shuffled(range(len(training)), self.settings.batch_size, rng),
            self.settings,
            session,
            validate if held_out else None,
            "autoencoder",
        )
