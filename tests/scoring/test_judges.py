import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from transformers import AutoModel, AutoTokenizer

import mctg
from mctg.benchmark.conformance import save_tiny_model
from mctg.core.settings import JudgeSettings
from mctg.lm.device import seeded
from mctg.lm.models import ModelRef
from mctg.scoring import published_judge
from mctg.training.classifier import Classifier, Encoder
from mctg.training.loop import Session
from tests.helpers import records_of, write_lines

TEXTS = ["Lovely.", "The room was cold and the staff were rude to us all week."]


@pytest.fixture(scope="module")
def saved(models, corpus, tmp_path_factory):
    """A judge of texts that spell out their own attributes."""
    rows = [
        r | {"text": f"{r['sentiment']} {r['topic']} {r['tense']} {i}"}
        for i, r in enumerate(records_of(corpus))
    ]
    options = {"judge": {"model": models["bert"], "epochs": 25, "learning_rate": 0.01}}
    folder = tmp_path_factory.mktemp("judge") / "judge"
    mctg.judge(rows, folder, options=options)
    return folder


def test_a_judge_learns_and_reports_its_held_out_accuracy(saved, corpus):
    judge = mctg.load_judge(saved)
    assert judge.about["held_out"]["texts"] == 12
    assert judge.about["held_out"]["accuracy"] > 0.9
    assert judge.predict(corpus.texts[:20]) == [judge.predict([t])[0] for t in corpus.texts[:20]]


def test_texts_from_another_tool_are_scored(saved, models, tmp_path, cli):
    asked = {"Sentiment": "NEGATIVE", "topic": "hotels", "tense": "past", "type": "x"}
    texts = ["negative hotels past 1", "negative hotels present 2"]
    file = write_lines(tmp_path / "t.jsonl", [{"review": text, **asked} for text in texts])
    ran = cli("score", file, "--judge", saved, "--perplexity-model", models["gpt2"], "--json")
    assert ran.json["per_aspect"] == {"sentiment": 1, "topic": 1, "tense": 0.5}
    assert (ran.json["joint_accuracy"], ran.json["perplexity"], ran.json["perplexity_skipped"]) == (
        0.5,
        None,
        2,
    )
    assert ran.json["per_aspect_interval"]["sentiment"][0] < 0.5  # Two texts prove little.
    assert "Ignored these keys" in ran.err
    assert mctg.score([{"text": ""}], perplexity_model=models["gpt2"])["accuracy"] is None


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([], "no rows"),
        ([{"text": "x", "tense": "future"}], "Text 1 .* tense='future'"),
        ([{"text": "x", "size": "big"}], "no key for any"),
    ],
)
def test_texts_that_cannot_be_scored_are_refused(saved, models, records, message):
    with pytest.raises(mctg.MctgError, match=message):
        mctg.score(records, saved, perplexity_model=models["gpt2"])


def test_changed_weights_do_not_pass_for_the_fingerprinted_judge(saved, tmp_path):
    weights = shutil.copytree(saved, tmp_path / "copy") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    with pytest.raises(mctg.MctgError, match="does not match its digest"):
        mctg.load_judge(tmp_path / "copy")


@pytest.fixture
def checkpoint(corpus, tmp_path):
    """A random classifier of `tense`, laid out as the authors' are."""
    folder = Path(save_tiny_model("roberta", tmp_path / "Yelp" / "tense", corpus.texts))
    model = AutoModel.from_pretrained(folder)
    weights = {name: tensor.clone() for name, tensor in model.state_dict(prefix="roberta.").items()}
    with seeded(0):
        weights |= {
            "cls.seq_relationship.weight": torch.randn(2, 32),
            "cls.seq_relationship.bias": torch.randn(2),
        }
    weights |= {
        "cls.predictions.bias": torch.zeros(9),
        "roberta.embeddings.position_ids": torch.arange(9),
    }
    torch.save(weights, folder / "pytorch_model.bin")
    ids = AutoTokenizer.from_pretrained(folder)(TEXTS)["input_ids"]
    pooled = torch.cat([model(input_ids=torch.tensor([row])).pooler_output for row in ids]).detach()
    (folder / "model.safetensors").unlink()
    return (
        folder,
        weights,
        pooled @ weights["cls.seq_relationship.weight"].T + weights["cls.seq_relationship.bias"],
    )


@pytest.mark.parametrize("as_safetensors", [False, True])
def test_a_published_classifier_follows_its_formula_and_class_order(checkpoint, as_safetensors):
    folder, weights, logits = checkpoint
    if as_safetensors:
        (folder / "pytorch_model.bin").unlink()
        safetensors.torch.save_file(weights, folder / "model.safetensors")
    torch.testing.assert_close(published_judge.AspectClassifier(folder, 2).eval()(TEXTS), logits)
    wanted = [{"tense": ("Present", "Past")[i]} for i in logits.argmax(1)]
    assert mctg.load_judge(folder.parent).verdicts(TEXTS) == wanted


def test_a_missing_weight_or_a_wrong_class_count_fails(checkpoint):
    folder, weights, _ = checkpoint
    with pytest.raises(mctg.MctgError, match="has the shape"):
        published_judge.AspectClassifier(folder, 5)
    del weights["roberta.pooler.dense.bias"]
    torch.save(weights, folder / "pytorch_model.bin")
    with pytest.raises(mctg.MctgError, match=r"lacks the weight roberta\.pooler\.dense\.bias"):
        mctg.load_judge(folder.parent)


def test_a_judges_frozen_share_of_layers_stays_as_it_was_pretrained(corpus, models):
    ref, settings = ModelRef.resolve(models["bert"]), JudgeSettings(frozen_share=0.5, max_updates=2)
    tuned = Classifier.fit(corpus, ref, settings, Session(), "cpu").encoder.model.state_dict()
    before = Encoder.pretrained(ref, 64, "cpu").model.state_dict()
    changed = {name for name in before if not before[name].equal(tuned[name])}
    assert changed and all(name.startswith("encoder.layer.1.") for name in changed)
