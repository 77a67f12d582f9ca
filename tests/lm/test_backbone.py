import pytest
import safetensors.torch
import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM

from mctg import MctgError
from mctg.benchmark.conformance import save_tiny_model
from mctg.lm import device, layers
from mctg.lm.backbone import Backbone
from mctg.lm.batches import by_length
from mctg.lm.cpu import kernels

CONTROLS = [[5, 6, 7, 8, 9], [], [10]]
TEXTS = [[20, 21, 22], [23], [24, 25, 26, 27, 28, 29, 30]]


def plain_nll(name, control, text):
    """By the stock model, on one unpadded sequence."""
    ids = torch.tensor([0, *control, *text])
    logits = AutoModelForCausalLM.from_pretrained(name)(input_ids=ids[None]).logits[0]
    return functional.cross_entropy(logits[len(control) : -1], torch.tensor(text), reduction="none")


def test_padding_is_not_multiplied_and_changes_no_gradient(backbone, monkeypatch):
    texts, heights, product = [list(range(20, 50)), *TEXTS * 2], set(), layers.linear

    def gradients(groups):
        backbone.requires_grad_(True).zero_grad()
        for some in groups:
            output, mask = backbone.read(backbone.no_prefix(len(some)), some)
            output.last_hidden_state[mask][:, 0].sum().backward()
        return [p.grad.clone() for p in backbone.parameters() if p.grad is not None]

    def recording(x, *arguments):
        heights.add(x.shape[:-1].numel())
        return product(x, *arguments)

    alone = gradients([[text] for text in texts])
    monkeypatch.setattr(layers, "linear", recording)
    torch.testing.assert_close(gradients([texts]), alone, rtol=1e-3, atol=1e-3)
    assert heights == {64}  # 59 positions of 217 are real.


def test_training_in_bfloat16_scores_nearly_as_float32_does(backbone):
    exact = backbone.nll(backbone.token_prefix(CONTROLS), TEXTS)
    with torch.autocast("cpu", torch.bfloat16):
        found = backbone.nll(backbone.token_prefix(CONTROLS), TEXTS)
    torch.testing.assert_close(found, exact, rtol=0.02, atol=0)
    assert torch.equal(backbone.nll(backbone.token_prefix(CONTROLS), TEXTS), exact)


def test_gelu_in_bfloat16_stays_within_rounding_of_gpt2s_own(models):
    gelu, x = Backbone(models["gpt2"]).body.h[0].mlp.act, torch.linspace(-8, 8, 999).bfloat16()
    wanted = functional.gelu(x.float(), approximate="tanh")
    assert torch.equal(gelu(x.float()), wanted)
    torch.testing.assert_close(gelu(x).float(), wanted, rtol=2**-8, atol=5e-4)


def test_a_shared_padded_prefix_scores_like_one_plain_pass(backbone):
    found = backbone.token_nll(
        backbone.token_prefix(CONTROLS), TEXTS * 3, [0] * 3 + [1] * 3 + [2] * 3
    )
    wanted = [plain_nll(backbone.ref.name, c, text) for c in CONTROLS for text in TEXTS]
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("mistral", {"sliding_window": 32}),
        ("qwen3", {"head_dim": 16}),
        ("gemma2", {"head_dim": 8, "final_logit_softcapping": 2.0}),
    ],
)
def test_other_families_score_like_their_stock_model(kind, config, corpus, tmp_path):
    backbone = Backbone(save_tiny_model(kind, tmp_path, corpus.texts, **config), "cpu")
    [found] = backbone.token_nll(backbone.token_prefix(CONTROLS[:1]), TEXTS[:1])
    torch.testing.assert_close(found, plain_nll(tmp_path, CONTROLS[0], TEXTS[0]))
    assert backbone.context == config.get("sliding_window", 1024)


NEO = {"window_size": 4, "attention_types": [[["global", "local"], 1]], "num_layers": 2}


