import random
from collections import Counter

import pytest
import torch

import mctg
from mctg.lm.sampler import Request
from mctg.methods.drafts import DraftPolicy
from mctg.methods.fluent import Repetition, as_sum
from mctg.methods.generator import fit_generator
from mctg.training.loop import Session

ASKED = {"sentiment": "negative", "topic": "hotels", "tense": "past"}


@pytest.fixture(scope="module")
def generator(table, tiny):
    options = tiny | {"best_of": 1, "max_updates": 12, "learning_rate": 0.01}
    return mctg.train(table, "fluent", split="acd:0", options=options)


def texts(generator, attributes=ASKED, n=6, **options):
    return [record["text"] for record in generator.generate(attributes, n, options=options)]


def attributes(weights):
    """How much of each attribute a signed sum of combinations has."""
    totals = Counter()
    for cell, weight in weights.items():
        for pair in enumerate(cell):
            totals[pair] += weight
    return {pair: round(total, 4) for pair, total in totals.items() if abs(total) > 1e-4}


def test_an_unseen_combination_is_a_sum_of_few_near_seen_ones():
    seen = [("hotels", "offer"), ("events", "confirm"), ("events", "offer"), ("cars", "inform")]
    found = as_sum(("hotels", "confirm"), seen, random.Random(0))
    assert found == dict(zip(seen, [1, 1, -1]))
    assert as_sum(("cars", "confirm"), seen, random.Random(0)) is None
    assert as_sum(("trains", "confirm"), seen, random.Random(0)) is None


def test_a_sum_is_found_beyond_the_nearest_combinations():
    near = [("a", "x", str(i)) for i in range(99)]
    far = [("b", "y", "p"), ("b", "x", "p")]
    found = as_sum(("a", "y", "0"), near + far, random.Random(0))
    assert found == {near[0]: 1, far[0]: 1, far[1]: -1}


@pytest.mark.parametrize("analogy", [0, 0.5, 1])
def test_a_rival_differs_in_its_own_aspect_alone(generator, analogy):
    method = generator.with_options({"analogy": analogy}).method
    for cell in generator.grid.combinations():
        asked, *rivals = method.mixtures(Request(cell, "", 0, 0))
        assert attributes(asked) == dict.fromkeys(enumerate(cell), 1)
        for aspect, rival in enumerate(rivals):
            assert set(attributes(rival).values()) == {1}
            assert [i for i, name in attributes(rival) if name != cell[i]] == [aspect]
        if analogy == 1 and cell not in generator.seen:
            assert set(asked).union(*rivals) <= set(generator.seen)


def test_an_analogy_adds_the_log_probabilities_of_its_combinations(generator):
    [cell, *_] = sorted(set(generator.grid.combinations()) - set(generator.seen))
    options = {"analogy": 1, "strength": 1, "generation": {"top_k": 1, "max_tokens": 1}}
    greedy = generator.with_options(options | {"plausible_at_first": 0})
    method, backbone = greedy.method, greedy.method.backbone
    for request in (Request(cell, "", i, 0) for i in range(4)):
        [weights] = method.mixtures(request)
        with torch.no_grad():
            output, _ = backbone.read(method.prefix(list(weights)), [[]] * len(weights))
            log_p = backbone.logits(output.last_hidden_state[:, 0]).log_softmax(1)
        total = (torch.tensor(list(weights.values())) @ log_p).masked_fill(method.banned, -1e9)
        total[list(backbone.ends)] = -1e9
        assert greedy.write([request]) == [backbone.decode([int(total.argmax())])]


def test_repetition_is_measured_against_the_corpus():
    common = list(range(12)) * 3
    repetition = Repetition.of([[*common, 20 + i, 40 + i] for i in range(10)])
    assert not repetition.excessive([0, 0, 0, 21, 22])
    assert repetition.excessive([21, 0, 21])
    chorus = Repetition.of([[*common, 20 + i, 20 + i] for i in range(10)])
    assert not chorus.excessive([21, 0, 21])


def test_a_cut_off_draft_is_penalised(generator):
    method, generation = generator.method, generator.recipe.generation
    [tokens] = method.backbone.encode(["The room"])
    limits = (generation.model_copy(update={"max_tokens": len(tokens) + more}) for more in (0, 1))
    cut, whole = (method._drafting(limit).penalty("The room") for limit in limits)
    assert cut - whole == 3


def test_drafts_written_ahead_change_no_text(table, tiny):
    generator = mctg.train(table, "fluent", options=tiny | {"best_of": 4, "confidence": 0.999})
    requests = [Request(generator.seen[0], "", i, 0) for i in range(3)]
    batches = []

    def write(asked):
        batches.append(len(asked))
        return generator._write_once(asked)

    plain, ahead = (
        generator.draft_filter.choose(requests, write, 4, DraftPolicy(0.999, least))
        for least in (1, 12)
    )
    assert plain == ahead
    assert batches == [3, 3, 3, 3, 12]


def test_strength_zero_ignores_the_attributes_and_more_changes_the_texts(generator):
    completed = generator.with_options({"strength": 0}).method.completed
    assert {completed(Request(generator.seen[0], "", i, 0)) for i in range(99)} == {*generator.seen}
    assert texts(generator, strength=1) != texts(generator, strength=9)
    by_aspect = dict.fromkeys(ASKED, 9)
    assert texts(generator, strength=1, strengths=by_aspect) == texts(generator, strength=9)


def test_an_aspect_may_be_left_open_and_an_opening_given(generator):
    records = generator.generate({"topic": "hotels"}, 3, opening="The room")
    assert all(r["text"].startswith("The room") and r["sentiment"] == "" for r in records)


def test_a_text_does_not_depend_on_the_others_in_its_batch(generator):
    requests = [Request(c, "", i, 0) for c in generator.grid.combinations()[:3] for i in range(3)]
    assert generator.write(requests) == [generator.write([request])[0] for request in requests]


def test_only_an_adapter_is_tuned(recipe, corpus):
    trained = fit_generator(recipe("fluent", best_of=1), corpus, Session(), "cpu").method
    tensors = trained.trained_tensors()
    assert tensors and all("lora" in name for name in tensors)
    assert all(torch.any(tensor != 0) for tensor in tensors.values())


def test_no_character_is_left_half_written(generator):
    assert "\N{REPLACEMENT CHARACTER}" not in "".join(texts(generator, n=30))
