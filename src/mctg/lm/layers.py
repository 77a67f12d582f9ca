"""The model's linear layers: faster, or held in half precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional
from transformers import pytorch_utils
from transformers.activations import NewGELUActivation

from mctg.lm.cpu.kernels import linear

_HALF = (torch.bfloat16, torch.float16)
_VOCABULARY_SLICE = 2048
_ROW_BLOCK = 16  # oneDNN compiles a kernel for each number of rows, and whole blocks run fastest.
_CASTS = "_mctg_casts"
_UNPADDED: ContextVar[tuple[torch.Size, Tensor] | None] = ContextVar("unpadded", default=None)


class _HalfLinear(torch.autograd.Function):
    """A product with a frozen half-precision weight, which is never cast. The rest of the model
    stays in float32."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        with torch.autocast(x.device.type, enabled=False):
            return functional.linear(x.to(weight.dtype), weight).float()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        # Gradients are small enough to round to zero in float16, unless they are scaled.
        scale = grad.detach().abs().amax(-1, keepdim=True).clamp(min=1e-30)
        return _HalfLinear.apply(grad / scale, ctx.saved_tensors[0].T) * scale, None  # type: ignore[no-untyped-call]


@contextmanager
def casting_once(module: nn.Module) -> Iterator[None]:
    """Within the block, autocast rounds each frozen matrix once, and not in every pass."""
    layers = [layer for layer in module.modules() if isinstance(layer, Linear | Conv1D)]
    for layer in layers:
        vars(layer)[_CASTS] = {}
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop(_CASTS, None)


@contextmanager
def skipping_padding(mask: Tensor) -> Iterator[None]:
    """Within the block, linear layers may give zeros where the [row, position] `mask` is False.

    Up to a third of a random batch is padding, and on a CPU to move a row costs far less than to
    multiply it.
    """
    unpadded = None
    if mask.is_cpu and (count := int(mask.sum())) < 0.85 * mask.numel():
        real_first = (~mask).flatten().argsort(stable=True)
        unpadded = mask.shape, real_first[: count + -count % _ROW_BLOCK]
    token = _UNPADDED.set(unpadded)
    try:
        yield
    finally:
        _UNPADDED.reset(token)


def on_real_positions(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A layer's `function` of `x`, left out at the padding within `skipping_padding`."""
    unpadded = _UNPADDED.get()
    if unpadded is None or x.shape[:-1] != unpadded[0]:
        return function(x)
    shape, rows = unpadded
    product = function(x.flatten(0, 1).index_select(0, rows))
    padded = product.new_zeros(shape.numel(), product.shape[1])
    return padded.index_copy_(0, rows, product).view(*shape, -1)


def _product(layer: "Linear | Conv1D", x: Tensor) -> Tensor:
    matrix, bias, kind = layer.matrix, layer.bias, x.device.type
    if matrix.dtype not in _HALF or matrix.requires_grad:
        casts = vars(layer).get(_CASTS)
        if casts is not None and not layer.weight.requires_grad and torch.is_autocast_enabled(kind):
            if (dtype := torch.get_autocast_dtype(kind)) not in casts:
                casts[dtype] = matrix.to(dtype)
            matrix = casts[dtype]
        return linear(x, matrix, bias)
    product: Tensor = _HalfLinear.apply(x, matrix)  # type: ignore[no-untyped-call]
    return (product if bias is None else product + bias).to(x.dtype)


class Linear(nn.Linear):
    @property
    def matrix(self) -> Tensor:
        """[output, input]."""
        return self.weight

    def forward(self, input: Tensor) -> Tensor:
        return on_real_positions(partial(_product, self), input)


class Conv1D(pytorch_utils.Conv1D):  # type: ignore[misc]
    @property
    def matrix(self) -> Tensor:
        """[output, input]."""
        transposed: Tensor = self.weight.T
        return transposed

    def forward(self, x: Tensor) -> Tensor:
        return on_real_positions(partial(_product, self), x)


class _Gelu(nn.Module):
    """GPT-2's tanh form of GELU. A CPU runs the exact form six times as fast, and the two differ
    by less than 0.0005, which is lost in bfloat16's rounding."""

    def forward(self, x: Tensor) -> Tensor:
        exact = x.is_cpu and x.dtype == torch.bfloat16
        return functional.gelu(x, approximate="none" if exact else "tanh")


def use_fast_kernels(model: nn.Module) -> None:
    """Swap in this file's layers. Parameters and their names stay as they are."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if type(child) is nn.Linear:
                child.__class__ = Linear
            elif type(child) is pytorch_utils.Conv1D:
                child.__class__ = Conv1D
            elif type(child) is NewGELUActivation:
                setattr(module, name, _Gelu())


def hold_in(model: Any, dtype: torch.dtype) -> None:
    """Keep the matrices of linear layers and of experts in `dtype`, and all else in float32.

    The output layer stays in float32 too. It is a small part of a large model, and rounding
    there goes straight into the logits.
    """
    layers = [m for m in model.modules() if isinstance(m, Linear | Conv1D)]
    reduced = {id(m.weight) for m in layers if m is not model.get_output_embeddings()}
    for name, module in model.named_modules():
        # A mixture stacks its experts' matrices in parameters of three dimensions.
        if name.endswith(".experts") and (stacked := list(module.parameters(recurse=False))):
            reduced.update(map(id, stacked))
            module.forward = partial(_experts_output, module, module.forward)
    for tensor in [*model.parameters(), *model.buffers()]:
        if tensor.is_floating_point():
            tensor.data = tensor.data.to(dtype if id(tensor) in reduced else torch.float32)


def _experts_output(experts: nn.Module, forward: Any, x: Tensor, *args: Any, **more: Any) -> Tensor:
    """The experts compute in the type of their weights, and the model goes on in its own."""
    output: Tensor = forward(x.to(next(experts.parameters()).dtype), *args, **more)
    return output.to(x.dtype)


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
            exps, decay = logits.sub_(peak).exp_(), (before - peak).exp()
            total = total * decay + exps.sum(1, keepdim=True)
            if training:
                exps = exps.to(dtype)
            if wants_hidden:
                expected.mul_(decay).add_(linear(exps, rows.T))
            if wants_weight:
                kept.append((exps, peak))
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
            for exps, peak in ctx.kept:
                scaled = (pull * (peak - log_total).exp()).to(exps.dtype)
                weight_grad[start : start + exps.shape[1]] = linear(exps.T, scaled.T)
                start += exps.shape[1]
            weight_grad.index_add_(0, targets, pull, alpha=-1)
        return grad[:, None] * slopes, weight_grad, None, None
