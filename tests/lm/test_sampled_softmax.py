import pytest
import torch
from torch.nn import functional

from mctg.lm import sampled_softmax
from mctg.lm.device import seeded
from mctg.lm.sampled_softmax import draw_counts, sampled_nll, token_chances
from mctg.methods.generator import fit_generator
from mctg.training.examples import Examples
from mctg.training.loop import Session


@pytest.fixture
def head():
    with seeded(0):
        return torch.randn(5, 8), torch.randn(3000, 8) / 4, torch.tensor([7, 2999, 7, 0, 512])


def test_with_every_token_it_is_the_exact_softmax(head):
    hidden, weight, targets = head
    weight.requires_grad_()
    exact = functional.cross_entropy(hidden @ weight.T, targets, reduction="none")
    found = sampled_nll(hidden, weight, targets, torch.ones(3000))
    torch.testing.assert_close(found, exact)
    torch.testing.assert_close(*(torch.autograd.grad(nll.sum(), weight) for nll in (found, exact)))


def test_the_denominator_is_right_on_average(head):
    hidden, weight, targets = head
    chances = token_chances([range(100)], torch.zeros(3000))
    exact = functional.cross_entropy(hidden @ weight.T, targets, reduction="none")
    with seeded(0):
        draws = [draw_counts(chances) for _ in range(300)]
    assert all(counts[:100].eq(1).all() and counts.count_nonzero() < 300 for counts in draws)
    ratios = torch.stack([sampled_nll(hidden, weight, targets, c) - exact for c in draws]).exp()
    torch.testing.assert_close(ratios.mean(0), torch.ones(5), atol=0.02, rtol=0)


@pytest.mark.parametrize("name", ["ctrl", "meta-dcg"])
def test_training_is_seeded_and_validation_is_exact(recipe, corpus, name, monkeypatch):
    monkeypatch.setattr(sampled_softmax, "_SURE_WITHIN", 100)

    def trained(sampled):
        made = recipe(name, sampled_softmax=sampled, learning_rate=1e-12)
        return fit_generator(made, corpus, Session(), "cpu").training

    exact, first, second = map(trained, (False, True, True))
    assert first["loss"] == second["loss"] != exact["loss"]
    assert first["loss"] == pytest.approx(exact["loss"], rel=0.05)
    assert first["validation_loss"] == pytest.approx(exact["validation_loss"], rel=1e-6)


def test_a_frozen_models_likely_token_is_always_scored_though_no_text_has_it(
    build, corpus, monkeypatch
):
    monkeypatch.setattr(sampled_softmax, "_SURE_WITHIN", 10)
    method = build("dcg", sampled_softmax=True)
    examples = Examples(corpus, [[5, 6, 7]] * 4, method.settings)
    assert method._token_chances(examples)[9] < 0.2
    logits = method.backbone.logits
    monkeypatch.setattr(
        method.backbone, "logits", lambda h: logits(h).index_fill(1, torch.tensor(9), 50)
    )
    assert method._token_chances(examples)[9] == 1