@pytest.mark.parametrize(
    ("kind", "config"),
    [("mpt", {}), ("gpt_neo", NEO), ("bloom", {}), ("opt", {"word_embed_proj_dim": 32})],
)
def test_a_padded_prefix_is_right_whatever_measures_distance(kind, config, corpus, tmp_path):
    backbone = Backbone(save_tiny_model(kind, tmp_path, corpus.texts, **config), "cpu")
    found = backbone.token_nll(backbone.token_prefix(CONTROLS), TEXTS)
    wanted = [plain_nll(tmp_path, *pair) for pair in zip(CONTROLS, TEXTS)]
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(("kind", "config"), [("mpt", {}), ("gpt_neo", NEO)])
def test_the_check_refuses_a_model_that_padding_misleads(
    kind, config, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr("mctg.lm.backbone.counts_padding", lambda ref: False)
    with pytest.raises(MctgError, match="differently in a padded batch"):
        Backbone(save_tiny_model(kind, tmp_path, corpus.texts, **config), "cpu")


def test_learned_slots_act_in_every_layer_and_take_no_positions(backbone):
    slots = torch.randn(1, 3, *backbone.slot_shape, requires_grad=True)
    prefix = backbone.slot_prefix(slots)
    backbone.nll(prefix, TEXTS[:1]).backward()
    assert slots.grad.abs().sum((0, 1, 3, 4)).min() > 0
    assert (prefix.position.item(), backbone.slot_prefix(slots, True).position.item()) == (0, 3)


def test_only_uncut_texts_get_the_end_token(backbone):
    short, long = backbone.encode(["Hi", "A much longer text than that one"], 4, end_token=True)
    assert short[-1] == backbone.end
    assert len(long) == 4 and backbone.end not in long
    assert backbone.end not in backbone.encode(["a <|endoftext|> b"])[0]


def test_unfit_models_are_refused(models, corpus, tmp_path):
    with pytest.raises(MctgError, match="lacks the weight"):
        Backbone(models["bert"])
    with pytest.raises(MctgError, match=r"no config\.json"):
        Backbone(str(tmp_path))
    with pytest.raises(MctgError, match="cannot be a backbone"):
        Backbone(save_tiny_model("mamba", tmp_path / "mamba", corpus.texts))
    weights = save_tiny_model("gpt2", tmp_path / "cut", corpus.texts) + "/model.safetensors"
    safetensors.torch.save_file(
        dict(list(safetensors.torch.load_file(weights).items())[1:]), weights + "2"
    )
    (tmp_path / "cut" / "model.safetensors2").replace(weights)
    with pytest.raises(MctgError, match="lacks the weight"):
        Backbone(str(tmp_path / "cut"))


@pytest.mark.parametrize(
    ("cuda", "mps", "best"), [(True, True, "cuda:0"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, best):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2 * cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert str(device.pick_device()) == best
    with pytest.raises(MctgError, match="no device 'cuda:7'"):
        device.pick_device("cuda:7")


def test_grouping_by_length_keeps_every_row_within_the_budget():
    lengths = [1, 300, 5, 5, 64, 0, 63, *[10] * 50]
    groups = by_length(lengths, 256)
    assert sorted(row for group in groups for row in group) == list(range(len(lengths)))
    assert all(len(g) == 1 or len(g) * max(lengths[i] for i in g) <= 256 for g in groups)


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="needs oneDNN")
def test_the_fast_product_has_the_same_first_and_second_derivatives(monkeypatch):
    monkeypatch.setattr(kernels, "_PREFER_ONEDNN", True)

    def derivatives(linear):
        with device.seeded(0):
            inputs = [
                (0.1 * torch.randn(s)).requires_grad_() for s in ((4, 40, 128), (256, 128), (256,))
            ]
        first = torch.autograd.grad(linear(*inputs).sin().sum(), inputs, create_graph=True)
        return first, torch.autograd.grad(sum(g.square().mean() for g in first), inputs)

    torch.testing.assert_close(
        derivatives(kernels.linear), derivatives(functional.linear), rtol=1e-4, atol=1e-4
    )


def test_the_sliced_softmax_has_the_same_value_and_gradients():
    with device.seeded(0):
        hidden, weight = (
            torch.randn(9, 16, requires_grad=True),
            torch.randn(5000, 16, requires_grad=True),
        )
        targets, pull = torch.randint(5000, (9,)), torch.randn(9)
    ours = layers.head_nll(hidden, weight, targets)
    plain = functional.cross_entropy(hidden @ weight.T, targets, reduction="none")
    found, wanted = (
        [nll, torch.autograd.grad(nll, [hidden, weight], pull)] for nll in (ours, plain)
    )
    torch.testing.assert_close(found, wanted)


def test_an_offset_in_the_logits_costs_no_precision_in_bfloat16():
    with device.seeded(0):
        hidden, weight = torch.randn(9, 16) + 2, 0.2 * torch.randn(500, 16) - 4
    with torch.autocast("cpu", torch.bfloat16):
        reduced = layers.head_nll(hidden, weight, torch.arange(9))
    exact = functional.cross_entropy(hidden @ weight.T, torch.arange(9), reduction="none")
    torch.testing.assert_close(reduced, exact, atol=0.03, rtol=0)


def test_a_change_to_one_backbones_tokenizer_reaches_no_other(models):
    size = len((first := Backbone(models["gpt2"], "cpu")).tokenizer)
    first.tokenizer.add_tokens(["<mine>"])
    assert len(Backbone(models["gpt2"], "cpu").tokenizer) == size
