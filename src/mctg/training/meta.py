"""Meta-MCTG (Zhong et al., 2024): rehearse generalisation to new combinations while training.

The objective is L(theta; B) + lambda * L(theta - eta * grad L(theta; B); B'), where the
pseudo-compositional batch B' recombines the attributes of B. It needs only a module whose
forward pass is the loss, so it wraps any jointly trained method.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import torch
from numpy.random import Generator
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.func import functional_call

from mctg.core.grid import Combination
from mctg.lm.device import seeded
from mctg.training.examples import Batch, JointSettings, losses
from mctg.training.loop import Stats, Update
from mctg.training.schedule import Rows

_MEASURED_EVERY = 25
_MEASURED = "measured_share"


class MetaSettings(JointSettings):
    meta_weight: float = Field(0.7, ge=0, description="lambda, the weight of the second loss")
    inner_rate: float | None = Field(
        None, gt=0, description="eta, the look-ahead's step size; unset, the update's own rate"
    )
    look_ahead: bool = Field(True, description="off scores the second batch at theta itself")
    second_order: bool = Field(False, description="exact MAML instead of first-order")
    group_size: int = Field(2, ge=0, description="combinations a batch if few are seen; 0 is off")
    clip_meta_gradient: bool = Field(True, description="clip the sum of both gradients too")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.group_size == 1 or self.group_size > self.batch_size:
            raise ValueError("group_size must be 0, or from 2 to batch_size")
        if self.second_order and not self.look_ahead:
            raise ValueError("second_order differentiates the look-ahead, so it needs look_ahead")
        if self.inner_rate and not self.look_ahead:
            raise ValueError("inner_rate is the look-ahead's step size, so it needs look_ahead")
        return self

    def groups_batches(self, seen: int) -> bool:
        """With few seen combinations a random batch holds them all, and leaves none to test."""
        return self.group_size > 0 and seen < self.batch_size


def pseudo_compositional(
    present: Collection[Combination], seen: Sequence[Combination]
) -> list[Combination]:
    """S: the seen combinations that are not `present`, but use only their attributes."""
    attributes = [set(column) for column in zip(*present)]
    return [
        combination
        for combination in seen
        if combination not in present and all(a in ours for a, ours in zip(combination, attributes))
    ]


def can_recombine(seen: Sequence[Combination], settings: MetaSettings) -> bool:
    """Whether any batch could have a non-empty S."""
    most = settings.group_size if settings.groups_batches(len(seen)) else settings.batch_size
    for target in seen:
        # A batch recombines to `target` when its members share every aspect with it between them.
        shares = {
            frozenset(i for i, (a, b) in enumerate(zip(target, other)) if a == b)
            for other in seen
            if other != target
        }
        covered = {frozenset[int]()}
        for _ in range(min(most, len(target))):
            covered = {have | share for have in covered for share in shares}
        if frozenset(range(len(target))) in covered:
            return True
    return False


def draw_pseudo_rows(cells: Sequence[Sequence[int]], size: int, rng: Generator) -> Rows:
    """`size` different rows spread evenly over `cells`, or all of them if there are fewer."""
    if len(cells) >= size:
        cells = [cells[i] for i in rng.choice(len(cells), size, replace=False)]
    share = size // len(cells)
    drawn = [
        [rows[i] for i in rng.choice(len(rows), min(size, len(rows)), replace=False)]
        for rows in cells
    ]
    chosen = [row for rows in drawn for row in rows[:share]]
    others = [row for rows in drawn for row in rows[share:]]
    chosen += rng.permutation(others)[: size - len(chosen)].tolist()
    return [chosen[i] for i in rng.permutation(len(chosen))]


def backward(module: nn.Module, batch: Batch, update: Update) -> float:
    """Leave the clipped gradient g of the batch's loss on the parameters, and return the loss."""
    loss = _accumulate(module, {}, batch, update, weight=1)
    update.clip()
    return loss


