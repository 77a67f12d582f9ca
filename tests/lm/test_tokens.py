"""Chat models: which token starts plain text, which ones end it, and what was saved before."""

import json

import pytest
import torch
from transformers import AutoTokenizer

import mctg
from mctg.benchmark.conformance import save_tiny_model
from mctg.lm.backbone import Backbone
from mctg.methods import recipe
from mctg.scoring import perplexity
from mctg.scoring.perplexity import likelihoods

DOCUMENT = "<|endoftext|>"
TURNS = "{% for m in messages %}<open>{{ m.role }}\n{{ m.content }}<close>\n{% endfor %}"
TURNS += "{% if add_generation_prompt %}<open>assistant\n{% endif %}"
THINKING = "{% if enable_thinking is not defined or enable_thinking %}<think>{% endif %}"


def chat_model(folder, corpus, template=TURNS, configured=("<close>",), **declared):
    save_tiny_model("llama", folder, corpus.texts, vocab_size=520)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<open>", "<close>", "<s>"]})
    for name, value in declared.items():
        setattr(tokenizer, name, value)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    ids = tokenizer.convert_tokens_to_ids(list(configured))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ids}))
    return str(folder)


@pytest.fixture(scope="module")
def smol(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    return chat_model(folder, corpus, bos_token="<open>", eos_token="<close>")


@pytest.mark.parametrize(
    ("family", "start", "chat_start"),
    [
        ({"bos_token": "<open>", "eos_token": "<close>"}, DOCUMENT, "<open>"),
        ({"eos_token": "<close>", "template": TURNS + THINKING}, DOCUMENT, "<open>"),
        ({"bos_token": "<s>", "template": "<s>" + TURNS, "configured": []}, "<s>", "<s><open>"),
    ],
    ids=["like SmolLM2", "like Qwen3", "like Gemma"],
)
def test_plain_text_and_chats_each_start_as_the_model_expects(
    family, start, chat_start, corpus, tmp_path
):
    backbone = Backbone(chat_model(tmp_path, corpus, **family), "cpu")
    assert (backbone.decode([backbone.start]), backbone.decode([backbone.end])) == (start, DOCUMENT)
    assert {backbone.decode([end]) for end in backbone.ends} == {DOCUMENT, "<close>"}
    chat = backbone.tokenizer(f"{chat_start}user\nHi<close>\n<open>assistant\n")["input_ids"]
    stock = backbone.model(input_ids=torch.tensor([chat])).logits[0, -1].log_softmax(0)
    torch.testing.assert_close(backbone.nll(backbone.chat_prefix(["Hi"]), [[7]])[0], -stock[7])


def test_perplexity_is_taken_after_the_document_separator(smol):
    backbone = Backbone(smol, "cpu")
    ids = torch.tensor([backbone.tokenizer(f"{DOCUMENT}The room was cold.")["input_ids"]])
    [(nll, tokens, _)] = likelihoods(backbone, ["The room was cold."])
    assert nll / tokens == pytest.approx(backbone.model(input_ids=ids, labels=ids).loss.item())


@pytest.mark.parametrize("end", [DOCUMENT, "<close>"])
def test_every_end_token_stops_a_text(smol, table, end):
    generator = mctg.train(table, "uncontrolled", options={"backbone": smol})
    backbone = generator.method.backbone
    bonus = torch.zeros(520)
    bonus[backbone.tokenizer.convert_tokens_to_ids(end)] = 100
    generator.method.next_logits = lambda step: backbone.logits(step.hidden) + bonus
    texts = [record["text"] for record in generator.generate(opening="The")]
    assert set(texts) == {"The"}


def test_a_generator_keeps_the_tokens_that_it_was_saved_with(smol, table, tmp_path, monkeypatch):
    options = {"backbone": smol, "generation.max_tokens": 8}
    now = mctg.train(table, "uncontrolled", options=options, out=tmp_path / "now").generate()
    with monkeypatch.context() as earlier:
        earlier.setattr(recipe, "corrected_tokens", lambda ref: None)
        then = mctg.train(table, "uncontrolled", options=options, out=tmp_path / "then").generate()
    stored = mctg.load_generator(tmp_path / "then")
    assert stored.method.backbone.decode([stored.method.backbone.start]) == "<open>"
    assert stored.generate() == then != now == mctg.generate(tmp_path / "now")


def test_results_that_began_with_the_wrong_token_are_redone(
    smol, table, tiny, tmp_path, monkeypatch
):
    def names(**options):
        found = mctg.bench(table, "ctrl", out=tmp_path, options=tiny | options, dry_run=True)
        return [job["job"] for job in found.plan[:7]]

    right = names(backbone=smol), names(**{"perplexity.model": smol})
    for module in (recipe, perplexity):
        monkeypatch.setattr(module, "corrected_tokens", lambda ref: None)
    wrong = names(backbone=smol), names(**{"perplexity.model": smol})
    redone = [[a.split("-")[0] for a, b in zip(*pair) if a != b] for pair in zip(right, wrong)]
    # The four scoring jobs are the verdicts, the perplexity, the copies, and their join.
    assert redone == [["train", "generate", *["score"] * 4], ["score", "score"]]
