"""What compose trains: a shared adapter and a low-rank term for each attribute, all added to the
backbone's last state before its frozen output layer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.grid import Grid
from mctg.lm.kernels import Linear
from mctg.methods.compose.reading import States
from mctg.methods.compose.settings import ComposeSettings

_CLAMP = 6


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
