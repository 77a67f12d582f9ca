"""Eight-bit matrix products on a CPU, by oneDNN's kernels."""

import torch
from torch import Tensor

from mctg.lm import convolutions
from mctg.lm.kernels import CPU_FEATURES

CALIBRATION_TEXT = (
    "We got there at 7:30 and waited an hour, but the soup was great! I don't know why they "
    "stopped making it. Prices are fair, and the people who run it love their work."
)
HAS_VNNI = bool(CPU_FEATURES.get("avx512_vnni") or CPU_FEATURES.get("avx_vnni"))
# Without VNNI a kernel adds pairs of products in 16 bits, which inputs of 8 bits would overflow.
_INPUT_LEVELS = 127 if HAS_VNNI else 63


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
        scale = weight.abs().amax(1).clamp(min=1e-12) / 127
        rounded = weight.div_(scale[:, None]).round_()
        scale = scale / _INPUT_LEVELS
        # The kernel wants unsigned inputs, so they are raised, and its bias takes that out again.
        self.zero_point = torch.full_like(mean, _INPUT_LEVELS + 1.5)  # The half makes a cast round.
        correction = -(_INPUT_LEVELS + 1) * rounded.sum(1) * scale
        convolve = convolutions.PREFERRED and not HAS_VNNI
        pack = convolutions.int8_product if convolve else _matrix_product
        self.product = pack(rounded.to(torch.int8).contiguous(), scale, correction)

    def __call__(self, x: Tensor) -> Tensor:
        x = torch.addcmul(self.shift, x, self.smoothing)
        largest = x.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
        torch.addcmul(self.zero_point, x, largest.reciprocal(), value=_INPUT_LEVELS, out=x)
        product = self.product(x.short().byte())
        return torch.addcmul(self.bias, product, largest, out=product)


def _matrix_product(weight: Tensor, scale: Tensor, bias: Tensor) -> convolutions.Product:
    packed = torch.ops.onednn.qlinear_prepack(weight, [convolutions.TYPICAL_ROWS, weight.shape[1]])
    zeros = torch.zeros(len(weight), dtype=torch.long)
    rest = [1.0, 0, packed, scale, zeros, bias, 1.0, 0, torch.float32, "none", (), ""]
    return lambda x: torch.ops.onednn.qlinear_pointwise.default(x, *rest)
