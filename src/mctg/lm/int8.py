"""Eight-bit matrix products, for decoding on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mctg.core.errors import MctgError
from mctg.lm.backbone import Backbone
from mctg.lm.kernels import Conv1D, Linear

_CALIBRATION = (
    "We got there at 7:30 and waited an hour, but the soup was great! I don't know why they "
    "stopped making it. Prices are fair, and the people who run it love their work."
)


class _Int8Product:
    """Weights are scaled by output row and inputs by text, so no text affects another.

    A few input dimensions are huge. As in SmoothQuant (Xiao et al., 2023), half of that
    unevenness is moved into the weights before both are rounded.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, typical: Tensor) -> None:
        # The inputs' mean is the same for every text, so its product is taken exactly, once.
        self.mean = typical.mean(0)
        self.bias = weight @ self.mean + (0 if bias is None else bias)
        reach = (typical - self.mean).abs().amax(0)
        self.smoothing = (
            weight.abs().amax(0).clamp(min=1e-6) / reach.clamp(min=0.1 * reach.mean() + 1e-6)
        ).sqrt()
        rounded, scale = _round(weight / self.smoothing)
        self.weight, self.scale = rounded.contiguous().T, scale.T

    def __call__(self, x: Tensor) -> Tensor:
        rounded, scale = _round((x.reshape(-1, x.shape[-1]) - self.mean) * self.smoothing)
        product = torch._int_mm(rounded, self.weight).float().mul_(scale)
        return torch.addcmul(self.bias, product, self.scale, out=product).view(*x.shape[:-1], -1)


def _round(rows: Tensor) -> tuple[Tensor, Tensor]:
    scale = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    return (rows / scale).round_().to(torch.int8), scale


@contextmanager
def int8_products(backbone: Backbone) -> Iterator[None]:
    """Run the backbone's linear layers in int8 within the block. It cannot be differentiated."""
    if backbone.device.type != "cpu":
        raise MctgError("generation.precision=int8 is for CPUs. Use bfloat16 on this device.")
    layers = [m for m in backbone.modules() if isinstance(m, Linear | Conv1D)]
    typical: dict[Any, Tensor] = {}
    hooks = [layer.register_forward_pre_hook(partial(_record, typical)) for layer in layers]
    backbone.model(input_ids=torch.tensor([[backbone.start, *backbone.encode([_CALIBRATION])[0]]]))
    for hook in hooks:
        hook.remove()
    try:
        for layer, inputs in typical.items():
            weight = layer.weight if isinstance(layer, Linear) else layer.weight.T
            layer.forward = _Int8Product(weight, layer.bias, inputs)
        yield
    finally:
        for layer in typical:
            vars(layer).pop("forward", None)


def _record(typical: dict[nn.Module, Tensor], layer: nn.Module, inputs: tuple[Tensor]) -> None:
    typical[layer] = inputs[0].flatten(0, -2)[1:]  # The start token's state is unlike any other.
