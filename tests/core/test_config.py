import pytest

import mctg
from mctg.core.config import PRESETS, Config
from mctg.training.meta import MetaSettings


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_valid_for_every_method(name, caplog):
    preset = Config.load(name)
    assert preset.judge.model and preset.perplexity.model
    assert all(preset.generation(method["name"]).top_k for method in mctg.list_methods(name))
    assert not caplog.records


def test_paper_preset_has_the_published_set_up():
    generation = Config.load("paper").generation("dcg")
    assert (len(generation.openings), generation.samples, generation.max_tokens) == (35, 10, 50)
    [dcg] = mctg.list_methods("paper", name="meta-dcg")
    published = {"learning_rate": 7.5e-5, "meta_weight": 0.01, "micro_batch": 2, "dropout": True}
    switches = {"published_rivals": True, "clip_meta_gradient": False, "end_token": False}
    assert (published | switches).items() <= dcg["settings"].items()


def test_the_more_particular_and_the_later_setting_wins():
    preset = Config.load("small", {"epochs": 7, "batch_size": 4}, {"meta-ctrl.epochs": "9"})
    settings = preset.settings(MetaSettings, "ctrl", "meta-ctrl")
    assert (settings.epochs, settings.batch_size) == (9, 4)


def test_dots_in_a_plug_ins_name_are_not_nesting():
    assert Config.load("small", {"a.b:C.epochs": 2}).overrides == {"a.b:C": {"epochs": 2}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ctrl.epoch": 1}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "ctrl.epochs = 0"),
        ({"learning_rate": "nan"}, "finite"),
        ({"ctrl": 3}, "group of settings"),
        ({"group_size": 1}, "group_size must be"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(mctg.MctgError, match=message):
        Config.load("small", options).settings(MetaSettings, "ctrl")
