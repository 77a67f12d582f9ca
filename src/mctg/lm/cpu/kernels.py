"""The fastest kernel for each product on this processor, or plain torch if it fails a self-test.

So a new release of torch, or another processor, can make mctg slower but not wrong.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mctg.core.progress import log
from mctg.lm.cpu import operators
from mctg.lm.cpu.operators import Product
from mctg.lm.device import has_bfloat16

_FEATURES: dict[str, Any] = getattr(
    torch.cpu, "get_capabilities", dict
)()  # An older torch has none.
_VECTORS = torch.backends.cpu.get_cpu_capability()
HAS_VNNI = bool(_FEATURES.get("avx512_vnni") or _FEATURES.get("avx_vnni"))
INT8_LEVELS = 127 if HAS_VNNI else 63
"""Of an input, on each side of zero. Without VNNI a kernel adds pairs of products in 16 bits,
which inputs of 8 bits would overflow."""
# On AMD, torch's default, MKL, leaves wide vector units idle, and is slow for few rows. Elsewhere
# it is the faster.
_AMD = "AMD" in _FEATURES.get("cpu_name", "")
_PREFER_ONEDNN = _AMD and _VECTORS == "AVX512"
_FEW_ROWS = 128
_LARGE_PRODUCT = 2**21


@cache
def passes_self_test(kernel: Callable[..., Product], dtype: torch.dtype) -> bool:
    """Whether a kernel runs, and gives what plain torch gives."""
    if not torch.backends.mkldnn.is_available():
        return False
    rng = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(size, generator=rng) for size in [(48, 80), (48,), (2, 32, 80)])
    arguments: list[Any] = [weight.to(dtype), bias.to(dtype)]
    x, plain = x.to(dtype), _plain_product(*arguments)
    if dtype == torch.int8:  # The largest values show whether sums overflow.
        arguments = [(127 * weight.sign()).to(dtype), bias.abs() / 1e5, bias]
        x, plain = (x > 0).byte() * (2 * INT8_LEVELS + 1), _plain_int8_product(*arguments)
    tolerance = 0.05 if dtype == torch.bfloat16 else 1e-4
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            product = kernel(*arguments)
            for rows in (x, x[0, :3]):
                wanted = plain(rows)
                error = tolerance * float(wanted.abs().max())
                torch.testing.assert_close(product(rows), wanted, rtol=0, atol=error)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        log.warning(f"A fast CPU kernel failed its self-test ({reason}), so plain torch is used.")
        return False
    return True


def bfloat16_product(weight: Tensor, bias: Tensor | None) -> Product:
    if (
        weight.is_cpu
        and has_bfloat16(weight.device)
        and passes_self_test(operators.matrix_product, weight.dtype)
    ):
        return operators.matrix_product(weight, bias)
    return _plain_product(weight, bias)


def int8_product(weight: Tensor, scale: Tensor, bias: Tensor) -> Product:
    """From unsigned bytes to float32. With AVX2 and nothing wider, a convolution is faster."""
    narrow = _VECTORS == "AVX2" and not HAS_VNNI
    pack = operators.int8_convolution_product if narrow else operators.int8_matrix_product
    return (pack if passes_self_test(pack, torch.int8) else _plain_int8_product)(
        weight, scale, bias
    )


def _plain_product(weight: Tensor, bias: Tensor | None) -> Product:
    return lambda x: functional.linear(x, weight, bias)


def _plain_int8_product(weight: Tensor, scale: Tensor, bias: Tensor) -> Product:
    return lambda x: functional.linear(x.float(), weight.float()) * scale + bias


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, with large float32 products sent to oneDNN where that is faster."""
    few_rows = x.numel() <= _FEW_ROWS * x.shape[-1] and not torch.is_grad_enabled()
    if (
        (_PREFER_ONEDNN or (_AMD and few_rows and weight.is_contiguous()))
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() * len(weight) >= _LARGE_PRODUCT
        and not torch.is_autocast_enabled("cpu")
        and passes_self_test(operators.unpacked_product, torch.float32)
    ):
        flat: Tensor = _OneDnnLinear.apply(x.reshape(-1, x.shape[-1]), weight, bias)  # type: ignore[no-untyped-call]
        return flat.view(*x.shape[:-1], -1)
    return functional.linear(x, weight, bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        wants_x, wants_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if wants_weight else None, weight if wants_x else None)
        return operators.unpacked_product(weight, bias)(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return (
            None if weight is None else linear(grad, weight.T),
            None if x is None else linear(grad.T, x.T),
            grad.sum(0) if ctx.needs_input_grad[2] else None,
        )
