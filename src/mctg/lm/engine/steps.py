"""One call to ONNX Runtime for a step, and one for its logits.

Between its matrix products, a step in torch runs some 25 small operations a layer, each called
from Python. ONNX Runtime has them fused, and writes to the KV cache that torch reads. Torch can
therefore take any step that the engine cannot.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mctg.lm.adapters import has_adapter
from mctg.lm.cpu.graph import Graph, Program
from mctg.lm.engine.step_graphs import Gpt2Step, LlamaStep
from mctg.lm.int8 import Int8Product
from mctg.lm.packed_weights import Layer, joined

_LLAMAS = ("llama", "mistral", "qwen2", "qwen3", "smollm3")


def has_graph(model: Any) -> bool:
    config, body = model.config, model.base_model
    if config.model_type == "gpt2":
        usual = config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx
        return usual and config.activation_function == "gelu_new" and not _head_width(body) % 8
    known = config.model_type in _LLAMAS and config.hidden_act == "silu"
    return known and not _head_width(body) % 16


def _head_width(body: Any) -> int:
    attention = body.h[0].attn if body.config.model_type == "gpt2" else body.layers[0].self_attn
    return int(attention.head_dim)


class Engine:
    """Each of its two programs is built at its first use. `rounded` has the products that are in
    int8, each under the first of its layers."""

    def __init__(self, model: Any, rounded: Mapping[Layer, Int8Product | None]) -> None:
        self.body, self._head, self._rounded = model.base_model, model.lm_head, rounded
        self._gpt2 = model.config.model_type == "gpt2"
        self._modules: list[nn.Module] = list(self.body.modules())
        self._adapted = [m for m in self._modules if has_adapter(m)]

    def no_slots(self, rows: int) -> list[Tensor]:
        """Keys and values of no length, which give a cache its shape."""
        config = self.body.config
        heads = config.num_attention_heads if self._gpt2 else config.num_key_value_heads
        slot = torch.empty(rows, heads, 0, _head_width(self.body))
        return [slot for _ in range(2 * config.num_hidden_layers)]

    def can_step(self, positions: Tensor) -> bool:
        """Whether nothing is asked of the model now that its graph would miss. In int8 the first
        position is left to torch, which does not round there."""
        hooks = [
            hook
            for module in self._modules
            for registered in (module._forward_hooks, module._forward_pre_hooks)
            for hook in registered.values()
        ]
        return (
            bool(not self._rounded or positions.all())
            and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
            and not any(layer.disable_adapters for layer in self._adapted)
            # Transformers records states by hooks of its own.
            and all(hook.__module__.startswith("transformers.") for hook in hooks)
        )

    def step(
        self, embeddings: Tensor, positions: Tensor, mask: Tensor, cache: Sequence[Tensor]
    ) -> list[Tensor]:
        """The `hidden_states` at [row, 1, width] `embeddings`.

        `cache` has keys and values by turns, each [row, head, capacity, head width]. The new ones
        are written at the last column of the [row, column] padding `mask`.
        """
        rows, columns = mask.shape
        inputs = {
            "state0": embeddings + self.body.wpe(positions) if self._gpt2 else embeddings,
            "padding": torch.where(mask, 0.0, -1e30).view(rows, 1, 1, columns),
            "past": torch.full([rows], columns - 1, dtype=torch.int32),
            "columns": torch.tensor(columns, dtype=torch.int32),
        }
        if not self._gpt2:
            inputs |= self._rotation(embeddings, positions, cache[0].shape[2])
        states = torch.empty(len(cache) // 2, *embeddings.shape).unbind()
        self._step(
            {name: tensor.contiguous() for name, tensor in inputs.items()}
            | {f"cache{i}": tensor for i, tensor in enumerate(cache)},
            {f"state{i}": state for i, state in enumerate(states, 1)}
            | {f"longer{i}": tensor for i, tensor in enumerate(cache)},
        )
        return [inputs["state0"], *states]

    def logits(self, hidden: Tensor) -> Tensor:
        logits = torch.empty(*hidden.shape[:-1], len(self._head.weight))
        if not logits.numel():
            return logits
        (program, names), largest = self._logits, torch.empty(*hidden.shape[:-1], 1)
        program({"hidden": hidden.contiguous()}, dict(zip(names, (logits, largest))))
        # Torch scales them in place, where the graph would copy every logit twice.
        rounded = self._rounded.get(self._head)
        return rounded.scaled_back(logits, largest) if rounded else logits

    def _add_product(self, graph: Graph, x: str, layers: Sequence[Layer]) -> str:
        if rounded := self._rounded.get(layers[0]):
            return rounded.add_to(graph, x)
        weight, bias = joined(layers)
        x = graph.op("MatMul", x, weight.T)
        return x if bias is None else graph.op("Add", x, bias)

    def _rotation(self, embeddings: Tensor, positions: Tensor, capacity: int) -> dict[str, Tensor]:
        """The model's own angles, a row for each text. The operator wants `capacity` or more."""
        cos, sin = (
            functional.pad(angles[:, 0].chunk(2, 1)[0], (0, 0, 0, capacity))
            for angles in self.body.rotary_emb(embeddings, positions)
        )
        return {"cos": cos, "sin": sin, "angle_rows": torch.arange(len(positions))[:, None]}

    @cached_property
    def _logits(self) -> tuple[Program, Sequence[str]]:
        graph = Graph()
        hidden, rounded = graph.input("hidden"), self._rounded.get(self._head)
        if rounded:
            names = list(rounded.add_unscaled_to(graph, hidden))
        else:
            names = [self._add_product(graph, hidden, [self._head])]
        return graph.program(names), names

    @cached_property
    def _step(self) -> Program:
        return (Gpt2Step if self._gpt2 else LlamaStep)(self.body, self._add_product).program()
