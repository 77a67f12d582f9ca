from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call

import mctg
from mctg.core.grid import Grid
from mctg.methods.generator import fit_generator
from mctg.training import meta
from mctg.training.examples import Batch
from mctg.training.loop import Session, Update
from mctg.training.meta import MetaSettings

CELLS = Grid.from_shape("2x2x2").combinations()
SOME_CELLS = st.sets(st.sampled_from(CELLS), min_size=1).map(sorted)


def test_two_opposite_combinations_recombine_into_six():
    assert meta.pseudo_compositional({CELLS[0], CELLS[-1]}, CELLS) == CELLS[1:-1]


@given(SOME_CELLS, st.data())
def test_recombinations_are_seen_absent_and_made_of_present_attributes(seen, data):
    present = data.draw(st.sets(st.sampled_from(seen), min_size=1))
    attributes = {attribute for cell in present for attribute in cell}
    wanted = [cell for cell in seen if cell not in present and set(cell) <= attributes]
    assert meta.pseudo_compositional(present, seen) == wanted


@given(SOME_CELLS, st.integers(2, 3))
def test_it_is_known_in_advance_whether_any_batch_recombines(seen, group):
    batches = [b for size in range(1, group + 1) for b in combinations(seen, size)]
    possible = any(meta.pseudo_compositional(batch, seen) for batch in batches)
    assert meta.can_recombine(seen, MetaSettings(group_size=group)) == possible


