import numpy as np
import pytest
import torch

from mctg import MctgError
from mctg.core.settings import GenerationSettings
from mctg.lm.sampler import Request, choose, discourage_repeats, sample, top_k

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
    ("settings", "probabilities"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"top_k": 2}, [0.625, 0.375, 0, 0]),
        ({"top_p": 0.9}, [0.526, 0.316, 0.158, 0]),
        ({"temperature": 0.5}, [0.685, 0.247, 0.062, 0.007]),
    ],
)
def test_tokens_are_drawn_with_their_probabilities(settings, probabilities):
    logits = torch.tensor([0.5, 0.3, 0.15, 0.05]).log().expand(20_000, 4)
    drawn = choose(logits, torch.arange(20_000), 3, GenerationSettings(**settings))
    assert np.bincount(drawn, minlength=4) / 20_000 == pytest.approx(probabilities, abs=0.01)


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


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_reduced_precision_writes_mostly_the_same_tokens(backbone, precision):
    exact, reduced = (
        torch.tensor(write(backbone, REQUESTS, precision=p, stop_at_end=False, max_tokens=5))
        for p in ("float32", precision)
    )
    assert (exact == reduced).float().mean() > 0.7


@pytest.mark.parametrize("size", [300, 5000, 5003])
def test_the_grouped_search_finds_the_true_top_k(size):
    logits = torch.randn(6, size, generator=torch.Generator().manual_seed(0))
    logits[0, -1], logits[1, :: size // 16], logits[2, 30:] = 9, torch.tensor(8.0), -torch.inf
    top, tokens = top_k(logits, 20)
    assert top.sort(descending=True).values.equal(logits.topk(20).values)
    assert logits.gather(1, tokens).equal(top)
    assert all(len(set(row)) == 20 for row in tokens.tolist())
