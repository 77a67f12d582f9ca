import math
from dataclasses import replace

import pytest
import torch

from mctg.methods.generator import fit_generator
from mctg.methods.joint import ContrastSettings, contrast, draw_rivals
from mctg.training import examples
from mctg.training.examples import Batch, losses
from mctg.training.loop import Session

JOINT = ["ctrl", "contrastive-prefix", "dcg"]


@pytest.fixture
def batch(corpus):
    tokens = [[5, 6, 7, 8, 9, 10, 11], [12], [13, 14], [15, 16, 17], [18, 19]]
    cells = corpus.cells[::3]
    return Batch(tokens, [cells[i % 4] for i in range(5)], cells, range(5), 2)


@pytest.mark.parametrize("name", JOINT)
def test_padding_and_the_size_of_a_pass_change_no_loss(build, kind, name, batch, monkeypatch):
    method, single = build(name, kind), replace(batch, micro_batch=1)
    whole = [sum(losses(method, one)) for one in (batch, single)]
    monkeypatch.setattr(examples, "_PASS_TOKENS", 1)
    assert [len(list(one.passes())) for one in (batch, single)] == [3, 5]
    torch.testing.assert_close([sum(losses(method, one)) for one in (batch, single)], whole)


def test_ctrl_reads_the_start_token_the_attributes_names_and_then_the_text(recipe, corpus, kind):
    grid = corpus.grid.describe({"topic": {"hotels": "places to stay"}})
    method = recipe("ctrl", kind).build(grid, "cpu")
    [control], text = method.backbone.encode([" negative places to stay past"]), [20, 21, 22]
    ids = torch.tensor([[0, *control, *text]])
    labels = torch.tensor([[-100] * (1 + len(control)) + text])
    ours = method(Batch([text], corpus.cells[:1], [], [0], 1))
    torch.testing.assert_close(ours, method.backbone.model(input_ids=ids, labels=labels).loss)


def test_ctrl_learns_to_obey(recipe, corpus):
    spoken = replace(corpus, texts=tuple(f"{c[1]} {c[2]}" for c in corpus.combinations))
    made = recipe(
        "ctrl",
        max_updates=150,
        epochs=50,
        learning_rate=0.01,
        dropout=False,
        validation=0,
        generation={"top_k": 1},
    )
    for record in fit_generator(made, spoken, Session(), "cpu").generate():
        assert record["text"] == f"{record['topic']} {record['tense']}"


def test_contrast_is_log_k_plus_one_for_equal_losses_and_never_negative():
    assert contrast(torch.full((8,), 3.0)).item() == pytest.approx(math.log(8))
    assert contrast(30 * torch.randn(100, 4, generator=torch.Generator().manual_seed(0))).min() >= 0


def test_rivals_are_seen_and_only_published_ones_include_the_truth(batch):
    for own, rivals in zip(batch.combinations, draw_rivals(batch, ContrastSettings())):
        assert sorted([own, *rivals]) == sorted(batch.rivals)
    assert all(
        sorted(r) == sorted(batch.rivals)
        for r in draw_rivals(batch, ContrastSettings(published_rivals=True))
    )
    two = draw_rivals(batch, ContrastSettings(published_rivals=True, rivals=2))
    assert two[0] == two[1] and two[2] == two[3] and len(set(two[0])) == 2


@pytest.mark.parametrize("published", [True, False])
def test_the_contrastive_loss_follows_its_formula(build, batch, published):
    method = build("dcg", rivals=7, published_rivals=published, contrast_weight=0.3)
    pair = replace(batch, tokens=batch.tokens[:2], combinations=batch.combinations[:2])

    def nll(rows, combinations):
        texts = [pair.tokens[row] for row in rows]
        return method.backbone.nll(method.prefix(combinations), texts).sum() / sum(map(len, texts))

    def term(rows, rivals):
        own = nll(rows, [pair.combinations[row] for row in rows])
        others = sum((-nll(rows, [rival] * len(rows))).exp() for rival in rivals)
        return -((-own).exp() / ((-own).exp() + others)).log()

    apart = [term([i], set(pair.rivals) - {pair.combinations[i]}) for i in (0, 1)]
    wanted = term([0, 1], pair.rivals) if published else sum(apart) / 2
    torch.testing.assert_close(method(pair), 0.7 * nll([0, 1], pair.combinations) + 0.3 * wanted)


def test_prefixes_do_not_mind_the_order_of_aspects(build, kind, corpus, batch, monkeypatch):
    method = build("contrastive-prefix", kind)
    before, ids = method(batch), method.attribute_ids
    monkeypatch.setattr(method, "attribute_ids", lambda cells: ids(cells).flip(1))
    torch.testing.assert_close(method(batch), before)


def test_absent_attributes_get_no_gradient_without_contrast(build, corpus):
    method = build("contrastive-prefix", contrast_weight=0)
    method(Batch([[5, 6]], corpus.cells[:1], corpus.cells, [0], 1)).backward()
    touched = [i for i, prefix in enumerate(method.prefixes) if prefix.tables.grad is not None]
    assert touched == list(corpus.grid.attribute_ids(corpus.cells[0]))


def test_parameter_counts_follow_the_published_formulas(build):
    def count(method):
        return sum(tensor.numel() for tensor in method.trained_tensors().values())

    d = 32
    prefixes = build("contrastive-prefix", prefix_length=10, table_width=512)
    assert count(prefixes) == 7 * 2 * (2 * 10 * 512 + 512 * d + d)
    assert count(build("dcg", shared_length=44)) == 6 * 3 * d**2 + 50 * d


def test_dcgs_prompt_is_additive_and_the_text_starts_at_51(build, corpus):
    method = build("dcg", shared_length=44)
    prompts = method.prompts(
        [(s, t, "past") for t in ("hotels", "movies") for s in ("negative", "positive")]
    )
    torch.testing.assert_close(prompts[0] - prompts[1], prompts[2] - prompts[3])
    assert method.prefix(corpus.cells[:1]).position.item() + 1 == 51


def test_a_prompt_is_computed_once_for_all_rows_and_rivals(build, batch, monkeypatch):
    method, asked = build("dcg", rivals=7), []
    prefix = method.prefix
    monkeypatch.setattr(method, "prefix", lambda cells: asked.append(cells) or prefix(cells))
    method(batch)
    assert [sorted(cells) for cells in asked] == [sorted(batch.rivals)]
