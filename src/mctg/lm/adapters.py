"""LoRA adapters. PEFT makes them, and their product is taken in fewer steps than it takes."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from mctg.lm.layers import Conv1D, Linear, on_real_positions

_NAME = "default"


class _Adapted:
    """Mixed into PEFT's layer, which writes the adapter's term out whole, scales it and then adds
    it. Here one product does all three."""

    def forward(self: Any, x: Tensor) -> Tensor:
        if self.disable_adapters or self.merged or self.active_adapters != [_NAME]:
            plain: Tensor = super().forward(x)  # type: ignore[misc]
            return plain
        return on_real_positions(partial(_adapted_product, self), x)


def _adapted_product(layer: Any, x: Tensor) -> Tensor:
    flat = x.flatten(0, -2)
    product = layer.base_layer(flat)
    low = layer.scaling[_NAME] * layer.lora_A[_NAME](flat.to(layer.lora_A[_NAME].weight.dtype))
    product.addmm_(low.to(product.dtype), layer.lora_B[_NAME].weight.T.to(product.dtype))
    return torch.unflatten(product, 0, x.shape[:-1])


@cache
def _adapted(kind: type) -> type:
    return type(kind.__name__, (_Adapted, kind), {})


def tunable_layers(model: Any) -> dict[str, Linear | Conv1D]:
    """The linear layers that are unfrozen, apart from the output layer."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, Linear | Conv1D)
        and layer.weight.requires_grad
        and layer is not model.get_output_embeddings()
    }


def add_adapter(model: Any, rank: int, alpha: float) -> None:
    """Freeze the model, and give each of its `tunable_layers` a trainable term of low rank:
    W x + (alpha / rank) B A x."""
    import peft  # It takes seconds to import, and most runs have no adapter.

    layers = tunable_layers(model)
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=alpha,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in layers.values()),
    )
    model.requires_grad_(False)
    peft.inject_adapter_in_model(config, model)
    for layer in map(model.get_submodule, layers):
        layer.__class__ = _adapted(layer.__class__)


def has_adapter(layer: Any) -> bool:
    """Whether `add_adapter` made this layer. A plug-in's own adapter need not be linear."""
    return isinstance(layer, _Adapted)


@torch.no_grad()
def merged_matrix(layer: Any) -> Tensor:
    """[output, input], in float32: the layer's matrix, with its adapter's term if it has one."""
    if not has_adapter(layer):
        return torch.as_tensor(layer.matrix).float()
    [name] = layer.active_adapters
    term: Tensor = layer.scaling[name] * layer.lora_B[name].weight @ layer.lora_A[name].weight
    return term.float().add_(layer.base_layer.matrix)
