"""What compose trains: a shared adapter and a low-rank term for each attribute, all added to the
backbone's last state before its frozen output layer."""

from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.grid import Grid
from mctg.core.settings import FrozenSettings, LoopSettings
from mctg.lm.layers import Linear
from mctg.methods.compose.states import States

_CLAMP = 6


class ComposeSettings(FrozenSettings, LoopSettings):
    learning_rate: float = Field(1e-3, gt=0, description="peak rate of AdamW")
    epochs: int = Field(2, ge=1, description="passes over the stored states")
    batch_size: int = Field(256, ge=1, description="positions an update")
    max_updates: int = Field(1000, ge=0, description="cap on updates; 0 is none")
    weight_decay: float = Field(0.1, ge=0, description="not on biases")
    validation: float = Field(0.08, ge=0, le=0.5, description="share of rows kept out")
    max_positions: int = Field(120_000, ge=1, description="states stored; it bounds memory")
    adapter_width: int = Field(256, ge=1, description="of the shared adapter")
    rank: int = Field(16, ge=0, description="of an attribute's term")
    head_dropout: float = Field(0.3, ge=0, lt=1)
    sparsity: float = Field(0.1, ge=0, description="the penalty on a term's size, in nats")
    balance: float = Field(0.5, ge=0, le=1, description="how far rare attributes are weighted up")
    use_names: bool = Field(True, description="let attribute names part confounded aspects")
    strength: float = Field(10.0, ge=0, description="0 is no control, 1 as trained, more guides")
    strengths: dict[str, NonNegativeFloat] = Field(default_factory=dict, description="by aspect")
    memory: float = Field(0.75, ge=0, le=1, description="evidence kept from one token to the next")
    plausible: float = Field(0.004, ge=0, le=1, description="least chance, against the likeliest")
    ramp: int = Field(8, ge=1, description="tokens over which guidance reaches its strength")
    pacing: float = Field(0.3, ge=0, description="the backbone's say, for a nat of excess surprise")
    best_of: int = Field(4, ge=1, description="N, the most drafts of a text")
    confidence: float = Field(0.9, gt=0, le=1, description="a draft this likely right is kept")


def centring(grid: Grid) -> Tensor:
    """[attribute, attribute]: takes from each attribute's term the mean over its aspect."""
    return torch.block_diag(*(torch.eye(n) - 1 / n for n in grid.shape))  # type: ignore[no-any-return]


class AdditiveHead(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int, width: int, attributes: int, settings: ComposeSettings) -> None:
        super().__init__()
        self.width, self.attributes = width, attributes
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))
        self.hidden = Linear(inputs, settings.adapter_width)
        self.drop = nn.Dropout(settings.head_dropout)
        self.shared = Linear(settings.adapter_width, width)
        self.codes = nn.Parameter(
            0.02 * torch.randn(attributes * settings.rank, settings.adapter_width)
        )
        self.directions = nn.Parameter(torch.zeros(attributes, 1 + settings.rank, width))
        nn.init.zeros_(self.shared.weight)
        nn.init.zeros_(self.shared.bias)

    def measure(self, states: States) -> None:
        """Learn the scale of each dimension; a few of GPT-2's are a hundred times the rest."""
        rows = states.started.nonzero()[:, 0]
        if len(rows):
            sampled = states.vectors[rows[:: max(1, len(rows) // 8192)]].float()
            self.mean.copy_(sampled.mean(0))
            self.deviation.copy_(sampled.std(0, correction=0) + 1e-2)

    def standardise(self, vectors: Tensor) -> Tensor:
        return ((vectors.float() - self.mean) / self.deviation).clamp(-_CLAMP, _CLAMP)

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The adapted last state, and [row, attribute, 1 + rank] weights of `directions`.

        An attribute's first direction has the weight 1, whatever the context.
        """
        hidden = self.drop(functional.gelu(self.hidden(self.standardise(vectors))))
        codes = functional.linear(hidden, self.codes).view(
            len(hidden), self.attributes, self.directions.shape[1] - 1
        )
        adapted = vectors[:, : self.width].float() + self.shared(hidden)
        return adapted, functional.pad(codes, (1, 0), value=1)

    def terms(self, codes: Tensor, coefficients: Tensor, shape: Sequence[int]) -> Tensor:
        """[row, aspect, width]: each aspect's term under [row, attribute] `coefficients`."""
        weighted = (codes * coefficients[..., None]).split(list(shape), 1)
        parts = zip(weighted, self.directions.split(list(shape)))
        return torch.stack([w.flatten(1) @ d.flatten(0, 1) for w, d in parts], 1).float()
