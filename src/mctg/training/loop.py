"""The one training loop: AdamW, a rate that rises and then falls, validation, checkpoints."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from mctg.core.errors import MctgError
from mctg.core.hashing import derive_seed
from mctg.core.jobs import Workspace
from mctg.core.memory import CreepGuard, release_freed_memory
from mctg.core.progress import log, progress
from mctg.core.settings import LoopSettings
from mctg.core.storage import DamagedFileError
from mctg.lm.device import autocast, seeded
from mctg.lm.layers import casting_once
from mctg.lm.models import load_tensors, save_tensors
from mctg.training.schedule import Rows, shuffled

Stats = dict[str, float]
T = TypeVar("T")


@dataclass
class TrainingState:
    """No random state is kept: each update is seeded from its own number."""

    tensors: Mapping[str, Tensor]
    """The live weights and buffers."""
    optimiser: torch.optim.Optimizer
    step: int = 0
    best: dict[str, Tensor] = field(default_factory=dict)
    """A copy of `tensors` at the lowest validation loss so far."""
    numbers: dict[str, float] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        stored = {"step": torch.tensor(self.step)}
        stored |= {f"live/{name}": tensor for name, tensor in self.tensors.items()}
        stored |= {f"best/{name}": tensor for name, tensor in self.best.items()}
        for name, number in self.numbers.items():
            stored[f"number/{name}"] = torch.tensor(number, dtype=torch.float64)
        for index, moments in self.optimiser.state_dict()["state"].items():
            stored |= {f"optimiser/{index}/{name}": tensor for name, tensor in moments.items()}
        release_freed_memory()
        save_tensors(path, stored)

    def resume(self, path: Path) -> None:
        try:
            stored = load_tensors(path)
        except DamagedFileError:
            log.warning(f"The checkpoint {path} is truncated or damaged; training starts over.")
            return

        def part(name: str) -> dict[str, Tensor]:
            return {k.removeprefix(name): v for k, v in stored.items() if k.startswith(name)}

        self.step, self.best = int(stored["step"]), part("best/")
        self.numbers = {name: float(number) for name, number in part("number/").items()}
        self.restore(part("live/"))
        indices = {name.partition("/")[0] for name in part("optimiser/")}
        moments = {int(index): part(f"optimiser/{index}/") for index in indices}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        log.info(f"  resuming after update {self.step}")

    @torch.no_grad()
    def restore(self, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            self.tensors[name].copy_(value)


@dataclass(frozen=True)
class Session:
    """What a run gives to training: its seed, and a folder for checkpoints if it can resume."""

    seed: int = 0
    checkpoints: Path | None = None
    checkpoint_seconds: float = 120

    @classmethod
    def of(cls, place: Workspace, seed: int) -> "Session":
        return cls(seed, place.checkpoints, place.store.checkpoint_seconds)


@dataclass(frozen=True)
class Update:
    """One update in the making."""

    rows: Rows
    rng: Generator
    rate: float
    parameters: Mapping[str, Tensor]
    settings: LoopSettings
    step: int = 0

    def autocast(self) -> torch.autocast:
        return autocast(next(iter(self.parameters.values())).device, self.settings.precision)

    def clip(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters.values(), self.settings.clip)


Gradient = Callable[[Update], Stats]
"""Leaves an update's gradient on the parameters, and returns numbers to average, with `loss`."""


def descend(loss: Callable[[Update], Tensor]) -> Gradient:
    """The ordinary gradient: that of `loss`, clipped."""

    def gradient(update: Update) -> Stats:
        with update.autocast():
            value = loss(update)
        value.backward()
        update.clip()
        return {"loss": value.item()}

    return gradient


def learning_rate(settings: LoopSettings, step: int, total: int) -> float:
    rising = int(settings.warmup * total)
    share = (step + 1) / rising if step < rising else (total - step) / (total - rising)
    return settings.learning_rate * share


