"""Matrix products as one-by-one convolutions over an image with a pixel for each row.

On a processor with AVX2 and nothing wider, oneDNN's kernels for these are a fifth to a third faster
than its kernels for the same matrix product.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from mctg.lm.kernels import HAS_ONEDNN

Product = Callable[[Tensor], Tensor]

PREFERRED = HAS_ONEDNN and torch.backends.cpu.get_cpu_capability() == "AVX2"
TYPICAL_ROWS = 64
_ONE, _ZERO = [1, 1], [0, 0]


def float_product(weight: Tensor, bias: Tensor | None, unpacked: Product) -> Product:
    """For some numbers of rows oneDNN wants the weights in another layout, and to rearrange them
    would take thirty times as long as the product. Those go to `unpacked`."""
    packed, (outputs, width) = _packed(weight, TYPICAL_ROWS), weight.shape
    layout, kernel = _layout(packed), torch.ops.mkldnn._convolution_pointwise.default
    convolve = _over_rows(lambda x: kernel(x, packed, bias, _ZERO, _ONE, _ONE, 1, "none", [], ""))

    def product(x: Tensor) -> Tensor:
        rows = x.numel() // width
        # Rounding up leaves few numbers of rows whose layout has to be found.
        spare = -rows % max(4, 2 ** rows.bit_length() // 32)
        if _wanted_layout(outputs, width, rows + spare, torch.get_num_threads()) != layout:
            return unpacked(x)
        if not spare:
            return convolve(x)
        padded = functional.pad(x.reshape(rows, width), (0, 0, 0, spare))
        return convolve(padded)[:rows].view(*x.shape[:-1], -1)

    return product


def int8_product(weight: Tensor, scale: Tensor, bias: Tensor) -> Product:
    """From unsigned bytes to float32. Without VNNI its kernel has a single layout."""
    geometry, zeros = (_ONE, _ZERO, _ONE, 1), torch.zeros(len(weight), dtype=torch.long)
    packed = torch.ops.onednn.qconv_prepack(
        weight[..., None, None], scale, 1.0, 0, *geometry, [1, weight.shape[1], TYPICAL_ROWS, 1]
    )
    kernel = torch.ops.onednn.qconv2d_pointwise.default
    rest = [1.0, 0, packed, scale, zeros, bias, *geometry, 1.0, 0, torch.float32, "none", (), ""]
    return _over_rows(lambda x: kernel(x, *rest))


def _packed(weight: Tensor, rows: int) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_convolution_weight(
        weight[..., None, None], _ZERO, _ONE, _ONE, 1, [1, weight.shape[1], rows, 1]
    )
    return packed


def _layout(packed: Tensor) -> bytes:
    return bytes(torch.ops.mkldnn._get_mkldnn_serialized_md(packed).tolist())


@cache
def _wanted_layout(outputs: int, width: int, rows: int, _threads: int) -> bytes:
    return _layout(_packed(torch.empty(outputs, width), rows))


def _over_rows(convolve: Product) -> Product:
    def product(x: Tensor) -> Tensor:
        image = convolve(x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2))
        return image.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)

    return product