def meta_backward(
    module: nn.Module, batch: Batch, pseudo: Batch, update: Update, settings: MetaSettings
) -> Stats:
    """Leave g + lambda * g' on the parameters. Return the first batch's loss and, now and
    then, what the look-ahead did."""
    rate = settings.inner_rate or update.rate
    if settings.second_order:
        loss, ahead = _second_order(module, batch, pseudo, update, settings, rate)
    else:
        loss = backward(module, batch, update)
        # Only what is trained gets a look-ahead copy; frozen weights are used where they lie.
        ahead = {
            name: torch.add(p.detach(), p.grad, alpha=-rate).requires_grad_()
            for name, p in update.parameters.items()
            if p.grad is not None and settings.look_ahead
        }
        for name, stepped in ahead.items():
            # Sharing the tensor adds g', taken at theta1, straight onto g.
            stepped.grad = update.parameters[name].grad
        _accumulate(module, ahead, pseudo, update, settings.meta_weight)
    if settings.clip_meta_gradient:
        update.clip()
    measured = ahead and update.step % _MEASURED_EVERY == 0
    return {"loss": loss, **(_effect(module, ahead, pseudo, update) if measured else {})}


def over_measured_updates(stats: Stats) -> Stats:
    """Training averages over all updates, but only some of them measure the look-ahead."""
    share = stats.pop(_MEASURED, None)
    names = ("look_ahead_step", "second_loss_change") if share else ()
    return stats | {name: stats[name] / (share or 1) for name in names}


@torch.no_grad()
def _effect(module: nn.Module, ahead: Mapping[str, Tensor], pseudo: Batch, update: Update) -> Stats:
    """The step's Euclidean length, and the second batch's loss after it less that before it.
    Dropout or a half precision would drown the change, so neither is used."""

    def loss_at(weights: Mapping[str, Tensor]) -> float:
        with seeded(0):
            pieces = losses(lambda b: functional_call(module, dict(weights), (b,)), pseudo)
            return sum(map(float, pieces)) / len(pseudo.micro_batches())

    module.eval()
    change = loss_at(ahead) - loss_at({})
    module.train()
    lengths = [(stepped - update.parameters[name]).norm() for name, stepped in ahead.items()]
    step = float(torch.stack(lengths).norm())
    return {"look_ahead_step": step, "second_loss_change": change, _MEASURED: 1}


def _accumulate(
    module: nn.Module, weights: Mapping[str, Tensor], batch: Batch, update: Update, weight: float
) -> float:
    total = 0.0
    pieces = losses(lambda piece: _loss_at(module, weights, piece, update), batch)
    for loss in pieces:
        (weight * loss).backward()
        total += loss.item()
    return total


def _loss_at(
    module: nn.Module, weights: Mapping[str, Tensor], batch: Batch, update: Update
) -> Tensor:
    with update.autocast():
        loss: Tensor = (
            functional_call(module, dict(weights), (batch,)) if weights else module(batch)
        )
    return loss


def _second_order(
    module: nn.Module,
    batch: Batch,
    pseudo: Batch,
    update: Update,
    settings: MetaSettings,
    rate: float,
) -> tuple[float, dict[str, Tensor]]:
    def total(weights: Mapping[str, Tensor], texts: Batch) -> Tensor:
        return torch.stack(
            list(losses(lambda b: _loss_at(module, weights, b, update), texts))
        ).sum()

    theta = update.parameters
    loss = total({}, batch)
    slopes = torch.autograd.grad(loss, list(theta.values()), create_graph=True, allow_unused=True)
    g = {name: slope for name, slope in zip(theta, slopes) if slope is not None}
    norm = torch.stack([slope.square().sum() for slope in g.values()]).sum().sqrt()
    scale = (settings.clip / (norm + 1e-6)).clamp(max=1)
    for name, slope in g.items():
        theta[name].grad = (scale * slope).detach()
    ahead = {name: theta[name] - rate * scale * slope for name, slope in g.items()}
    (settings.meta_weight * total(ahead, pseudo)).backward()
    return loss.item(), ahead
