import numpy as np
import pytest
import torch

from mctg import MctgError
from mctg.core.settings import GenerationSettings
from mctg.lm.choosing import choose, discourage_repeats
from mctg.lm.sampler import Request, sample

REQUESTS = [
    Request((c,), opening, i)
    for c in ("a", "bbb")
    for opening in ("", "The room")
    for i in range(4)
]


def write(backbone, requests, max_rows=256, end_bonus=0.0, **settings):
    def prefixes(batch):
        return backbone.token_prefix([list(r.combination[0].encode()) for r in batch])

    def logits(step):
        found = backbone.logits(step.hidden)
        found[:, backbone.end] += end_bonus
        return found

    settings = GenerationSettings(**{"max_tokens": 14} | settings)
    return sample(backbone, requests, settings, prefixes, logits, max_rows)


def test_cached_decoding_equals_a_full_pass(backbone):
    for request, text in zip(REQUESTS, write(backbone, REQUESTS, top_k=1, stop_at_end=False)):
        control, [opening] = (
            list(request.combination[0].encode()),
            backbone.encode([request.opening]),
        )
        logits = backbone.model(input_ids=torch.tensor([[0, *control, *text]])).logits[0]
        assert text == opening + logits[len(control) + len(opening) : -1].argmax(1).tolist()
        assert len(text) == 14


def test_a_text_does_not_depend_on_its_batch_as_rows_finish(backbone):
    together = write(backbone, REQUESTS, end_bonus=4)
    assert len(set(map(len, together))) > 3
    assert all(text and backbone.end not in text for text in together)
    assert together == write(backbone, REQUESTS, max_rows=1, end_bonus=4)
    assert together == write(backbone, REQUESTS[::-1], max_rows=5, end_bonus=4)[::-1]


def test_seed_and_sample_number_change_a_text(backbone):
    texts = write(backbone, [Request(("a",), "", i, seed) for i in range(2) for seed in range(2)])
    assert len(set(map(tuple, texts))) == 4


@pytest.mark.parametrize(
    ("settings", "chances"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"top_k": 2}, [0.625, 0.375, 0, 0]),
        ({"top_p": 0.9}, [0.526, 0.316, 0.158, 0]),
        ({"temperature": 0.5}, [0.685, 0.247, 0.062, 0.007]),
    ],
)
def test_tokens_are_drawn_with_their_chances(settings, chances):
    logits = torch.tensor([0.5, 0.3, 0.15, 0.05]).log().expand(20_000, 4)
    drawn = choose(logits, torch.arange(20_000), 3, GenerationSettings(**settings))
    assert np.bincount(drawn, minlength=4) / 20_000 == pytest.approx(chances, abs=0.01)


def test_repeats_are_penalised_or_blocked():
    logits = torch.tensor([[2.0, -2.0, 1.0, 1.0]])
    penalised = discourage_repeats(
        logits, torch.tensor([[0, 1]]), GenerationSettings(repetition_penalty=2)
    )
    assert penalised.tolist() == [[1, -4, 1, 1]]
    blocked = discourage_repeats(
        logits, torch.tensor([[0, 1, 2, 0, 1]]), GenerationSettings(no_repeat_ngram=3)
    )
    assert (blocked[0] < -100).tolist() == [False, False, True, False]


def test_lengths_that_cannot_fit_are_refused(backbone):
    with pytest.raises(MctgError, match="leaves no room"):
        write(backbone, [Request(("a",), "word " * 30)])
    with pytest.raises(MctgError, match="1024 positions"):
        write(backbone, REQUESTS[:1], max_tokens=1024)


def test_int8_stays_close_to_float32_and_leaves_the_model_as_it_was(backbone):
    ids = torch.tensor([[0, *backbone.encode(["The room was small but clean."])[0]]])
    exact = backbone.model(input_ids=ids).logits
    with torch.no_grad(), backbone.decoding("int8", 1):
        rounded = backbone.model(input_ids=ids).logits
    assert 0 < (rounded - exact).std() < 0.05 * exact.std()
    assert backbone.model(input_ids=ids).logits.equal(exact)
    assert all(
        len(text) == 14 for text in write(backbone, REQUESTS, precision="int8", stop_at_end=False)
    )
