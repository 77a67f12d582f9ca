"""Divide each token's effect among aspects that the seen combinations confound.

If every positive text is about books, the data cannot say whether "author" marks the sentiment or
the topic. So each token is taken to mark mainly one aspect, or none. Three things say which: its
rates in the seen cells, how naming an attribute moves the backbone's logit for it, and what the
tokens that the backbone finds similar mark. That sets a Gaussian prior on its effects, and the
learnt terms are replaced by their posterior mean given their sums on the seen combinations. Those
sums do not change, so neither does any combination that they determine.

With e the learnt effects, A e their sums on the seen combinations, and N(m, S) the prior, the new
effects are m + S A' (A S A')^-1 A (e - m).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mctg.core.grid import Grid
from mctg.lm.backbone import Backbone
from mctg.lm.batches import Tokens
from mctg.methods.compose.head import centring

_TEMPLATES = ("{aspect}: {name}\n", "In the {name},")
_CONTEXTS, _CONTEXT_TOKENS = 12, 12
_PSEUDO_COUNT = 1.0
# The variance of an effect, as a multiple of that of all tokens' log rates between cells.
_MARKED, _UNMARKED = 2.0, 0.1
_NEIGHBOURS, _NEIGHBOUR_POOL, _NEIGHBOUR_PULL = 12, 2000, 0.7
_ROUNDS = 8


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


def attribute_effects(
    counts: Tensor, design: Tensor, shifts: Tensor, embeddings: Tensor, grid: Grid
) -> Attribution:
    """From [cell, token] counts, the cells' one-hot `design`, `name_shifts` (or zeros), and the
    tokens' rows of the output layer."""
    counts, design, shifts, centre = (t.double() for t in (counts, design, shifts, centring(grid)))
    totals = counts.sum(1, keepdim=True)
    smoothed = counts + _PSEUDO_COUNT * totals / totals.mean()
    rates = (smoothed / totals).log()
    rates = rates - rates.mean(0)
    weights = counts.sum(0).sqrt() / counts.sum(0).sqrt().sum()
    spread = float((rates.square().mean(0) @ weights).clamp(min=1e-6))

    # An effect for each attribute, and a last one that all cells share.
    sums = functional.pad(design @ centre, (0, 1), value=1)
    shifts = functional.pad((shifts - (shifts @ weights)[:, None]).T, (0, 1))
    marks = torch.block_diag(*(sums.new_ones(1, n) for n in grid.shape), sums.new_zeros(1, 1))
    variances = spread * (_UNMARKED + _MARKED * marks)
    variances[:, -1] = 100 * spread

    information = (smoothed.T @ (sums[:, :, None] * sums[:, None]).flatten(1)).unflatten(
        1, (sums.shape[1], -1)
    )
    score = (smoothed * rates).T @ sums
    fits = [
        _fit(information, score, shifts * marked, variance)
        for marked, variance in zip(marks, variances)
    ]
    chances, scales = _what_is_marked(torch.stack(fits, 1), weights, embeddings)

    mean = (chances.T * scales) @ marks * shifts
    _, sizes, axes = torch.linalg.svd(sums, full_matrices=False)
    fixed = axes[sizes > 1e-6]
    cross = (chances.T @ variances)[..., None] * fixed.T
    basis = torch.block_diag(centre, centre.new_ones(1, 1))
    kept = basis @ cross @ torch.linalg.solve(fixed @ cross, fixed)
    return Attribution(kept[..., :-1].float(), (mean - (kept @ mean[..., None])[..., 0]).float())


def _fit(information: Tensor, score: Tensor, shifts: Tensor, variance: Tensor) -> Tensor:
    """[3, token]: c, b and a, where effects drawn around s * `shifts` with this `variance` give a
    token's rates the log-likelihood c + b * s - a * s**2 / 2, up to a constant of the token."""
    precision = information + variance.reciprocal().diag()
    pulled = (information @ shifts[..., None])[..., 0]
    own, named = torch.linalg.solve(precision, torch.stack([score, pulled], 2)).unbind(2)
    c = ((score * own).sum(1) - precision.logdet() - variance.log().sum()) / 2
    return torch.stack([c, (score * (shifts - named)).sum(1), (pulled * (shifts - named)).sum(1)])


def _what_is_marked(fits: Tensor, weights: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """By EM: the [aspect or none, token] chances, and the scale of each aspect's name shifts.

    Names that explain nothing get a scale near 0.
    """
    unit = functional.normalize(embeddings - embeddings.mean(0), dim=1)
    pool = weights.topk(min(_NEIGHBOUR_POOL, len(weights))).indices
    likeness, nearest = (unit @ unit[pool].T).topk(min(_NEIGHBOURS, len(pool)))
    neighbours = pool[nearest]
    votes = functional.normalize((10 * likeness).exp() * weights[neighbours].sqrt(), p=1, dim=1)

    c, b, a = fits
    scales, prior = torch.ones_like(c[:, :1]), torch.zeros_like(c)
    for _ in range(_ROUNDS):
        chances = (prior + c + b * scales - a * scales**2 / 2).softmax(0)
        scales = ((chances * b) @ weights / ((chances * a) @ weights + 1e-9)).clamp(min=0)[:, None]
        prior = _NEIGHBOUR_PULL * ((chances[:, neighbours] * votes).sum(2) + 0.02).log()
    return chances, scales[:, 0]
