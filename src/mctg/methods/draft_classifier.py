"""A check on finished texts: Gaussian classes with additive means over a text's mean state."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mctg.core.grid import Combination, Grid
from mctg.data.corpus import Corpus

_SHRINKAGE = 1.0
_RIDGE = 1e-2
_FOLDS = 5
LEAST_HELD_OUT = 40
"""Fewer held-out rows than this cannot calibrate a guide, so it is cross-fitted."""


def one_hot(grid: Grid, combinations: Sequence[Combination]) -> Tensor:
    """[row, attribute], with nothing set for an aspect that is left open."""
    columns = {pair: column for column, pair in enumerate(grid.attributes())}
    hot = torch.zeros(len(combinations), len(columns))
    for row, combination in enumerate(combinations):
        hot[row, [columns[pair] for pair in zip(grid.aspects, combination) if pair[1]]] = 1
    return hot


def log_chances(logits: Tensor, asked: Tensor, shape: Sequence[int]) -> Tensor:
    """[row, aspect, ...]: the log-probability of each asked attribute under [row, attribute, ...]
    `logits`. An aspect that is left open has 0."""
    asked = asked.view(*asked.shape, *[1] * (logits.ndim - 2))
    parts = zip(logits.split(list(shape), 1), asked.split(list(shape), 1))
    return torch.stack([(part.log_softmax(1) * wanted).sum(1) for part, wanted in parts], 1)


def folds_of(corpus: Corpus) -> Tensor:
    """[row]: a fold for each. Groups are dealt out whole, cell after cell."""
    groups = dict.fromkeys(group for _, group in sorted(zip(corpus.combinations, corpus.groups)))
    fold = {group: turn % _FOLDS for turn, group in enumerate(groups)}
    return torch.tensor([fold[group] for group in corpus.groups])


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
        self._estimate(pooled[~held_out], labels[~held_out])
        self._calibrate(self(pooled[held_out], labels[held_out]), labels[held_out])

    def cross_fit(self, pooled: Tensor, labels: Tensor, folds: Tensor) -> None:
        """The same for a thin table, in which every row is needed both to fit and to calibrate.

        Each row's logits come from a guide that was fitted on the other `folds`.
        """
        logits = torch.zeros_like(labels)
        for fold in folds.unique():
            if not (own := folds == fold).all():
                self._estimate(pooled[~own], labels[~own])
                logits[own] = self(pooled[own], labels[own])
        self._estimate(pooled, labels)
        # As in Platt scaling, n rows that are all right vouch for (n + 1) / (n + 2), not for 1.
        doubt = 1 / (len(labels) + 2)
        others = torch.cat([labels.new_full((n,), n - 1) for n in self.grid.shape])
        self._calibrate(logits, labels * (1 - doubt) + (1 - labels) * doubt / others)

    def _estimate(self, pooled: Tensor, labels: Tensor) -> None:
        x, y = pooled.cpu().double(), labels.cpu().double()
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

    def _calibrate(self, logits: Tensor, targets: Tensor) -> None:
        """Scale each aspect's logits so that they give `targets` the highest likelihood. With
        more dimensions than it has texts for, the guide is otherwise far too sure of itself."""
        scales = torch.logspace(-2, 0, 15).to(logits.device)  # MPS has no logspace.
        scaled = (scales[:, None, None] * logits).split(self.grid.shape, -1)
        factor = torch.cat(
            [
                scales[(part.log_softmax(-1) * truth).sum((1, 2)).argmax()].expand(truth.shape[1])
                for part, truth in zip(scaled, targets.split(self.grid.shape, -1))
            ]
        )
        self.weight *= factor[:, None]
        self.bias *= factor
        self.interaction *= factor[:, None]

    def forward(self, pooled: Tensor, asked: Tensor) -> Tensor:
        """[text, attribute] logits within each aspect, given that the others are as `asked`."""
        return pooled @ self.weight.T + self.bias + asked @ self.interaction.T
