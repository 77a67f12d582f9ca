"""A check on finished texts: Gaussian classes with additive means over a text's mean state."""

import torch
from torch import Tensor, nn

from mctg.core.grid import Grid

_SHRINKAGE = 1.0
_RIDGE = 1e-2


class Guide(nn.Module):
    """All combinations share one covariance, so the evidence for each attribute is linear."""

    weight: Tensor
    bias: Tensor
    interaction: Tensor

    def __init__(self, width: int, grid: Grid) -> None:
        super().__init__()
        self.grid, attributes = grid, sum(grid.shape)
        self.register_buffer("weight", torch.zeros(attributes, width))
        self.register_buffer("bias", torch.zeros(attributes))
        self.register_buffer("interaction", torch.zeros(attributes, attributes))

    def fit(self, pooled: Tensor, labels: Tensor, held_out: Tensor) -> None:
        """From [text, width] states and one-hot labels. `held_out` rows set its confidence."""
        x, y = pooled[~held_out].cpu().double(), labels[~held_out].cpu().double()
        centre = x.mean(0)
        means = torch.linalg.solve(y.T @ y + _RIDGE * torch.eye(y.shape[1]), y.T @ (x - centre))
        residuals = x - centre - y @ means
        covariance = residuals.T @ residuals / len(x)
        covariance += (_SHRINKAGE * covariance.diag().mean() + 1e-6) * torch.eye(len(covariance))
        weight = torch.linalg.solve(covariance, means.T).T
        products = weight @ means.T
        same_aspect = torch.block_diag(*(torch.ones(n, n) for n in self.grid.shape))
        self.weight.copy_(weight)
        self.bias.copy_(-weight @ centre - products.diag() / 2)
        self.interaction.copy_(-products * (1 - same_aspect))
        # With more dimensions than it has texts for, it is far too sure of itself.
        scales = torch.logspace(-2, 0, 15, device=pooled.device)[:, None, None]
        scaled = (scales * self(pooled[held_out], labels[held_out])).split(self.grid.shape, -1)
        factors = [
            scales.flatten()[(logits.log_softmax(-1) * truth).sum((1, 2)).argmax()].expand(
                truth.shape[1]
            )
            for logits, truth in zip(scaled, labels[held_out].split(self.grid.shape, -1))
        ]
        factor = torch.cat(factors)
        self.weight *= factor[:, None]
        self.bias *= factor
        self.interaction *= factor[:, None]

    def forward(self, pooled: Tensor, asked: Tensor) -> Tensor:
        """[text, attribute] logits within each aspect, given that the others are as `asked`."""
        return pooled @ self.weight.T + self.bias + asked @ self.interaction.T
