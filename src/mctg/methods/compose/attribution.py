"""Divide each token's effect among aspects that the seen combinations confound.

If every positive text is about books, the data cannot say whether "author" marks the sentiment or
the topic. Two other things can: what the backbone expects after being told an attribute's name,
and the fact that a word seldom marks more than one thing. They set a Gaussian prior on each
token's effects, and the learnt terms are replaced by their posterior mean given their sums on the
seen combinations. Those sums do not change, so neither does any combination that they determine.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor
from torch.nn import functional

from mctg.core.grid import Grid
from mctg.lm.backbone import Backbone
from mctg.lm.batching import Tokens
from mctg.methods.compose.head import centring

_TEMPLATES = ("{aspect}: {name}\n", "A text in the {name} {aspect}:\n")
_CONTEXTS, _CONTEXT_TOKENS = 12, 12
_PSEUDO_COUNT = 1.0
_TELLING_NAME = 0.25  # A name that explains this share of the spread is trusted in full.
_FLOOR = 0.1
_ROUNDS = 4


@dataclass(frozen=True)
class Attribution:
    """For each token, effects = mixing @ learnt terms + offset. All share the last effect."""

    mixing: Tensor
    """[token, attribute + 1, attribute]."""
    offset: Tensor
    """[token, attribute + 1]."""


def identified_aspects(design: Tensor, grid: Grid) -> Tensor:
    """[aspect]: whether the one-hot [cell, attribute] `design` fixes its attributes' effects."""
    design = design.double()
    residual = centring(grid).double() @ (
        torch.eye(design.shape[1]) - torch.linalg.pinv(design) @ design
    )
    return torch.stack([rows.abs().max() < 1e-5 for rows in residual.split(grid.shape)])


@torch.no_grad()
def name_shifts(
    backbone: Backbone, grid: Grid, texts: Sequence[Tokens], vocabulary: Tensor
) -> Tensor:
    """[attribute, token]: how naming an attribute moves the backbone's logits over some texts."""
    contexts = [text[:_CONTEXT_TOKENS] for text in texts[:: max(1, len(texts) // _CONTEXTS)]]
    states = []
    for aspect, attribute in grid.attributes():
        words = {"aspect": aspect.replace("_", " "), "name": grid.word(aspect, attribute).lower()}
        prefix = backbone.token_prefix(backbone.encode([t.format(**words) for t in _TEMPLATES]))
        rows = [row for row in range(len(prefix)) for _ in contexts]
        output, mask = backbone.read(prefix.select(rows), contexts * len(prefix))
        states.append(output.last_hidden_state[mask].mean(0))
    return centring(grid) @ backbone.logits(torch.stack(states))[:, vocabulary].cpu()


def attribute_effects(counts: Tensor, design: Tensor, shifts: Tensor, grid: Grid) -> Attribution:
    """From [cell, token] counts, the cells' one-hot `design`, and `name_shifts` (or zeros)."""
    counts, design, shifts, centre = (t.double() for t in (counts, design, shifts, centring(grid)))
    totals = counts.sum(1, keepdim=True)
    smoothed = counts + _PSEUDO_COUNT * totals / totals.mean()
    rates = (smoothed / totals).log()
    observed, noise = (rates - rates.mean(0)).T, 1 / smoothed.T
    weights = counts.sum(0).sqrt() / counts.sum(0).sqrt().sum()
    spread = (weights @ observed.square().mean(1)).clamp(min=1e-6)

    shifts = shifts - (shifts @ weights)[:, None]
    scales, trust = _fit_names(observed, design, shifts, weights, grid)
    trust = (trust / spread.sqrt() / _TELLING_NAME).clamp(max=1)
    mean = (scales[:, None] * shifts).T
    # Where a name is telling, a token that it does not move is unlikely to belong to its aspect.
    prior = spread * (1 - (1 - _FLOOR) * trust) * _FLOOR + mean.square()

    sums = functional.pad(design @ centre, (0, 1), value=1)
    basis = torch.block_diag(centre, centre.new_ones(1, 1))
    mean = functional.pad(mean, (0, 1))

    def gain(variance: Tensor, noise: Tensor) -> Tensor:
        """[token, effect, cell]: how each cell's surprise is shared out among the effects."""
        wide = functional.pad(variance, (0, 1), value=float(100 * spread))
        cross = basis @ (wide[..., None] * sums.T)
        return torch.linalg.solve(sums @ cross + torch.diag_embed(noise), cross.mT).mT  # type: ignore[no-any-return]

    variance, surprise = prior, (observed - mean @ sums.T)[..., None]
    for _ in range(_ROUNDS):  # Each round favours the effects that already explain the most.
        variance = prior + (mean + (gain(variance, noise) @ surprise)[..., 0])[:, :-1].square()
    kept = gain(variance, torch.full_like(noise, float(1e-6 * spread))) @ sums
    return Attribution(kept[..., :-1].float(), (mean - (kept @ mean[..., None])[..., 0]).float())


def _fit_names(
    observed: Tensor, design: Tensor, shifts: Tensor, weights: Tensor, grid: Grid
) -> tuple[Tensor, Tensor]:
    """For each attribute, the scale at which its aspect's name shifts best explain the cells'
    token rates, and the spread that they then explain. A meaningless name gets about 0."""
    parts = zip((design - design.mean(0)).split(grid.shape, 1), shifts.split(grid.shape))
    root = weights.sqrt()[:, None] / len(design) ** 0.5
    predicted = torch.stack([(root * (cells @ rows).T).flatten() for cells, rows in parts], 1)
    scales = torch.from_numpy(
        np.asarray(nnls(predicted.numpy(), (root * observed).flatten().numpy())[0])
    )
    repeats = torch.tensor(grid.shape)
    return scales.repeat_interleave(repeats), (scales * predicted.norm(dim=0)).repeat_interleave(
        repeats
    )
