"""How long the local writer and its checks train."""

import pytest

from mctg.core.config import Config
from mctg.filling.effort import sized_to
from mctg.methods.fluent import FluentSettings


def sized(rows, options=None, preset="modern"):
    config = sized_to(Config.load(preset, options), rows)
    return config.settings(FluentSettings, "fluent"), config.judge, config.section("natural")


@pytest.mark.parametrize(
    ("rows", "updates", "rate", "batch"),
    [(1, 3, 5e-4, 8), (160, 30, 5e-4, 8), (1000, 63, 8.7e-4, 15), (50_000, 200, 5e-4, 32)],
)
def test_a_table_gets_the_epochs_that_its_size_calls_for(rows, updates, rate, batch):
    adapter, judge, _ = sized(rows)
    assert (adapter.max_updates, adapter.learning_rate, judge.batch_size) == (updates, rate, batch)
    assert bool(adapter.validation) == (rows < 1000)


@pytest.mark.parametrize("name", ["epochs", "fluent.epochs", "meta-fluent.batch_size"])
def test_a_user_who_says_how_long_to_train_is_not_cut_short(name):
    adapter, judge, _ = sized(1000, {name: 5, "judge.epochs": 9})
    assert (adapter.max_updates, adapter.learning_rate, judge.batch_size) == (200, 5e-4, 32)


def test_the_users_settings_win_and_a_quick_preset_is_not_slowed():
    adapter, _, natural = sized(1000, {"learning_rate": 0.1, "sampled_softmax": False}, "quick")
    assert (adapter.learning_rate, adapter.sampled_softmax) == (0.1, False)
    assert natural["max_positions"] == 10_000
    assert sized(1000, {"natural.max_positions": "50000"})[2]["max_positions"] == "50000"
