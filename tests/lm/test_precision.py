"""Packed weights for decoding, and frozen weights that are held in half precision."""

import copy
import time

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mctg
from mctg.lm import device, int8, packed_weights
from mctg.lm.backbone import Backbone
from mctg.lm.cpu import kernels, operators

IDS = torch.arange(24).view(2, 12) * 7


def logits(backbone, precision=None):
    if precision is None:
        return backbone.model(input_ids=IDS).logits
    with torch.no_grad(), backbone.decoding(precision, 2):
        return backbone.model(input_ids=IDS).logits


@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 1e-5), ("bfloat16", 0.02), ("int8", 0.05)]
)
def test_packed_weights_stay_close_and_leave_the_model_as_it_was(backbone, precision, error):
    exact = logits(backbone)
    found = (logits(backbone, precision) - exact).std() / exact.std()
    assert error / 100 * (precision != "float32") <= found < error
    assert logits(backbone).equal(exact)
    assert logits(copy.deepcopy(backbone), precision).equal(logits(backbone, precision))


@pytest.mark.parametrize("texts", [[[], []], [[5, 6], [7]]])
@torch.no_grad()
def test_int8_rounds_every_position_but_the_first(backbone, texts):
    def states():
        return backbone.read(backbone.no_prefix(2), texts)[0].last_hidden_state

    exact = states()
    with backbone.decoding("int8"):
        errors = (states() - exact).abs().amax(2)
    assert errors[:, 0].max() < 1e-5 and (errors[0, 1:] > 1e-4).all()


@pytest.mark.parametrize("levels", {63, int8.INT8_LEVELS})
def test_an_int8_row_does_not_depend_on_the_others(monkeypatch, levels):
    monkeypatch.setattr(int8, "INT8_LEVELS", levels)
    with device.seeded(0):
        weight, bias, x = torch.randn(48, 64).sign(), torch.randn(48), torch.randn(9, 64)
    product = int8.Int8Product(weight, bias, x)
    x[1], x[2] = 1000 * weight[0], 0
    assert product(x[:1]).equal(product(x)[:1])
    exact = x @ weight.T + bias
    assert ((product(x) - exact).norm(dim=1) < 0.1 * exact.norm(dim=1)).all()


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_changed_weights_are_packed_again_and_unchanged_ones_are_not(backbone, precision):
    logits(backbone, precision)
    packed = backbone._decoding._groups
    logits(backbone, precision)
    assert backbone._decoding._groups is packed
    backbone.model.get_output_embeddings().weight.data[5] += 1
    assert logits(backbone, precision).equal(logits(copy.deepcopy(backbone), precision))


def test_an_offset_in_the_logits_costs_bfloat16_decoding_no_precision(models):
    backbone = Backbone(models["gpt2"], "cpu")
    backbone.model.lm_head.weight = torch.nn.Parameter(backbone.model.lm_head.weight - 3, False)
    hidden = torch.linspace(0, 2, 32)[None]
    exact = backbone.logits(hidden)
    with torch.no_grad(), backbone.decoding("bfloat16", 1):
        torch.testing.assert_close(backbone.logits(hidden), exact, atol=0.03, rtol=0)
    assert exact.mean() < -90


