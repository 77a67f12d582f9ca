import pytest
import torch

import mctg
from mctg.lm.sampler import Request
from mctg.methods.generator import fit_generator
from mctg.training.loop import Session

ASKED = {"sentiment": "negative", "topic": "hotels", "tense": "past"}


@pytest.fixture(scope="module")
def generator(table, tiny):
    options = tiny | {"best_of": 1, "max_updates": 12, "learning_rate": 0.01}
    return mctg.train(table, "fluent", split="acd:0", options=options)


def texts(generator, attributes=ASKED, n=6, **options):
    return [record["text"] for record in generator.generate(attributes, n, options=options)]


def test_a_rival_differs_in_one_aspect_and_borrows_from_a_seen_cell(generator):
    method = generator.method
    for cell in set(generator.grid.combinations()) - set(generator.seen):
        for aspect in range(3):
            rival = method.rival(Request(cell, "", 0, 0), aspect)
            assert [i for i in range(3) if rival[i] != cell[i]] == [aspect]
            assert rival[aspect] in {seen[aspect] for seen in generator.seen}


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
