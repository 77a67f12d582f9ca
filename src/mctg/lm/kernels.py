"""Faster ways to compute the same numbers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional
from transformers import pytorch_utils
from transformers.activations import NewGELUActivation

_CPU: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
_ONEDNN = (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and "Intel" not in _CPU.get("cpu_name", "")
)
_LARGE_PRODUCT = 2**21
_VOCABULARY_SLICE = 2048


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, with large float32 products sent to oneDNN on AMD with AVX-512.

    Torch's default, MKL, leaves those wide vector units idle. Elsewhere it is the faster.
    """
    if (
        _ONEDNN
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() * len(weight) >= _LARGE_PRODUCT
        and not torch.is_autocast_enabled("cpu")
    ):
        flat: Tensor = _OneDnnLinear.apply(x.reshape(-1, x.shape[-1]), weight, bias)  # type: ignore[no-untyped-call]
        return flat.view(*x.shape[:-1], -1)
    return functional.linear(x, weight, bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        wants_x, wants_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if wants_weight else None, weight if wants_x else None)
        if not weight.T.is_contiguous():  # Any other layout falls to a very slow kernel.
            weight = weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return (
            None if weight is None else linear(grad, weight.T),
            None if x is None else linear(grad.T, x.T),
            grad.sum(0) if ctx.needs_input_grad[2] else None,
        )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Conv1D(pytorch_utils.Conv1D):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.T, self.bias)


def use_fast_kernels(model: nn.Module) -> None:
    """Swap in this file's layers. Parameters and their names stay as they are."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Linear:
                child.__class__ = Linear
            elif type(child) is pytorch_utils.Conv1D:
                child.__class__ = Conv1D
            elif type(child) is NewGELUActivation:
                setattr(module, name, nn.GELU(approximate="tanh"))


def head_nll(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    """Each target's NLL under the output layer `weight`. It can be differentiated only once."""
    nll: Tensor = _HeadNll.apply(hidden, weight, targets, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return nll


class _HeadNll(torch.autograd.Function):
    """A running softmax over slices of the vocabulary that fit in the processor's cache.

    The gradient at a state is (softmax - one-hot) @ weight. That is far smaller than the logits,
    so it is worked out on the way, and the logits are kept only if the weight is being trained.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, training: bool
    ) -> Tensor:
        kind = hidden.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else hidden.dtype
        wants_hidden, wants_weight = (training and wanted for wanted in ctx.needs_input_grad[:2])
        # GPT-2's logits share an offset near -100, where bfloat16 steps by 0.5. Taking one vector
        # from every row of the weight removes it and leaves the softmax as it was.
        centre = weight[::64].mean(0) * (dtype != hidden.dtype)
        states, size = (
            hidden.to(dtype),
            _VOCABULARY_SLICE if hidden.is_cpu else 8 * _VOCABULARY_SLICE,
        )
        peak = hidden.new_full((len(hidden), 1), -torch.inf)
        total, expected = torch.zeros_like(peak), torch.zeros_like(hidden)
        kept = []
        for rows in weight.split(size):
            if dtype != hidden.dtype:
                rows = (rows - centre).to(dtype)
            logits = linear(states, rows).to(hidden.dtype)
            before, peak = peak, torch.maximum(peak, logits.amax(1, keepdim=True))
            odds, decay = logits.sub_(peak).exp_(), (before - peak).exp()
            total = total * decay + odds.sum(1, keepdim=True)
            if training:
                odds = odds.to(dtype)
            if wants_hidden:
                expected.mul_(decay).add_(linear(odds, rows.T))
            if wants_weight:
                kept.append((odds, peak))
        log_total, wanted = peak + total.log(), weight[targets] - centre
        ctx.kept, ctx.vocabulary = kept, len(weight)
        ctx.save_for_backward(hidden, targets, log_total, expected / total - wanted)
        return log_total[:, 0] - (hidden * wanted).sum(1)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, targets, log_total, slopes = ctx.saved_tensors
        pull, weight_grad, start = grad[:, None] * hidden, None, 0
        if ctx.kept:
            weight_grad = hidden.new_empty(ctx.vocabulary, hidden.shape[1])
            for odds, peak in ctx.kept:
                scaled = (pull * (peak - log_total).exp()).to(odds.dtype)
                weight_grad[start : start + odds.shape[1]] = linear(odds.T, scaled.T)
                start += odds.shape[1]
            weight_grad.index_add_(0, targets, pull, alpha=-1)
        return grad[:, None] * slopes, weight_grad, None, None
