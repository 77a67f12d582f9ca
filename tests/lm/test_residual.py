import pytest
import torch

from mctg import MctgError
from mctg.core.settings import GenerationSettings
from mctg.lm.sampler import Request, sample
from mctg.methods.generator import fit_generator
from mctg.training.loop import Session


def add(states, mask, shifts):
    return states + shifts[:, None]


def stock_states(backbone, tokens):
    """[position, width] after the first layer, by the stock model on one text."""
    ids = torch.tensor([[backbone.start, *tokens]])
    return backbone.model(input_ids=ids, output_hidden_states=True).hidden_states[1][0]


def test_a_hook_reads_its_layer_and_changes_nothing_by_returning_none(backbone):
    seen, plain = [], backbone.token_prefix([[5, 6], []])
    prefix = plain.with_hook(0, lambda states, mask, data: seen.append(states[0, mask[0]]))
    texts = [[7], [8, 9]]
    found = backbone.read(prefix, texts)[0].last_hidden_state
    torch.testing.assert_close(seen, [stock_states(backbone, [5, 6, 7])[2:]])
    assert found.equal(backbone.read(plain, texts)[0].last_hidden_state)
    assert len(seen) == 1


def test_a_change_reaches_the_loss_with_a_gradient_for_its_own_row(backbone):
    shifts = torch.zeros(3, backbone.width, requires_grad=True)
    prefix = backbone.no_prefix(3).with_hook(-1, add, shifts)
    backbone.nll(prefix, [[7], [8, 9, 10]], rows=[2, 0]).sum().backward()
    assert shifts.grad.any(1).tolist() == [True, False, True]


def test_decoding_is_steered_as_scoring_is_while_rows_finish(backbone):
    shifts = torch.arange(8 * backbone.width).view(8, -1).sin()

    def prefixes(batch):
        rows = shifts[[request.sample for request in batch]]
        return backbone.no_prefix(len(batch)).with_hook(0, add, rows)

    def logits(step):
        found = backbone.logits(step.hidden)
        found[:, backbone.end] = torch.where(step.index + 2 == step.ids.shape[1], 100, -100)
        return found

    requests = [Request(("a",), "", i) for i in range(8)]
    settings = GenerationSettings(max_tokens=12, top_k=1)
    texts = sample(backbone, requests, settings, prefixes, logits, 8)
    assert list(map(len, texts)) == list(range(2, 10))
    scored = backbone.logits(backbone.read(prefixes(requests), texts)[0].last_hidden_state)
    greedy = (scored[..., 1:].argmax(-1) + 1).tolist()
    assert texts == [row[: len(text)] for row, text in zip(greedy, texts)]


def test_a_faulty_hook_is_named(backbone):
    prefix = backbone.no_prefix(2)
    with pytest.raises(MctgError, match="has 3 rows, and its prefix has 2"):
        prefix.with_hook(0, add, torch.zeros(3, 1))
    with pytest.raises(MctgError, match=r"no layer 2\. Choose one from 0 to 1"):
        backbone.read(prefix.with_hook(2, add), [[1], [2]])
    with pytest.raises(MctgError, match="Return that shape"):
        backbone.read(prefix.with_hook(0, lambda states, *_: states[0]), [[1], [2]])


def test_mean_difference_sums_each_attributes_difference_of_means(recipe, corpus, kind):
    seen = corpus.only(corpus.cells[1:8]).divide(0.2)[1]
    method = fit_generator(
        recipe("mean-difference", kind, strength=3), seen, Session(), "cpu"
    ).method
    backbone, asked = method.backbone, corpus.cells[0]
    means = torch.stack(
        [stock_states(backbone, t)[1:].mean(0) for t in backbone.encode(seen.texts, 16)]
    )
    wanted = []
    for aspect, attribute in enumerate(asked):
        has = torch.tensor([c[aspect] == attribute for c in seen.combinations])
        wanted.append(means[has].mean(0) - means[~has].mean(0))
    prefix = method.prefix([asked, ("", *asked[1:])])
    steered = backbone.read(prefix, [[5], [5]], layers=True)[0].hidden_states[1]
    shifts = 3 * torch.stack([sum(wanted), sum(wanted[1:])])
    torch.testing.assert_close(steered, stock_states(backbone, [5]) + shifts[:, None])
