"""The backbone's linear layers, laid out once for decoding in a chosen precision.

A step of decoding multiplies few rows by every weight. Rearranging or casting the weights for each
product would cost as much as the product, so a packed copy is made once and kept. A LoRA adapter
is merged into that copy. Where the engine knows the model, it takes the steps.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.lm.cpu.kernels import bfloat16_product
from mctg.lm.cpu.operators import Product
from mctg.lm.engine.graph import Graph
from mctg.lm.engine.steps import Engine, has_graph
from mctg.lm.int8 import Int8Product
from mctg.lm.layers import Conv1D, Linear, has_adapter, merged_matrix

Layer = Any
"""A linear layer, or the layer of PEFT's that holds one together with its adapter."""

Structure = dict[str, type]

# Layers that are given the same input, so that one product serves them all.
_FUSED = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
_ENGINES: ContextVar[tuple[Engine, ...]] = ContextVar("engines", default=())
_STARTS: ContextVar[Callable[[], Tensor | None]] = ContextVar("starts", default=lambda: None)


class PackedWeights:
    """A model's packed copy in the precision last used. It is made anew if the weights change."""

    def __init__(self, loaded: Structure) -> None:
        self._loaded = loaded
        self._key: object = None
        self._groups: list[_Group] = []
        self._engine: Engine | None = None

    def __reduce__(self) -> tuple[type, tuple[Structure]]:
        return type(self), (self._loaded,)  # Packed weights cannot be copied.

    @contextmanager
    def use(
        self, model: Any, precision: str, calibrate: Callable[[], object], rows: int
    ) -> Iterator[None]:
        """Within the block, a product that needs no gradient runs on the packed copy.

        `calibrate` runs the model on typical text. `rows` is how many texts will be decoded.
        """
        layers, engine = _group_layers(model, precision), self._suits_engine(model, precision)
        weights = _fingerprint(model) if engine or precision != "float32" else []
        key = [precision, engine, torch.get_num_threads(), layers, weights]
        if key != self._key:
            self._key, self._groups, self._engine = None, [], None
            self._groups = _pack(model, layers, precision, calibrate)
            if rows:
                _warn_if_slow(self._groups, precision, rows)
            if engine:
                rounded = {group.layers[0]: group.rounded for group in self._groups}
                self._engine = Engine(model, partial(_add_product, rounded), bool(rounded))
                others = [group for group in self._groups if group.layers[0] is not model.lm_head]
                self._groups = [*others, _Group([model.lm_head], self._engine.logits)]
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


def structure(model: nn.Module) -> Structure:
    """Each module's type by its name. A layer counts the same with our adapter as without."""
    adapted = tuple(f"{name}." for name, layer in model.named_modules() if has_adapter(layer))
    return {n: type(_base(m)) for n, m in model.named_modules() if not n.startswith(adapted)}


def engine_of(body: Any) -> Engine | None:
    """The engine for this model, within `PackedWeights.use`."""
    return next((engine for engine in _ENGINES.get() if engine.body is body), None)


def _add_product(
    rounded: dict[Layer, Int8Product | None], graph: Graph, x: str, layers: Sequence[Layer]
) -> str:
    if product := rounded.get(layers[0]):
        return product.add_to(graph, x)
    weight, bias = _joined(layers)
    x = graph.op("MatMul", x, weight.T)
    return x if bias is None else graph.op("Add", x, bias)


class _Group:
    """Layers that share one product."""

    def __init__(
        self, layers: Sequence[Layer], product: Product, rounded: Int8Product | None = None
    ) -> None:
        self.layers, self.product, self.rounded = layers, product, rounded
        self.adapted = [has_adapter(layer) for layer in layers]
        self.sizes = [len(_base(layer).matrix) for layer in layers]
        self.input: Tensor | None = None
        self.outputs: dict[int, Tensor] = {}

    def forward(self, place: int, x: Tensor) -> Tensor:
        layer = self.layers[place]
        switched_off = self.adapted[place] and layer.disable_adapters
        if switched_off or torch.is_grad_enabled() or torch.is_autocast_enabled(x.device.type):
            exact: Tensor = type(layer).forward(layer, x)
            return exact
        if len(self.layers) == 1:
            return self.product(x)
        if x is not self.input or place not in self.outputs:
            self.input = x
            self.outputs = dict(enumerate(self.product(x).split_with_sizes(self.sizes, -1)))
        return self.outputs.pop(place)


def _group_layers(model: Any, precision: str) -> list[list[Layer]]:
    """The layers to pack. Those held in half precision are as fast as they are, but for int8."""
    if precision == "int8" and model.device.type != "cpu":
        raise MctgError("generation.precision=int8 needs a CPU. Use bfloat16 or float32 here.")
    groups = defaultdict(list)
    wrapped = {layer.base_layer for layer in model.modules() if has_adapter(layer)}
    for name, layer in model.named_modules():
        linear = has_adapter(layer) or (isinstance(layer, Linear | Conv1D) and layer not in wrapped)
        ours = linear and "forward" not in vars(layer)
        if ours and (precision == "int8" or layer.weight.dtype == torch.float32):
            groups[tuple(_FUSED.get(part, part) for part in name.split("."))].append(layer)
    return list(groups.values())


