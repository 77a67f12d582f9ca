"""LoRA (Hu et al., 2022), through PEFT."""

from typing import Any

import torch
from torch import Tensor

from mctg.lm.kernels import Conv1D, Linear

_MARK = "_mctg_adapter"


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
    for name in layers:
        vars(model.get_submodule(name))[_MARK] = True


def has_adapter(layer: Any) -> bool:
    """Whether `add_adapter` made this layer. A plug-in's own adapter need not be linear."""
    return _MARK in vars(layer)


@torch.no_grad()
def merged_matrix(layer: Any) -> Tensor:
    """[output, input], in float32: the layer's matrix, with its adapter's term if it has one."""
    if not has_adapter(layer):
        return torch.as_tensor(layer.matrix).float()
    [name] = layer.active_adapters
    term: Tensor = layer.scaling[name] * layer.lora_B[name].weight @ layer.lora_A[name].weight
    return term.float().add_(layer.base_layer.matrix)
