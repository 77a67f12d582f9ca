from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mctg import MctgError
from mctg.core.settings import LoopSettings
from mctg.methods.generator import fit_generator
from mctg.training import loop, schedule
from mctg.training.loop import Session, learning_rate, minimise


@given(st.lists(st.integers(1, 40), min_size=1, max_size=7), st.integers(2, 4), st.integers(4, 9))
def test_grouped_batches_cover_the_whole_epoch(counts, group, size):
    cells = [[100 * cell + i for i in range(count)] for cell, count in enumerate(counts)]
    batches = schedule.grouped(cells, size, group, np.random.default_rng(0))
    assert sorted(row for batch in batches for row in batch) == [r for rows in cells for r in rows]
    assert all(len(b) <= size and len({row // 100 for row in b}) <= group for b in batches)


def test_grouped_batches_share_out_pairs_and_micro_batches_evenly():
    cells = [range(100 * cell, 100 * cell + 24) for cell in range(4)]
    batches = [
        [row // 100 for row in b] for b in schedule.grouped(cells, 8, 2, np.random.default_rng(0))
    ]
    assert list(Counter(frozenset(batch) for batch in batches).values()) == [2] * 6
    assert all(batch == batch[:2] * 4 for batch in batches)


def test_the_rate_rises_for_a_tenth_and_then_falls_to_nothing():
    rates = [learning_rate(LoopSettings(learning_rate=1), step, 100) for step in range(101)]
    assert (rates[0], rates[9], rates[55], rates[100]) == pytest.approx((0.1, 1, 0.5, 0))


def fit_weight(targets, held_out, **settings):
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(module.weight)
    stats = minimise(
        module,
        lambda batch: (module.weight - torch.tensor(batch)).square().mean(),
        targets,
        held_out,
        LoopSettings(learning_rate=0.2, warmup=0, **settings),
        Session(),
    )
    return module.weight.item(), stats


def test_the_epoch_with_the_lowest_validation_loss_is_kept():
    weight, stats = fit_weight([5.0], [1.0], epochs=40)
    assert weight == pytest.approx(1, abs=0.1)
    assert stats["best_update"] < stats["updates"] == 40


def test_updates_are_capped_and_a_short_last_batch_is_used():
    assert fit_weight([1.0] * 5, [], epochs=3, batch_size=2)[1]["updates"] == 9
    assert fit_weight([1.0] * 5, [], epochs=3, batch_size=2, max_updates=4)[1]["updates"] == 4


def test_divergence_is_an_error():
    with pytest.raises(MctgError, match="not finite"):
        fit_weight([float("inf")], [])


@pytest.mark.parametrize(
    ("name", "stop"), [("meta-ctrl", 3), ("prior", 3), ("prior", 9), ("cat-prompt", 9)]
)
def test_training_resumes_to_the_same_weights(recipe, corpus, tmp_path, monkeypatch, name, stop):
    extra = {"meta-ctrl": {"dropout": True}, "prior": {"flow_max_updates": 4}}.get(name, {})
    made = recipe(name, epochs=3, max_updates=6, batch_size=64, **extra)
    unbroken = fit_generator(made, corpus, Session(), "cpu")
    save, saves = loop.TrainingState.save, []

    def save_then_stop(state, path):
        save(state, path)
        saves.append(state.step)
        if len(saves) == stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop.TrainingState, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        fit_generator(made, corpus, Session(0, tmp_path, 0), "cpu")
    resumed = fit_generator(made, corpus, Session(0, tmp_path, 0), "cpu")
    assert 1 not in saves[stop : stop + 2]
    assert resumed.training["loss"] == unbroken.training["loss"]
    torch.testing.assert_close(
        resumed.method.trained_tensors(), unbroken.method.trained_tensors(), rtol=0, atol=0
    )
