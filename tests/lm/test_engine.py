"""Steps that ONNX Runtime takes, beside the same steps in torch."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from torch import nn

from mctg.benchmark.conformance import save_tiny_model
from mctg.lm.adapters import add_adapter
from mctg.lm.backbone import Backbone
from mctg.lm.cpu.graph import Graph
from mctg.lm.device import seeded
from mctg.lm.engine.steps import Engine
from mctg.lm.int8 import Int8Product
from mctg.lm.stream import Stream

WIDE = {"hidden_size": 64, "head_dim": 16, "pad_token_id": 0}
SCALED = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0}
FAMILIES = {
    "gpt2": ("gpt2", {}),
    "llama": ("llama", WIDE),
    "llama with biases": ("llama", WIDE | {"attention_bias": True, "mlp_bias": True}),
    "llama with scaled positions": ("llama", WIDE | {"rope_parameters": SCALED}),
    "mistral": ("mistral", WIDE),
    "qwen2": ("qwen2", WIDE),
    "qwen3": ("qwen3", WIDE),
    "smollm3": ("smollm3", WIDE | {"no_rope_layers": [1, 0]}),
}
STEPS = 4


@pytest.fixture(scope="module")
def load(corpus, tmp_path_factory):
    folders = {}

    def loaded(family):
        kind, config = FAMILIES[family]
        if family not in folders:
            folder = tmp_path_factory.mktemp(kind)
            folders[family] = save_tiny_model(kind, folder, corpus.texts, **config)
        backbone = Backbone(folders[family], "cpu")
        with seeded(0):  # Norms and biases start as ones and zeros, which would hide a mix-up.
            for vector in (p for p in backbone.parameters() if p.ndim == 1):
                vector.data += 0.2 * torch.randn_like(vector)
        return backbone

    return loaded


@pytest.fixture
def engine_steps(monkeypatch):
    taken, step = [], Engine.step
    monkeypatch.setattr(Engine, "step", lambda *given: taken.append(1) or step(*given))
    return taken


def prefix_of(backbone, form):
    if form == "slots":
        with seeded(0):
            return backbone.slot_prefix(torch.randn(3, 2, *backbone.slot_shape))
    return backbone.token_prefix([[5, 6, 7], [], [8]] if form == "ragged" else [[]] * 3)


@torch.no_grad()
def decoded(backbone, precision=None, form="ragged", between=lambda step: None):
    """Every state and logit of a few steps, after the second of which a row leaves."""
    with backbone.decoding(precision) if precision else nullcontext():
        prefix = prefix_of(backbone, form)
        stream, inputs, found = Stream(backbone.body, prefix, STEPS), prefix.lead, []
        for step in range(STEPS):
            between(step)
            output = stream.feed(inputs[:, None], layers=True)
            found += [*output.hidden_states, backbone.logits(output.last_hidden_state)]
            if step == 1:
                stream.keep(torch.tensor([2, 1]))
            inputs = backbone.embed(20 * step + 9 + torch.arange(len(stream.mask)))
        return [*found, *(kv * stream.mask[:, None, :, None] for kv in stream.key_values())]


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, atol=3e-5, rtol=1e-4)


@pytest.mark.parametrize("form", ["none", "ragged", "slots"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_engine_gives_what_torch_gives(load, engine_steps, family, form):
    backbone = load(family)
    assert_same(decoded(backbone, "float32", form), decoded(backbone, None, form))
    assert len(engine_steps) == STEPS


@pytest.mark.parametrize("precision", [None, "float32"])
def test_a_cache_that_has_to_grow_keeps_what_it_held(load, monkeypatch, precision):
    backbone = load("llama")
    wanted = decoded(backbone)
    monkeypatch.setattr("mctg.lm.stream._ROOM_AHEAD", 0)
    assert_same(decoded(backbone, precision), wanted)


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_in_int8_it_rounds_as_torch_does_and_leaves_it_the_first_position(
    load, engine_steps, monkeypatch, family
):
    backbone = load(family)
    exact, found = (torch.cat([t.flatten() for t in decoded(backbone, p)]) for p in (None, "int8"))
    assert len(engine_steps) == STEPS - 1
    monkeypatch.setattr(Engine, "can_step", lambda *_: False)
    in_torch = torch.cat([t.flatten() for t in decoded(backbone, "int8")])
    assert (found - in_torch).norm() < 0.5 * (found - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_an_adapter_is_merged_and_can_be_switched_off_between_steps(load, engine_steps, family):
    backbone = load(family).requires_grad_(True)
    add_adapter(backbone.model, 2, 8)
    adapted = [m for m in backbone.modules() if hasattr(m, "lora_B")]
    for layer in adapted:
        nn.init.constant_(layer.lora_B["default"].weight, 0.1)

    def switch(step):
        for layer in adapted:
            layer.enable_adapters(step != 1)

    backbone.eval()
    assert_same(decoded(backbone, "float32", between=switch), decoded(backbone, between=switch))
    assert len(engine_steps) == STEPS - 1


def test_an_int8_row_at_the_typical_mean_gets_its_exact_product():
    with seeded(0):
        weight, bias, typical = torch.randn(48, 64), torch.randn(48), torch.randn(9, 64)
    graph, found, mean = Graph(), torch.empty(1, 48), typical.mean(0, keepdim=True)
    name = Int8Product(weight, bias, typical).add_to(graph, graph.input("x"))
    graph.program([name])({"x": mean}, {name: found})
    assert_same(found, mean @ weight.T + bias)


def add_layer(layer):
    layer.mlp = nn.Sequential(layer.mlp, nn.Tanh())


def replace_forward(layer):
    layer.mlp.forward = torch.tanh


def add_hook(layer):
    layer.mlp.register_forward_hook(lambda _, __, output: -output)


def add_pre_hook(layer):
    layer.mlp.register_forward_pre_hook(lambda _, inputs: -inputs[0])


@pytest.mark.parametrize("change", [add_layer, replace_forward, add_hook, add_pre_hook])
def test_a_model_that_a_plug_in_has_changed_is_left_to_torch(load, change):
    backbone = load("llama")
    before = decoded(backbone, "float32")
    change(backbone.body.layers[0])
    found = decoded(backbone.eval(), "float32")
    assert_same(found, decoded(backbone))
    assert not found[-1].allclose(before[-1], atol=1e-3)


def test_the_engine_reports_to_nobody(tmp_path):
    """With its telemetry on, it would keep a device's id and a queue of events in the cache."""
    code = (
        "import torch; from mctg.lm.cpu.graph import Graph; graph = Graph();"
        "out = {graph.op('Neg', graph.input('x')): torch.empty(1)};"
        "graph.program(list(out))({'x': torch.ones(1)}, out); print(*map(float, out.values()))"
    )
    ours = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    ours |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=ours, text=True) == "-1.0\n"
    assert not list(tmp_path.iterdir())