def optimise(
    module: nn.Module,
    gradient: Gradient,
    epoch: Callable[[Generator], Sequence[Rows]],
    settings: LoopSettings,
    session: Session,
    validate: Callable[[], float] | None = None,
    stage: str = "training",
) -> Stats:
    """Train the parameters of `module` that require gradients.

    `epoch` gives one epoch's batches. With `validate`, the weights left in place are those of
    the epoch at which it was lowest. Stages within one session need different names.
    """
    batches, epoch_ends = _all_batches(epoch, settings, derive_seed(session.seed, stage))
    parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
    stored = module.state_dict()
    buffers = {name: buffer for name, buffer in module.named_buffers() if name in stored}
    state = TrainingState({**parameters, **buffers}, _optimiser(parameters, settings))
    path = session.checkpoints and session.checkpoints / f"{derive_seed(stage):x}.safetensors"
    if path and path.exists():
        state.resume(path)
    saved_at, sums, guard_memory = time.monotonic(), state.numbers, CreepGuard()
    with progress(stage, len(batches), state.step) as advance, casting_once(module):
        for step in range(state.step, len(batches)):
            seed = derive_seed(session.seed, stage, step)
            rate = learning_rate(settings, step, len(batches))
            rng = np.random.default_rng(seed)
            update = Update(batches[step], rng, rate, parameters, settings, step)
            module.train()
            with seeded(seed):
                for name, value in gradient(update).items():
                    sums[name] = sums.get(name, 0) + value
            if not math.isfinite(sums["loss"]):
                raise MctgError(
                    f"The loss is not finite at update {step + 1}. Lower learning_rate."
                )
            for group in state.optimiser.param_groups:
                group["lr"] = rate
            state.optimiser.step()
            state.optimiser.zero_grad()
            module.eval()
            state.step = step + 1
            if validate and state.step in epoch_ends:
                with torch.no_grad(), update.autocast():
                    _keep_if_best(state, validate(), last=state.step == len(batches))
            if path and time.monotonic() - saved_at >= session.checkpoint_seconds:
                state.save(path)
                saved_at = time.monotonic()
            guard_memory()
            advance(1)
    if path and path.exists():  # A long stage should not be run again if a later one is stopped.
        state.save(path)
    state.restore(state.best)
    module.eval()
    best: Stats = {
        name: sums.pop(name) for name in ("validation_loss", "best_update") if name in sums
    }
    return {"updates": len(batches), **{k: v / len(batches) for k, v in sums.items()}, **best}


def minimise(
    module: nn.Module,
    loss: Callable[[list[T]], Tensor],
    examples: Sequence[T],
    held_out: Sequence[T],
    settings: LoopSettings,
    session: Session,
    stage: str = "training",
) -> Stats:
    """`optimise` in its plainest form: a mean loss over random batches of `examples`."""

    def validate() -> float:
        batches = shuffled(range(len(held_out)), settings.batch_size, np.random.default_rng(0))
        total = sum(len(rows) * float(loss([held_out[i] for i in rows])) for rows in batches)
        return total / len(held_out)

    return optimise(
        module,
        descend(lambda update: loss([examples[i] for i in update.rows])),
        lambda rng: shuffled(range(len(examples)), settings.batch_size, rng),
        settings,
        session,
        validate if held_out else None,
        stage,
    )


def _all_batches(
    epoch: Callable[[Generator], Sequence[Rows]], settings: LoopSettings, seed: int
) -> tuple[list[Rows], set[int]]:
    batches: list[Rows] = []
    ends: set[int] = set()
    for number in range(settings.epochs):
        batches += epoch(np.random.default_rng([seed, number]))
        if 0 < settings.max_updates <= len(batches):
            return batches[: settings.max_updates], ends | {settings.max_updates}
        ends.add(len(batches))
    return batches, ends


def _optimiser(parameters: Mapping[str, Tensor], settings: LoopSettings) -> torch.optim.Optimizer:
    decayed = {n for n, p in parameters.items() if p.ndim > 1 and not n.endswith("bias")}
    groups: list[dict[str, Any]] = [
        {"params": [p for n, p in parameters.items() if n in decayed]},
        {"params": [p for n, p in parameters.items() if n not in decayed], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)


def _keep_if_best(state: TrainingState, loss: float, last: bool) -> None:
    if loss < state.numbers.get("validation_loss", math.inf):
        state.numbers.update(validation_loss=loss, best_update=state.step)
        live = {} if last else state.tensors
        state.best = {name: tensor.detach().to("cpu", copy=True) for name, tensor in live.items()}
