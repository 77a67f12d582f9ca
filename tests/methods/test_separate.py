import itertools

import numpy as np
import pytest
import torch

from mctg.core.grid import Grid
from mctg.lm.device import seeded
from mctg.methods import prior
from mctg.methods.autoencoder import gap_loss
from mctg.methods.dis_lens import DisLensSettings, intersect
from mctg.methods.generator import fit_generator
from mctg.training.loop import Session

TEXT = [[20, 21, 22]]


def test_a_prompt_is_trained_alone_on_the_texts_that_carry_its_attribute(
    build, corpus, monkeypatch
):
    method, read = build("cat-prompt"), []
    encode, before = method.encode, [p.detach().clone() for p in method.prompts.parameters()]
    monkeypatch.setattr(method, "encode", lambda texts: read.extend(texts) or encode(texts))
    method.fit_prompt(2, corpus, Session())
    assert [i for i, p in enumerate(method.prompts.parameters()) if not p.equal(before[i])] == [2]
    assert set(read) == {t for t, c in zip(corpus.texts, corpus.combinations) if "hotels" in c}


def test_a_prompt_in_place_starts_from_the_neutral_one_and_is_trained_between_the_rest(
    build, corpus, monkeypatch
):
    method, fed = build("cat-prompt"), []
    neutral, soft_prefix = torch.rand(3, 4, 32), method.backbone.soft_prefix
    monkeypatch.setattr(
        method.backbone, "soft_prefix", lambda p: fed.append(p[0].detach()) or soft_prefix(p)
    )
    method.fit_prompt(2, corpus, Session(), neutral)
    assert fed[0].equal(neutral.flatten(0, 1))
    assert [part.equal(kept) for part, kept in zip(fed[-1].split(4), neutral)] == [
        True,
        False,
        True,
    ]


def test_with_one_aspect_it_is_ordinary_prompt_tuning(recipe, kind):
    method = recipe("cat-prompt", kind).build(Grid.from_shape("2"), "cpu")
    backbone, prompt = method.backbone, method.prompts[1].weight
    inputs = torch.cat([backbone.embed([0]), prompt, backbone.embed(TEXT[0])])
    labels = torch.tensor([[-100] * (1 + len(prompt)) + TEXT[0]])
    plain = backbone.model(inputs_embeds=inputs[None], labels=labels).loss
    torch.testing.assert_close(backbone.nll(method.prefix([("a1",)]), TEXT)[0] / 3, plain)


def test_the_order_of_joined_prompts_matters(build, corpus, monkeypatch):
    method = build("cat-prompt")
    before, ids = method.backbone.nll(method.prefix(corpus.cells[:1]), TEXT), method.attribute_ids
    monkeypatch.setattr(method, "attribute_ids", lambda cells: ids(cells).flip(1))
    assert not torch.allclose(method.backbone.nll(method.prefix(corpus.cells[:1]), TEXT), before)


@pytest.fixture
def clouds():
    """A bar along each axis. They overlap around (4, 0)."""
    with seeded(0):
        along, across = 10 * torch.rand(2, 400) - 5, 0.1 * torch.randn(2, 400)
    return [torch.stack([along[0], across[0]], 1), torch.stack([4 + across[1], along[1]], 1)]


def test_the_search_ends_in_the_overlap(clouds):
    points = intersect(clouds, [1, 1], DisLensSettings(neighbours=20, candidates=100))
    assert len(points) == 10
    assert (points - torch.tensor([4, 0])).norm(dim=1).max() < 0.3


def test_all_weight_on_one_cloud_returns_its_members(clouds):
    points = intersect(clouds, [1, 0], DisLensSettings(neighbours=1))
    assert (points[:, None] == clouds[0]).all(2).any(1).all()


def test_the_gap_is_zero_for_equal_means():
    assert gap_loss(torch.ones(4), torch.ones(2, 4)) == 0
    assert gap_loss(torch.ones(4), torch.zeros(2, 4)) == 20


def test_a_code_reaches_every_layer_and_padding_is_not_scored(build, kind):
    method = build("dis-lens", kind)
    texts, codes = ["Hi", "A longer text than that"], torch.ones(2, method.settings.latent_width)
    together = method.reconstruction(codes, texts)
    together.backward()
    by_layer = method.to_slots.bias.grad.view(-1, *method.backbone.slot_shape)
    assert by_layer.abs().sum((0, 2, 3)).min() > 0
    lengths = [len(tokens) for tokens in method.encode(texts)]
    apart = sum(n * method.reconstruction(codes[:1], [text]) for n, text in zip(lengths, texts))
    torch.testing.assert_close(together, apart / sum(lengths))


