"""The backbone's linear layers, laid out once for decoding in a reduced precision.

A step of decoding multiplies few rows by every weight. Rearranging or casting the weights for each
product would cost as much as the product, so a packed copy is made once and kept. A LoRA adapter
is merged into that copy.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.lm.adapters import has_adapter, merged_matrix
from mctg.lm.cpu.kernels import bfloat16_product
from mctg.lm.cpu.operators import Product
from mctg.lm.int8 import Int8Product
from mctg.lm.layers import Conv1D, Linear

Layer = Any
"""A linear layer, or the layer of PEFT's that holds one together with its adapter."""

# Layers that are given the same input, so that one product serves them all.
_FUSED = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
_STARTS: ContextVar[Callable[[], Tensor | None]] = ContextVar("starts", default=lambda: None)


class Group:
    """Layers that share one product."""

    def __init__(
        self, layers: Sequence[Layer], product: Product, rounded: Int8Product | None = None
    ) -> None:
        self.layers, self.product, self.rounded = layers, product, rounded
        self.adapted = [has_adapter(layer) for layer in layers]
        self.sizes = [len(base(layer).matrix) for layer in layers]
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


def group_layers(model: Any, precision: str) -> list[list[Layer]]:
    """The layers to pack. Those held in half precision are as fast as they are, but for int8."""
    if precision == "float32":
        return []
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


def base(layer: Layer) -> Any:
    return layer.base_layer if has_adapter(layer) else layer


def joined(layers: Sequence[Layer]) -> tuple[Tensor, Tensor | None]:
    weight = torch.cat([merged_matrix(layer) for layer in layers])
    if all(base(layer).bias is None for layer in layers):
        return weight, None
    return weight, torch.cat([_bias(base(layer)) for layer in layers])


def pack(
    model: Any, groups: Sequence[Sequence[Layer]], precision: str, calibrate: Callable[[], object]
) -> list[Group]:
    packed = []
    if precision == "int8":
        # An expert that the text never reached stays as it is.
        typical = _typical_inputs(groups, calibrate)
        for layers in (layers for layers in groups if layers[0] in typical):
            rounded = Int8Product(*joined(layers), typical[layers[0]])
            product = partial(_exact_at_start, rounded, partial(_unpacked, layers))
            packed.append(Group(layers, product, rounded))
    else:
        for layers in groups:
            make = _centred if layers[0] is model.get_output_embeddings() else _in_bfloat16
            packed.append(Group(layers, make(*joined(layers))))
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


def warn_if_slow(groups: Sequence[Group], precision: str, rows: int) -> None:
    """Whether a precision pays depends on the processor and the model's size, so it is timed."""
    sampled = groups[:: 1 + len(groups) // 32 * 2]
    matrices = [base(group.layers[0]).matrix for group in sampled]
    inputs = [matrix.new_ones(rows, matrix.shape[1]) for matrix in matrices]

    def seconds(run: Callable[[Group, Tensor], Tensor]) -> float:
        started = time.perf_counter()
        outputs = [run(group, x.float()) for group, x in zip(sampled, inputs)]
        outputs[-1][0, 0].item()  # This waits for the device.
        return time.perf_counter() - started

    def unpacked(group: Group, x: Tensor) -> Tensor:
        return _unpacked(group.layers, x)

    if not sampled:
        return
    times = [(seconds(lambda group, x: group.product(x)), seconds(unpacked)) for _ in range(3)]
    if min(reduced for reduced, _ in times) > min(exact for _, exact in times):
        log.warning(
            f"generation.precision={precision} is no faster than float32 for this model on this "
            "machine, and may be slower. Leave it out to decode in float32."
        )