@pytest.mark.parametrize(("members", "shares"), [(12, {1}), (4, {2}), (3, {2, 3, 4})])
def test_the_second_batch_is_spread_over_its_combinations(members, shares):
    cells = [range(100 * cell, 100 * cell + 20) for cell in range(members)]
    rows = meta.draw_pseudo_rows(cells, 8, np.random.default_rng(0))
    counts = Counter(row // 100 for row in rows)
    assert (len(set(rows)), len(counts)) == (8, min(members, 8))
    assert set(counts.values()) <= shares


class Quadratic(torch.nn.Module):
    """The loss is (theta - t)^2 / 2, where t is the batch's one token."""

    def __init__(self):
        super().__init__()
        self.theta = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return (self.theta - batch.tokens[0][0]) ** 2 / 2


def update_for(module, rate, settings):
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
    return Update([], np.random.default_rng(0), rate, trained, settings)


@pytest.mark.parametrize(
    ("options", "gradient"),
    [
        ({}, -2 + 0.5 * (0.2 - 5)),
        ({"inner_rate": 0.4}, -2 + 0.5 * (0.8 - 5)),
        ({"inner_rate": 0.4, "second_order": True}, -2 + 0.5 * (1 - 0.4) * (0.8 - 5)),
        ({"look_ahead": False}, -2 + 0.5 * (0 - 5)),
        ({"second_order": True}, -2 + 0.5 * (1 - 0.1) * (0.2 - 5)),
        ({"clip": 1, "clip_meta_gradient": False}, -1 + 0.5 * (0.1 - 5)),
        ({"clip": 1}, -1),
    ],
)
def test_the_gradient_on_a_quadratic_has_its_closed_form(options, gradient):
    module, settings = Quadratic(), MetaSettings(**{"meta_weight": 0.5, "clip": 100} | options)
    first, second = (Batch([[target]], [()], [], [0], 1) for target in (2, 5))
    meta.meta_backward(module, first, second, update_for(module, 0.1, settings), settings)
    assert (module.theta.item(), module.theta.grad.item()) == pytest.approx((0, gradient), abs=1e-5)


@pytest.mark.parametrize("second_order", [False, True])
def test_the_look_aheads_step_and_its_effect_have_their_closed_form(second_order):
    module, settings = Quadratic(), MetaSettings(inner_rate=0.4, clip=9, second_order=second_order)
    first, second = (Batch([[target]], [()], [], [0], 1) for target in (2, 5))
    stats = meta.meta_backward(module, first, second, update_for(module, 0.1, settings), settings)
    assert meta.over_measured_updates(stats) == pytest.approx(
        {"loss": 2, "look_ahead_step": 0.8, "second_loss_change": (4.2**2 - 5**2) / 2}
    )


def test_training_records_the_look_ahead_over_the_updates_that_measure_it(recipe, corpus):
    made = recipe("meta-ctrl", inner_rate=0.5, clip=0.01, max_updates=12, batch_size=4)
    numbers = fit_generator(made, corpus, Session(), "cpu").training
    assert numbers["look_ahead_step"] == pytest.approx(0.5 * 0.01, rel=1e-3)
    assert numbers["second_loss_change"] < 0


@pytest.mark.parametrize("name", ["meta-ctrl", "meta-dcg"])
def test_second_order_matches_finite_differences(build, corpus, kind, name):
    method = build(name, kind, second_order=True, meta_weight=1, clip_meta_gradient=False).double()
    cells, rate = corpus.cells, 0.3
    first, second = (
        Batch([[5 + i, 6, 7], [8, 9 + i, 10]], cells[i : i + 2], cells, [0, 1], 2) for i in (0, 4)
    )
    update = update_for(method, rate, method.settings.model_copy(update={"precision": "float32"}))
    generator = torch.Generator().manual_seed(0)
    direction = {
        n: torch.randn(p.shape, generator=generator).double() for n, p in update.parameters.items()
    }

    def clipped_gradient(theta):
        g = torch.autograd.grad(functional_call(method, theta, (first,)), list(theta.values()))
        norm = torch.cat([part.flatten() for part in g]).norm()
        return [part / norm.clamp(min=1) for part in g]

    def second_loss(shift):
        theta = {n: p + shift * direction[n] for n, p in update.parameters.items()}
        ahead = {n: p - rate * g for (n, p), g in zip(theta.items(), clipped_gradient(theta))}
        return functional_call(method, ahead, (second,)).item()

    def slope(settings):
        method.zero_grad()
        meta.meta_backward(method, first, second, update, settings)
        parts = zip(update.parameters.items(), clipped_gradient(update.parameters))
        return sum(((p.grad - g) * direction[n]).sum() for (n, p), g in parts).item()

    with method.backbone.second_order():
        measured = (second_loss(1e-4) - second_loss(-1e-4)) / 2e-4
        assert slope(method.settings) == pytest.approx(measured, rel=5e-3)
        assert slope(method.settings.model_copy(update={"second_order": False})) != pytest.approx(
            measured, rel=5e-2
        )


@pytest.mark.parametrize("name", ["ctrl", "dcg"])
def test_without_weight_it_is_the_base_method_and_with_weight_it_is_not(recipe, corpus, name):
    def weights(label, **options):
        made = recipe(label, batch_size=4, **options)
        return fit_generator(made, corpus, Session(), "cpu").method.trained_tensors()

    base = weights(name)
    torch.testing.assert_close(weights(f"meta-{name}", meta_weight=0), base, rtol=0, atol=0)
    for options in ({}, {"second_order": True}):
        assert not all(map(torch.equal, weights(f"meta-{name}", **options).values(), base.values()))


def test_only_trained_weights_are_copied_for_the_look_ahead(recipe, corpus, monkeypatch):
    copied = set()

    def watch(module, weights, arguments):
        copied.update(weights)
        return functional_call(module, weights, arguments)

    monkeypatch.setattr(meta, "functional_call", watch)
    generator = fit_generator(recipe("meta-dcg"), corpus, Session(), "cpu")
    assert copied == {"map.weight", "map.bias", "shared"}
    assert 0 < generator.training["pseudo_compositional_share"] <= 1


def test_a_split_that_cannot_recombine_is_warned_of(table, tiny, caplog):
    generator = mctg.train(table, "meta-ctrl", split="few-shot:0", options=tiny)
    assert generator.training["pseudo_compositional_share"] == 0
    assert "Meta-MCTG can add nothing" in caplog.text
