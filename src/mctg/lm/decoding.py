"""What decodes with a model: the engine where it knows the model, or else torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import psutil
import torch
from torch import nn

from mctg.lm.adapters import has_adapter
from mctg.lm.engine.steps import Engine, has_graph
from mctg.lm.packed_weights import Group, base, group_layers, pack, warn_if_slow

_ENGINES: ContextVar[tuple[Engine, ...]] = ContextVar("engines", default=())


class Decoding:
    """A model's packed copy in the precision last used. It is made anew if the weights change."""

    def __init__(self, loaded: dict[str, type]) -> None:
        self._loaded = loaded
        self._key: object = None
        self._groups: list[Group] = []
        self._engine: Engine | None = None

    def __reduce__(self) -> tuple[type, tuple[dict[str, type]]]:
        return type(self), (self._loaded,)  # Packed weights cannot be copied.

    @contextmanager
    def use(
        self, model: Any, precision: str, calibrate: Callable[[], object], rows: int
    ) -> Iterator[None]:
        """Within the block, a product that needs no gradient runs on the packed copy.

        `calibrate` runs the model on typical text. `rows` is how many texts will be decoded.
        """
        layers, engine = group_layers(model, precision), self._suits_engine(model, precision)
        weights = _fingerprint(model) if engine or layers else []
        key = [precision, engine and torch.get_num_threads(), layers, weights]
        if key != self._key:
            self._key, self._groups, self._engine = None, [], None
            self._groups = pack(model, layers, precision, calibrate)
            if engine:
                self._start_engine(model)
            elif rows:
                warn_if_slow(self._groups, precision, rows)
            self._key = key
        token = _ENGINES.set((*_ENGINES.get(), *([self._engine] if self._engine else [])))
        try:
            for group in self._groups:
                for place, layer in enumerate(group.layers):
                    vars(layer)["forward"] = partial(group.forward, place)
            yield
        finally:
            _ENGINES.reset(token)
            for layer in (layer for group in self._groups for layer in group.layers):
                vars(layer).pop("forward", None)

    def _start_engine(self, model: Any) -> None:
        rounded = {group.layers[0]: group.rounded for group in self._groups}
        self._engine = Engine(model, rounded)
        others = [group for group in self._groups if group.layers[0] is not model.lm_head]
        self._groups = [*others, Group([model.lm_head], self._engine.logits)]

    def _suits_engine(self, model: Any, precision: str) -> bool:
        """A plug-in may have changed the model's layers, and the engine would not know."""
        if model.device.type != "cpu" or precision == "bfloat16":
            return False
        patched = any("forward" in vars(module) for module in model.modules())
        if patched or structure(model) != self._loaded or not has_graph(model):
            return False
        # In float32 its copy of the weights saves too little to be worth running short of memory.
        return precision == "int8" or (
            all(p.dtype == torch.float32 for p in model.parameters())
            and 8 * sum(p.nbytes for p in model.parameters()) <= psutil.virtual_memory().total
        )


def structure(model: nn.Module) -> dict[str, type]:
    """Each module's type by its name. A layer counts the same with our adapter as without."""
    adapted = tuple(f"{name}." for name, layer in model.named_modules() if has_adapter(layer))
    return {n: type(base(m)) for n, m in model.named_modules() if not n.startswith(adapted)}


def engine_of(body: Any) -> Engine | None:
    """The engine for this model, within `Decoding.use`."""
    return next((engine for engine in _ENGINES.get() if engine.body is body), None)


def _fingerprint(model: Any) -> list[float]:
    """The values are read, since fused optimisers and `.data` change a tensor without a trace."""
    return [float(p.sum(dtype=torch.float32)) for p in model.parameters()]
