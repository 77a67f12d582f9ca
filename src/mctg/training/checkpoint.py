"""Everything that a stage of training needs in order to go on as if never stopped."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from mctg.core.memory import release_freed_memory
from mctg.core.progress import log
from mctg.core.storage import DamagedFileError
from mctg.lm.loading import load_tensors, save_tensors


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
