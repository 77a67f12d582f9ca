"""One step of decoding as a graph, for GPT-2 and for Llama's family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mctg.lm.cpu.graph import Graph, Program, Value

AddProduct = Callable[[Graph, str, Sequence[Any]], str]
"""Adds to a graph the outputs of some linear layers for one input, side by side."""


class StepGraph(ABC):
    """A decoder whose layers each normalise, attend, normalise again and apply an MLP.

    It reads `state0` and the tensors `cache0` and so on, and writes `state1` and `longer0` and so
    on. As in transformers, the last state is normalised and the others are not.
    """

    def __init__(self, body: Any, product: AddProduct) -> None:
        self.body, self.graph, self._product = body, Graph(), product

    @abstractmethod
    def parts(self) -> tuple[Sequence[Any], list[Any]]:
        """The layers, and every norm in its order."""

    @abstractmethod
    def attention(self, number: int, layer: Any, x: str) -> str: ...

    @abstractmethod
    def mlp(self, mlp: Any, x: str) -> str: ...

    def program(self) -> Program:
        graph, (layers, norms), outputs = self.graph, self.parts(), []
        graph.input("padding")
        graph.input("past", torch.int32)
        graph.input("columns", torch.int32)
        state = graph.input("state0")
        for i, layer in enumerate(layers):
            change = self.attention(i, layer, self.normed(norms[2 * i], state))
            state = graph.op("Add", state, change)
            change = self.mlp(layer.mlp, self.normed(norms[2 * i + 1], state))
            name = f"state{i + 1}"
            if layer is layers[-1]:
                self.normed(norms[-1], graph.op("Add", state, change), name)
            else:
                [state] = graph.node("Add", [state, change], [name])
            outputs += [name, f"longer{2 * i}", f"longer{2 * i + 1}"]
        return graph.program(outputs)

    def product(self, x: str, *layers: Any) -> str:
        return self._product(self.graph, x, layers)

    def attend(self, number: int, joined: str, shared_heads: int, rotation: Sequence[Value]) -> str:
        """`joined` has the queries, keys and values side by side."""
        graph, pair = self.graph, (2 * number, 2 * number + 1)
        cache, angles = [graph.input(f"cache{i}") for i in pair], rotation or [None] * 3
        return graph.node(
            "ms.GroupQueryAttention",
            [joined, None, None, *cache, "past", "columns", *angles, "padding"],
            [graph.name(), *(f"longer{i}" for i in pair)],
            num_heads=self.body.config.num_attention_heads,
            kv_num_heads=shared_heads,
            do_rotary=int(bool(rotation)),
        )[0]

    def normed(self, norm: Any, x: str, name: str = "") -> str:
        """The operator that also adds the residual, SkipLayerNormalization, is far slower."""
        inputs = [x, norm.weight]
        if isinstance(norm, torch.nn.LayerNorm):
            kind, inputs, epsilon = "LayerNormalization", [*inputs, norm.bias], norm.eps
        else:
            kind, epsilon = "SimplifiedLayerNormalization", norm.variance_epsilon
        return self.graph.node(kind, inputs, [name or self.graph.name()], epsilon=epsilon)[0]


class Gpt2Step(StepGraph):
    def parts(self) -> tuple[Sequence[Any], list[Any]]:
        norms = [norm for layer in self.body.h for norm in (layer.ln_1, layer.ln_2)]
        return self.body.h, [*norms, self.body.ln_f]

    def attention(self, number: int, layer: Any, x: str) -> str:
        mixed = self.attend(number, self.product(x, layer.attn.c_attn), layer.attn.num_heads, ())
        return self.product(mixed, layer.attn.c_proj)

    def mlp(self, mlp: Any, x: str) -> str:
        return self.product(self.graph.op("ms.FastGelu", self.product(x, mlp.c_fc)), mlp.c_proj)


class LlamaStep(StepGraph):
    def __init__(self, body: Any, product: AddProduct) -> None:
        super().__init__(body, product)
        given = self.graph.input
        self._rotation = given("cos"), given("sin"), given("angle_rows", torch.int64)

    def parts(self) -> tuple[Sequence[Any], list[Any]]:
        layers = self.body.layers
        norms = [n for one in layers for n in (one.input_layernorm, one.post_attention_layernorm)]
        return layers, [*norms, self.body.norm]

    def attention(self, number: int, layer: Any, x: str) -> str:
        own, heads = layer.self_attn, self.body.config.num_key_value_heads
        joined = self.product(x, own.q_proj, own.k_proj, own.v_proj)
        if hasattr(own, "q_norm"):
            joined = self._with_normed_heads(joined, own)
        # SmolLM3 rotates nothing in every fourth layer.
        rotation = self._rotation if getattr(own, "use_rope", True) else ()
        return self.product(self.attend(number, joined, heads, rotation), own.o_proj)

    def mlp(self, mlp: Any, x: str) -> str:
        graph, joined = self.graph, self.product(x, mlp.gate_proj, mlp.up_proj)
        halves = [graph.name(), graph.name()]
        gate, up = graph.node("Split", [joined], halves, axis=-1, num_outputs=2)
        gated = graph.op("Mul", graph.op("ms.QuickGelu", gate, alpha=1.0), up)
        return self.product(gated, mlp.down_proj)

    def _with_normed_heads(self, joined: str, own: Any) -> str:
        """Qwen3 normalises each head's query and key."""
        graph, config = self.graph, self.body.config
        counts = torch.tensor([config.num_attention_heads, *[config.num_key_value_heads] * 2])
        heads = graph.op("Reshape", joined, torch.tensor([0, -1, own.head_dim]))
        parts = list(graph.node("Split", [heads, counts], [graph.name() for _ in counts], axis=1))
        for i, norm in enumerate((own.q_norm, own.k_norm)):
            parts[i] = self.normed(norm, parts[i])
        return graph.op("Reshape", graph.op("Concat", *parts, axis=1), torch.tensor([0, 1, -1]))
