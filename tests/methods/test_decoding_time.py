from dataclasses import replace

import pytest
import torch

from mctg.lm.sampler import Request
from mctg.methods.contract import Method
from mctg.methods.generator import fit_generator
from mctg.training.loop import Session


@pytest.fixture
def requests(corpus):
    return [Request(cell, opening) for cell in corpus.cells[::4] for opening in ("", "The")]


def same_as_bare(method, generation, requests):
    bare = Method(method.backbone, method.grid, method.settings, method.models)
    return method.write(requests, generation) == bare.write(requests, generation)


def test_fudge_without_strength_or_opinion_is_plain_top_ten_sampling(recipe, build, requests):
    generation, method = recipe("fudge").generation, build("fudge", strength=50)
    assert generation.top_k == 10
    assert same_as_bare(build("fudge", strength=0), generation, requests)
    assert not same_as_bare(method, generation, requests)
    for predictor in method.predictors:
        torch.nn.init.zeros_(predictor.out.weight)
    assert same_as_bare(method, generation, requests)


@pytest.mark.parametrize("own", [True, False])
def test_fudge_scores_only_its_candidates_as_a_full_pass_would(recipe, build, requests, own):
    method = build("fudge", candidates=7, strength=2, layers=2, own_embeddings=own)
    next_logits, checked = method.next_logits, []

    def check(step):
        found, log_p = next_logits(step), method.backbone.logits(step.hidden).log_softmax(-1)
        for row, request in enumerate(step.requests):
            wanted, candidates = log_p[row].topk(7)
            ids = torch.tensor([[*step.tokens[row], token] for token in candidates])
            for predictor, target in zip(
                method.predictors, method.grid.indices(request.combination)
            ):
                wanted += 2 * predictor(method.embed(predictor, ids))[0][:, -1, target]
            torch.testing.assert_close(found[row, candidates], wanted)
            checked.append(found[row].isfinite().sum().item())
        return found

    method.next_logits = check
    method.write(requests[:2], recipe("fudge").generation)
    assert set(checked) == {7}


def test_a_predictor_ignores_later_tokens(build):
    method = build("fudge")
    outputs, _ = method.predictors[0](
        method.embed(method.predictors[0], torch.tensor([[5, 6, 7], [5, 6, 9]]))
    )
    torch.testing.assert_close(outputs[0, :2], outputs[1, :2])
    assert not torch.allclose(outputs[0, 2], outputs[1, 2])


@pytest.mark.parametrize("off", ["step_size", "iterations", "fusion"])
def test_pplm_switched_off_is_the_bare_backbone(recipe, build, kind, requests, off):
    assert same_as_bare(build("pplm", kind, **{off: 0}), recipe("pplm").generation, requests)


def test_one_small_pplm_step_lowers_the_loss_and_has_the_set_size(recipe, build, kind, requests):
    method = build("pplm", kind, step_size=0.01, kl_weight=0, iterations=1)
    nudge, changes = method.nudge, []

    def watch(step, past, log_p):
        moved = nudge(step, past, log_p)
        changes.append(method.objective(step, moved, log_p) - method.objective(step, past, log_p))
        sizes = (torch.cat(moved[:2], 1) - torch.cat(past[:2], 1)).flatten(1).norm(dim=1)
        torch.testing.assert_close(sizes, torch.full_like(sizes, 0.01))
        return moved

    method.nudge = watch
    method.write(requests[::2], recipe("pplm").generation)
    assert max(changes) < 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("pplm", {"step_size": 2, "iterations": 6, "kl_weight": 0}),
        ("fudge", {"strength": 4, "predictor_dropout": 0}),
    ],
)
def test_trained_guidance_steers_towards_the_asked_attribute(recipe, corpus, name, options):
    """Positive texts are made of capitals and negative ones of small letters."""
    cased = [
        t.upper() if "positive" in c else t.lower()
        for t, c in zip(corpus.texts, corpus.combinations)
    ]
    made = recipe(
        name,
        max_updates=60,
        epochs=60,
        learning_rate=0.01,
        generation={"max_tokens": 20},
        **options,
    )
    generator = fit_generator(made, replace(corpus, texts=tuple(cased)), Session(), "cpu")
    capitals = dict.fromkeys(corpus.grid.aspects["sentiment"], 0)
    for record in generator.generate(n=8):
        capitals[record["sentiment"]] += sum(map(str.isupper, record["text"]))
    assert capitals["positive"] > 1.3 * capitals["negative"]
