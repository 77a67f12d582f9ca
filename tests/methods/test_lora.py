import peft
import pytest
import safetensors.torch
import torch

import mctg
from mctg.core.config import Config
from mctg.lm.adapters import add_adapter, has_adapter
from mctg.lm.backbone import Backbone
from mctg.lm.layers import casting_once
from mctg.methods.recipe import recipes


@pytest.mark.parametrize(
    ("name", "options"), [("ctrl", {}), ("meta-ctrl", {}), ("meta-ctrl", {"second_order": True})]
)
def test_only_the_adapter_is_trained_and_saved(table, tiny, models, kind, tmp_path, name, options):
    options = tiny | options | {"backbone": models[kind], "lora_rank": 2, "learning_rate": 0.01}
    generator = mctg.train(table, name, options=options, out=tmp_path / "g")
    saved = safetensors.torch.load_file(tmp_path / "g" / "weights.safetensors")
    assert len(saved) == 2 * 2 * {"gpt2": 4, "llama": 7}[kind]
    assert all(".lora_" in key and 2 in t.shape and t.any() for key, t in saved.items())
    frozen = [p for p in generator.method.backbone.parameters() if not p.requires_grad]
    torch.testing.assert_close(frozen, list(Backbone(models[kind]).parameters()), atol=0, rtol=0)
    assert mctg.generate(tmp_path / "g") == generator.generate()


def test_decoding_merges_the_adapter_unless_it_is_switched_off(table, tiny, models, kind):
    options = tiny | {"backbone": models[kind], "lora_rank": 2, "learning_rate": 0.05}
    backbone = mctg.train(table, "ctrl", options=options).method.backbone
    ids, found = torch.tensor([[5, 6, 7]]), []
    for enabled in (True, False):
        for layer in filter(has_adapter, backbone.modules()):
            layer.enable_adapters(enabled)
        with torch.no_grad():
            found.append(backbone.model(ids).logits)
            with backbone.decoding("float32"):
                torch.testing.assert_close(backbone.model(ids).logits, found[-1], atol=1e-4, rtol=0)
    assert not torch.allclose(*found, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_loss_and_its_gradient_are_those_of_pefts_own_layer(models, kind, dtype):
    backbone = Backbone(models[kind], "cpu", dtype).requires_grad_(True)
    add_adapter(backbone.model, rank=2, alpha=16)
    tuned, found = [p for p in backbone.parameters() if p.requires_grad], []
    for parameter in tuned:
        parameter.data = torch.randn(parameter.shape, generator=torch.manual_seed(0)) / 20
    for _ in ("ours", "PEFT's"):
        loss = backbone.nll(backbone.no_prefix(3), [list(range(1, 30)), [5, 6], [7]]).sum()
        found.append([loss, *torch.autograd.grad(loss, tuned)])
        for layer in filter(has_adapter, backbone.modules()):
            layer.__class__ = peft.tuners.lora.Linear
    error = 1e-4 if dtype == "float32" else 0.05
    assert all((a - b).norm() <= error * b.norm() for a, b in zip(*found))


def test_casting_frozen_weights_once_changes_no_number(models, kind):
    backbone, ids = Backbone(models[kind]), torch.tensor([[5, 6, 7]])
    with torch.autocast("cpu", torch.bfloat16):
        plain = backbone.model(ids).logits
        with casting_once(backbone):
            assert all(torch.equal(backbone.model(ids).logits, plain) for _ in range(2))
    with casting_once(backbone):
        assert backbone.model(ids).logits.dtype == torch.float32


PLUG_IN = """
import mctg

class Settings(mctg.JointSettings):
    {settings}

class Mine(mctg.JointMethod):
    Settings = Settings

    def build(self):
        {build}

    def prefix(self, cells):
        return self.backbone.token_prefix(self.attribute_ids(cells).tolist())
"""
CONFIG = "peft.LoraConfig(r=self.settings.lora_rank, target_modules='all-linear')"


def plug_in(folder, build, settings="pass"):
    (folder / "mine.py").write_text(PLUG_IN.format(build=build, settings=settings))
    return f"{folder}/mine.py:Mine"


def test_a_plug_in_gets_an_adapter_on_just_the_layers_that_it_unfreezes(tmp_path, build):
    name = plug_in(tmp_path, "self.backbone.body.layers[1].mlp.requires_grad_(True)")
    saved = build(name, "llama", lora_rank=2).trained_tensors()
    assert len(saved) == 6 and all("layers.1.mlp" in key and "lora_" in key for key in saved)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    "call",
    [
        f"self.backbone.model = peft.get_peft_model(self.backbone.model, {CONFIG})",
        f"peft.inject_adapter_in_model({CONFIG}, self.backbone.model)",
    ],
    ids=["wrapped", "injected"],
)
def test_a_plug_in_with_an_adapter_of_its_own_passes_the_check(tmp_path, call):
    name = "meta-" + plug_in(tmp_path, f"import peft; {call}", "lora_rank: int = 2")
    assert mctg.check_method(name) == [f"{name} on gpt2", f"{name} on llama"]


def test_the_setting_reaches_only_methods_that_tune_the_backbone(tiny):
    preset = Config.load("small", {"backbone": tiny["backbone"], "lora_rank": 4})
    found = recipes(["ctrl", "meta-ctrl", "meta-dcg", "compose", "uncontrolled"], preset)
    assert [r.settings.get("lora_rank") for r in found.values()] == [4, 4, None, None, None]
    with pytest.raises(mctg.MctgError, match=r"Unknown setting .* 'lora_rank'"):
        recipes(["dcg"], preset)


def test_a_plug_in_that_tunes_nothing_is_told_so(tmp_path, build, caplog):
    assert not build(plug_in(tmp_path, "pass"), lora_rank=2).trained_tensors()
    assert "lora_rank has no effect on Mine" in caplog.text


@pytest.mark.real_models
def test_an_adapter_of_smollm2_at_rank_4_is_under_10_mb(table, tmp_path):
    options = {"lora_rank": 4, "max_updates": 1, "batch_size": 2, "validation": 0}
    mctg.train(table, "ctrl", preset="modern", options=options, out=tmp_path / "g")
    assert 1e6 < sum(file.stat().st_size for file in (tmp_path / "g").iterdir()) < 10e6
