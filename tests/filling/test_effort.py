"""How long the default local writer trains."""

import pytest

from mctg.core.config import Config
from mctg.filling.effort import sized_to
from mctg.methods.fluent import FluentSettings


def sized(rows, options=None):
    return sized_to(Config.load("modern", options), rows).settings(FluentSettings, "fluent")


@pytest.mark.parametrize(
    ("rows", "updates", "rate"),
    [(1, 3, 5e-4), (160, 30, 5e-4), (1000, 63, 8.7e-4), (50_000, 200, 5e-4)],
)
def test_a_table_gets_the_epochs_that_its_size_calls_for(rows, updates, rate):
    settings = sized(rows)
    assert (settings.max_updates, settings.learning_rate) == (updates, rate)
    assert bool(settings.validation) == (rows < 1000)


@pytest.mark.parametrize("name", ["epochs", "fluent.epochs", "meta-fluent.batch_size"])
def test_a_user_who_says_how_long_to_train_is_not_cut_short(name):
    settings = sized(1000, {name: 5})
    assert (settings.max_updates, settings.learning_rate) == (200, 5e-4)


def test_the_users_settings_win():
    settings = sized(1000, {"learning_rate": "0.1", "sampled_softmax": "false"})
    assert (settings.learning_rate, settings.sampled_softmax) == (0.1, False)
