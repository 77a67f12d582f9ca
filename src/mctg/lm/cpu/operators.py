"""Matrix products by oneDNN, through operators that torch does not document.

Nothing calls these but `kernels.py`, which tests each before it is used. Each function packs a
weight once, and returns the product with it.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

Product = Callable[[Tensor], Tensor]

_TYPICAL_ROWS = 64
_ONE, _ZERO = [1, 1], [0, 0]


def unpacked_product(weight: Tensor, bias: Tensor | None) -> Product:
    if not weight.T.is_contiguous():  # Any other layout falls to a very slow kernel.
        weight = weight.contiguous()
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def matrix_product(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    kernel = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: kernel(x, packed, bias, "none", [], "")


def convolution_product(weight: Tensor, bias: Tensor | None, unpacked: Product) -> Product:
    """A one-by-one convolution over an image with a pixel for each row.

    For some numbers of rows oneDNN wants the weights in another layout, and to rearrange them
    would take thirty times as long as the product. Those go to `unpacked`.
    """
    packed, (outputs, width) = _packed(weight, _TYPICAL_ROWS), weight.shape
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


def int8_matrix_product(weight: Tensor, scale: Tensor, bias: Tensor) -> Product:
    """From unsigned bytes to float32."""
    packed = torch.ops.onednn.qlinear_prepack(weight, [_TYPICAL_ROWS, weight.shape[1]])
    zeros = torch.zeros(len(weight), dtype=torch.long)
    rest = [1.0, 0, packed, scale, zeros, bias, 1.0, 0, torch.float32, "none", (), ""]
    return lambda x: torch.ops.onednn.qlinear_pointwise.default(x, *rest)


def int8_convolution_product(weight: Tensor, scale: Tensor, bias: Tensor) -> Product:
    """The same as a convolution. Without VNNI its kernel has a single layout."""
    geometry, zeros = (_ONE, _ZERO, _ONE, 1), torch.zeros(len(weight), dtype=torch.long)
    packed = torch.ops.onednn.qconv_prepack(
        weight[..., None, None], scale, 1.0, 0, *geometry, [1, weight.shape[1], _TYPICAL_ROWS, 1]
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