def _base(layer: Layer) -> Any:
    return layer.base_layer if has_adapter(layer) else layer


def _fingerprint(model: Any) -> list[float]:
    """The values are read, since fused optimisers and `.data` change a tensor without a trace."""
    return [float(p.sum(dtype=torch.float32)) for p in model.parameters()]


def _joined(layers: Sequence[Layer]) -> tuple[Tensor, Tensor | None]:
    weight = torch.cat([merged_matrix(layer) for layer in layers])
    if all(_base(layer).bias is None for layer in layers):
        return weight, None
    return weight, torch.cat([_bias(_base(layer)) for layer in layers])


def _pack(
    model: Any, groups: Sequence[Sequence[Layer]], precision: str, calibrate: Callable[[], object]
) -> list[_Group]:
    packed = []
    if precision == "int8":
        # An expert that the text never reached stays as it is.
        typical = _typical_inputs(groups, calibrate)
        for layers in (layers for layers in groups if layers[0] in typical):
            rounded = Int8Product(*_joined(layers), typical[layers[0]])
            product = partial(_exact_at_start, rounded, partial(_unpacked, layers))
            packed.append(_Group(layers, product, rounded))
    elif precision == "bfloat16":
        for layers in groups:
            pack = _centred if layers[0] is model.get_output_embeddings() else _in_bfloat16
            packed.append(_Group(layers, pack(*_joined(layers))))
    return packed


def _unpacked(layers: Sequence[Any], x: Tensor) -> Tensor:
    return torch.cat([type(layer).forward(layer, x) for layer in layers], -1)


@contextmanager
def at_positions(positions: Tensor) -> Iterator[None]:
    """Say which [row, input] positions the model reads within the block."""
    # Only int8 asks, and to answer would make any other precision wait for its device.
    token = _STARTS.set(cache(lambda: None if positions[:, 0].all() else positions.flatten() == 0))
    try:
        yield
    finally:
        _STARTS.reset(token)


def _exact_at_start(rounded: Product, exact: Product, x: Tensor) -> Tensor:
    """Every later token attends to the first, whose state has a few huge numbers (Sun et al.,
    2024). Rounding there would cause nearly all of int8's error on SmolLM2."""
    starts = _STARTS.get()()
    if starts is None or len(starts) != x.shape[:-1].numel():
        return rounded(x)
    first = starts.view(x.shape[:-1])
    states = x[first]
    wanted = exact(states[:1] if (states == states[0]).all() else states)
    product = x.new_empty(*first.shape, wanted.shape[1]) if first.all() else rounded(x)
    product[first] = wanted
    return product


def _bias(layer: Layer) -> Tensor:
    zeros = torch.zeros(len(layer.matrix), device=layer.weight.device)
    return zeros if layer.bias is None else layer.bias


def _in_bfloat16(weight: Tensor, bias: Tensor | None) -> Product:
    """It takes and gives float32."""
    product = bfloat16_product(weight.bfloat16(), None if bias is None else bias.bfloat16())
    return lambda x: product(x.bfloat16()).float()


def _centred(weight: Tensor, bias: Tensor | None) -> Product:
    """GPT-2's logits share an offset near -100, where bfloat16 steps by 0.5. The part that all
    rows of the output layer share is therefore multiplied apart, in float32."""
    centre = weight.mean(0, keepdim=True)
    rest = _in_bfloat16(weight - centre, bias)
    return lambda x: rest(x).add_(functional.linear(x, centre))


def _typical_inputs(
    groups: Sequence[Sequence[Layer]], calibrate: Callable[[], object]
) -> dict[nn.Module, Tensor]:
    typical: dict[nn.Module, Tensor] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        # The start token's state is unlike any other.
        if len(states := inputs[0].flatten(0, -2)[1:]):
            typical[layer] = states

    with ExitStack() as stack:
        for first, *_ in groups:
            stack.enter_context(first.register_forward_pre_hook(record))
        calibrate()
    return typical


def _warn_if_slow(groups: Sequence[_Group], precision: str, rows: int) -> None:
    """Whether a precision pays depends on the processor and the model's size, so it is timed."""
    sampled = groups[:: 1 + len(groups) // 32 * 2]
    matrices = [_base(group.layers[0]).matrix for group in sampled]
    inputs = [matrix.new_ones(rows, matrix.shape[1]) for matrix in matrices]

    def seconds(run: Callable[[_Group, Tensor], Tensor]) -> float:
        started = time.perf_counter()
        outputs = [run(group, x.float()) for group, x in zip(sampled, inputs)]
        outputs[-1][0, 0].item()  # This waits for the device.
        return time.perf_counter() - started

    def unpacked(group: _Group, x: Tensor) -> Tensor:
        return _unpacked(group.layers, x)

    if not sampled:
        return
    times = [(seconds(lambda group, x: group.product(x)), seconds(unpacked)) for _ in range(3)]
    # Packing would make float32 about a fifth faster than it is timed here.
    if min(reduced for reduced, _ in times) > 0.8 * min(exact for _, exact in times):
        log.warning(
            f"generation.precision={precision} is no faster than float32 for this model on this "
            "machine, and may be slower. Leave it out to decode in float32."
        )
