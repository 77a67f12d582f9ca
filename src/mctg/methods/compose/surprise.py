"""How much the seen text surprises the frozen backbone, so that drafts can keep pace with it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.grid import Grid
from mctg.lm.kernels import head_nll
from mctg.methods.compose.head import centring
from mctg.methods.compose.reading import States

_STAGES = 8
_SAMPLED_POSITIONS = 16_384
_RIDGE = 10.0


class UsualSurprise(nn.Module):
    """A token's expected NLL: a level for its place in the text, plus a term for each attribute."""

    weight: Tensor

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        self.register_buffer("weight", torch.zeros(1 + _STAGES + sum(grid.shape)))

    def fit(
        self, states: States, rows: Tensor, output: Tensor, targets: Tensor, labels: Tensor
    ) -> None:
        """From some `rows` of `states`. `targets` index `output`, and `labels` has a row a text."""
        if not len(rows):
            return
        rows = rows[:: max(1, len(rows) // _SAMPLED_POSITIONS)]
        nll = [
            head_nll(states.vectors[part, : output.shape[1]].float(), output, targets[part])
            for part in rows.split(1024)
        ]
        x = self._features(states.place[rows], labels[states.text[rows]]).cpu().double()
        y = torch.cat(nll).cpu().double()
        weight = torch.linalg.solve(x.T @ x + _RIDGE * torch.eye(x.shape[1]), x.T @ (y - y.mean()))
        weight[0] += y.mean()
        self.weight.copy_(weight)

    def forward(self, places: Tensor, labels: Tensor) -> Tensor:
        return (self._features(places, labels) * self.weight).sum(1)

    def _features(self, places: Tensor, labels: Tensor) -> Tensor:
        stages = (places + 1).log2().long().clamp(max=_STAGES - 1)
        parts = [functional.one_hot(stages, _STAGES), labels @ centring(self.grid).to(labels)]
        return functional.pad(torch.cat([part.float() for part in parts], 1), (1, 0), value=1)
