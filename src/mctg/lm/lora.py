"""LoRA (Hu et al., 2022), through PEFT."""

from typing import Any

from mctg.lm.kernels import Conv1D, Linear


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