class Casts(TorchDispatchMode):
    """Counts the casts of tensors that are weights."""

    def __init__(self, module):
        super().__init__()
        self.weights, self.count = {p.data_ptr() for p in module.parameters() if p.ndim > 1}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._to_copy.default:
            self.count += args[0].data_ptr() in self.weights
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["dcg", "pplm"])
@pytest.mark.parametrize(
    "options",
    [
        {"generation.precision": "bfloat16"},
        {"generation.precision": "bfloat16", "frozen_dtype": "float16"},
        {"frozen_dtype": "bfloat16"},
    ],
)
def test_no_weight_is_cast_while_decoding(table, tiny, name, options):
    generator = mctg.train(table, name, options=tiny | options | {"max_updates": 1})
    asked = generator.grid.named(generator.seen[0])
    first = generator.generate(asked)
    with Casts(generator.method.backbone) as casts:
        assert generator.generate(asked) == first
    assert casts.count == 0


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_weights_give_nearly_the_same_loss_and_gradient(backbone, dtype):
    half = Backbone(backbone.ref, "cpu", dtype)
    ends = {id(half.model.get_input_embeddings().weight), id(half.output_weight())}
    matrices = [p for n, p in half.named_parameters() if p.ndim > 1 and "wpe" not in n]
    assert {p.dtype for p in matrices if id(p) not in ends} == {getattr(torch, dtype)}
    found = []
    for model in (backbone, half):
        prompt = torch.linspace(-1, 1, 64).view(1, 2, 32).requires_grad_()
        loss = model.nll(model.soft_prefix(prompt), [[5, 6, 7]]).sum()
        # A gradient this small is zero in float16.
        found.append((loss, torch.autograd.grad(1e-9 * loss, prompt)[0]))
    (exact, slope), (loss, half_slope) = found
    assert loss.item() == pytest.approx(exact.item(), rel=0.01)
    assert (half_slope - slope).norm() < 0.05 * slope.norm()


@pytest.mark.parametrize(
    ("name", "options"),
    [("ctrl", {}), ("meta-ctrl", {"lora_rank": 2, "second_order": True}), ("compose", {})],
)
def test_what_is_trained_over_half_weights_is_float32_and_reloads(
    table, tiny, tmp_path, name, options
):
    options = tiny | options | {"frozen_dtype": "bfloat16", "precision": "bfloat16"}
    generator = mctg.train(table, name, options=options, out=tmp_path / "g")
    trained = [p for p in generator.method.parameters() if p.requires_grad]
    assert {p.dtype for p in trained} == {torch.float32}
    assert mctg.generate(tmp_path / "g") == generator.generate()


@pytest.mark.parametrize("slow", [False, True])
def test_a_precision_that_is_no_faster_says_so(backbone, monkeypatch, caplog, slow):
    """The clock is a stand-in that only products move."""
    clock, product = [0], int8.Int8Product.__call__

    def tick():
        clock[0] += 1
        return clock[0]

    def timed(self, x):
        clock[0] += 1 if slow else -0.1
        return product(self, x)

    monkeypatch.setattr("mctg.lm.decoding.has_graph", lambda _: False)
    monkeypatch.setattr(packed_weights, "time", type(time)("time"))
    monkeypatch.setattr(packed_weights.time, "perf_counter", tick, raising=False)
    monkeypatch.setattr(int8.Int8Product, "__call__", timed)
    logits(backbone, "int8")
    assert ("int8 is no faster than float32" in caplog.text) == slow


def test_an_emulated_half_precision_says_so(monkeypatch, caplog):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: False)
    device.warn_if_emulated.cache_clear()
    device.autocast(torch.device("cpu"), "auto")
    assert not caplog.text
    device.autocast(torch.device("cpu"), "bfloat16")
    assert "precision=bfloat16 may be several times slower" in caplog.text


KERNELS = [name for name in vars(operators) if name.endswith("_product")]


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_passes_its_self_test(name):
    if name == "int8_convolution_product" and kernels.HAS_VNNI:
        pytest.skip("it is not used on this processor")
    dtype = torch.int8 if "int8" in name else torch.float32
    assert kernels.passes_self_test(getattr(operators, name), dtype)


def gone(*_):
    raise AttributeError("no such operator")


def wrong(weight, *_):
    return lambda x: torch.ones(*x.shape[:-1], len(weight))


@pytest.mark.parametrize("fault", [gone, wrong])
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-5), ("int8", 0.05)])
def test_a_kernel_that_is_gone_or_wrong_gives_way_to_plain_torch(
    models, monkeypatch, caplog, fault, precision, error
):
    backbone = Backbone(models["llama"], "cpu")
    exact = logits(backbone)
    for name in KERNELS:
        monkeypatch.setattr(operators, name, lambda *arguments: fault(*arguments))
    monkeypatch.setattr(kernels, "_PREFER_ONEDNN", True)
    monkeypatch.setattr(kernels, "_LARGE_PRODUCT", 1)
    for found in (logits(backbone, precision), logits(backbone)):
        assert (found - exact).std() / exact.std() < error
    assert "failed its self-test" in caplog.text
