"""Matrix products by oneDNN, through operators that torch does not document.

Nothing calls these but `kernels.py`, which tests each before it is used. Each function packs a
weight once, and returns the product with it.
"""

from collections.abc import Callable

import torch
from torch import Tensor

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


def int8_matrix_product(weight: Tensor, scale: Tensor, bias: Tensor) -> Product:
    """From unsigned bytes to float32."""
    packed = torch.ops.onednn.qlinear_prepack(weight, [_TYPICAL_ROWS, weight.shape[1]])
    zeros = torch.zeros(len(weight), dtype=torch.long)
    rest = [1.0, 0, packed, scale, zeros, bias, 1.0, 0, torch.float32, "none", (), ""]
    return lambda x: torch.ops.onednn.qlinear_pointwise.default(x, *rest)


def int8_convolution_product(weight: Tensor, scale: Tensor, bias: Tensor) -> Product:
    """The same, as a one-by-one convolution over an image with a pixel for each row."""
    geometry, zeros = (_ONE, _ZERO, _ONE, 1), torch.zeros(len(weight), dtype=torch.long)
    packed = torch.ops.onednn.qconv_prepack(
        weight[..., None, None], scale, 1.0, 0, *geometry, [1, weight.shape[1], _TYPICAL_ROWS, 1]
    )
    kernel = torch.ops.onednn.qconv2d_pointwise.default
    rest = [1.0, 0, packed, scale, zeros, bias, *geometry, 1.0, 0, torch.float32, "none", (), ""]

    def product(x: Tensor) -> Tensor:
        image = kernel(x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2), *rest)
        return torch.as_tensor(image).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)

    return product
