"""A linear layer rounded to int8, and its product, in torch or in a graph."""

from functools import cached_property

import torch
from torch import Tensor

from mctg.lm.cpu.graph import Graph
from mctg.lm.cpu.kernels import INT8_LEVELS, int8_product
from mctg.lm.cpu.operators import Product


class Int8Product:
    """Weights are scaled by output row and inputs by text, so no text affects another.

    A few input dimensions are huge. As in SmoothQuant (Xiao et al., 2023), half of that
    unevenness, measured on some `typical` inputs, is moved into the weights before rounding.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, typical: Tensor) -> None:
        # The inputs' mean is the same for every text, so its product is taken exactly, once.
        mean = typical.mean(0)
        self.bias = weight @ mean + (0 if bias is None else bias)
        reach = (typical - mean).abs().amax(0)
        self.smoothing = (
            weight.abs().amax(0).clamp(min=1e-6) / reach.clamp(min=0.1 * reach.mean() + 1e-6)
        ).sqrt()
        self.shift = -mean * self.smoothing
        weight = weight / self.smoothing
        self.scale = weight.abs().amax(1).clamp(min=1e-12) / 127
        self.weight = weight.div_(self.scale[:, None]).round_().to(torch.int8).contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        x = torch.addcmul(self.shift, x, self.smoothing)
        largest = x.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
        # The kernel wants unsigned inputs, so they are raised. The half makes a cast round.
        x.mul_(INT8_LEVELS / largest).add_(INT8_LEVELS + 1.5)
        return self.scaled_back(self._kernel(x.short().byte()), largest)

    def scaled_back(self, product: Tensor, largest: Tensor) -> Tensor:
        return torch.addcmul(self.bias, product, largest, out=product)

    def add_to(self, graph: Graph, x: str) -> str:
        return graph.op("Add", graph.op("Mul", *self.add_unscaled_to(graph, x)), self.bias)

    def add_unscaled_to(self, graph: Graph, x: str) -> tuple[str, str]:
        """What `scaled_back` takes."""
        op, zero = graph.op, torch.tensor(INT8_LEVELS + 1).byte()
        step, last = torch.tensor(1 / INT8_LEVELS), torch.tensor([-1])
        x = op("Add", op("Mul", x, self.smoothing), self.shift)
        # A row of zeros is rounded to some bytes, and their product is then multiplied by zero.
        largest = op("ReduceMax", op("Abs", x), last)
        rounded = op("QuantizeLinear", op("Div", x, largest), step, zero)
        product = op("ms.MatMulIntegerToFloat", rounded, self.weight.T, step, self.scale, zero)
        return product, largest

    @cached_property
    def _kernel(self) -> Product:
        scale = self.scale / INT8_LEVELS
        lowering = -(INT8_LEVELS + 1) * self.weight.sum(1) * scale
        return int8_product(self.weight, scale, lowering)