def test_the_flow_inverts_and_knows_its_determinant():
    with seeded(0):
        flow, z = prior.Flow(prior.PriorSettings(latent_width=5, flow_width=8), [2]), torch.randn(5)
        for parameter in flow.parameters():
            parameter.data.normal_(0, 0.3)
    u, log_det = flow(z)
    torch.testing.assert_close(flow.inverse(u), z, atol=1e-4, rtol=0)
    jacobian = torch.autograd.functional.jacobian(lambda point: flow(point)[0], z)
    torch.testing.assert_close(log_det, jacobian.slogdet()[1], atol=1e-4, rtol=0)


MU, SIGMA = np.array([[0.0, 1.0], [2.0, -1.0]]), np.array([[1.0, 0.5], [0.5, 1.0]])


def test_draws_have_the_stated_mean_and_spread():
    rng = np.random.default_rng(0)
    assert prior.draw(MU[:1], SIGMA[:1], 0, rng).tolist() == MU[0].tolist()
    draws = np.array([prior.draw(MU, SIGMA, 1, rng) for _ in range(3000)])
    assert draws.mean(0) == pytest.approx([1, 0], abs=0.05)
    assert draws.std(0) == pytest.approx([(0.25 + 0.0625) ** 0.5] * 2, abs=0.03)


def test_unbalanced_refinement_tends_to_the_precision_weighted_mean():
    wanted = np.average(MU, 0, 1 / SIGMA**2)
    assert prior.refine(np.array([3.0, 3.0]), MU, SIGMA, balance=False) == pytest.approx(
        wanted, abs=0.01
    )


CUBE = list(itertools.product([-1, 1], repeat=3))
YELP_ACD_0 = [(-1, 1, 1), (1, -1, -1), (1, 1, 1), (1, 1, -1)]


def accuracy_on_perfect_codes(find, seen, asked):
    """A code has a coordinate for each aspect, whose sign is the attribute."""
    labels = torch.tensor(seen).repeat_interleave(60, 0)
    with seeded(0):
        codes = labels + 0.3 * torch.randn(labels.shape)
    found = [find([codes[labels[:, i] == a] for i, a in enumerate(cell)]) for cell in asked]
    return np.mean(np.sign(found) == asked)


def lens_point(clouds):
    return intersect(clouds, [1] * 3, DisLensSettings(neighbours=24, candidates=50))[0].numpy()


def prior_point(clouds):
    mu, sigma = (np.stack([f(cloud, 0) for cloud in clouds]) for f in (torch.mean, torch.std))
    return prior.refine(mu.mean(0), mu, sigma, balance=False)


@pytest.mark.parametrize("find", [lens_point, prior_point])
def test_perfect_codes_give_every_seen_combination_and_do_not_beat_chance_on_yelps_split(find):
    unseen = [cell for cell in CUBE if cell not in YELP_ACD_0]
    assert accuracy_on_perfect_codes(find, YELP_ACD_0, YELP_ACD_0) == 1
    assert accuracy_on_perfect_codes(find, YELP_ACD_0, unseen) <= 0.5


def test_prior_reaches_one_held_out_combination_from_perfect_codes():
    assert accuracy_on_perfect_codes(prior_point, CUBE[:-1], CUBE[-1:]) == 1


@pytest.mark.parametrize("held_out", CUBE)
def test_the_lens_misses_a_held_out_combination_even_with_perfect_codes(held_out):
    seen = [cell for cell in CUBE if cell != held_out]
    assert accuracy_on_perfect_codes(lens_point, seen, [held_out]) < 1
    assert accuracy_on_perfect_codes(lens_point, seen, seen) == 1


def test_the_flow_is_trained_on_a_frozen_autoencoder(recipe, corpus):
    short, long = (
        fit_generator(
            recipe("prior", flow_max_updates=n), corpus, Session(), "cpu"
        ).method.trained_tensors()
        for n in (1, 3)
    )
    assert {name.partition(".")[0] for name in short if not short[name].equal(long[name])} == {
        "flow"
    }
