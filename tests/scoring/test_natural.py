import random
import runpy
from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import DebertaV2Config, DebertaV2Model

import mctg
from mctg.lm.device import seeded
from mctg.reporting.comparison_tables import verdicts
from mctg.reporting.headline_tables import headline_tables
from mctg.scoring.measures import ScoredText, measure, variety
from mctg.scoring.natural.corruptions import TURNS, Corruptions
from mctg.scoring.natural.deberta import has_lower_states, lower_states
from mctg.scoring.natural.scorer import Natural
from tests.helpers import ROOT, records_of, write_lines


def test_a_file_is_scored_against_a_reference_without_labels(cli, corpus, models, tmp_path):
    reference = write_lines(tmp_path / "real.jsonl", [{"text": t} for t in corpus.texts[::6]])
    arguments = ["--perplexity-model", models["gpt2"], "--preset", "quick", "--json"]
    arguments += ["-O", "natural.sense_model="]
    loops = write_lines(tmp_path / "loops.jsonl", [{"text": "room and " * n} for n in range(6, 12)])
    found = cli("score", loops, "--reference", reference, *arguments).json
    assert (found["natural"], found["usable"], found["copy_rate"]) == (0, None, 0)
    assert found["sees_sense"] is False
    assert cli("score", loops, *arguments).json["natural"] is None
    assert "too few" in cli("score", reference, "--reference", loops, *arguments).err


def test_a_reference_is_fitted_once_and_its_texts_are_not_kept(
    corpus, models, tmp_path, monkeypatch
):
    fits, fit = [], Natural.fit
    monkeypatch.setattr(Natural, "fit", lambda self: fits.append(fit(self)))
    monkeypatch.setenv("MCTG_CACHE", str(tmp_path / "cache"))

    def score(real, **options):
        return mctg.score(
            [{"text": text} for text in corpus.texts[1::30]],
            reference=[{"text": text} for text in real],
            perplexity_model=models["gpt2"],
            options={"natural.sense_model": "", "natural.max_updates": 2, **options},
        )

    real = corpus.texts[::6]
    assert score(real) == score(real) and len(fits) == 1
    score(real[1:])
    score(real, **{"natural.real_share": 0.5})
    assert len(fits) == 3
    kept = tmp_path / "cache" / "detectors"
    stored = b"".join(path.read_bytes() for path in kept.rglob("*") if path.is_file())
    assert stored and not any(text.encode() in stored for text in real)
    assert kept.stat().st_mode & 0o077 == 0

    (tmp_path / "file").touch()
    monkeypatch.setenv("MCTG_CACHE", str(tmp_path / "file"))
    assert score(real)["natural"] is not None and len(fits) == 4


@given(st.lists(st.text(min_size=1).filter(str.split), min_size=1, max_size=5), st.integers(0, 99))
def test_any_text_can_be_corrupted(texts, seed):
    corruptions = Corruptions(texts, seed)
    for kind in TURNS:
        assert corruptions.spoil(texts[0], kind) not in ("", texts[0])


def test_usable_needs_every_condition():
    def text(verdict="a", **changes):
        fields = {"copy": False, "natural": True, "duplicate": False} | changes
        return ScoredText(
            "x", {"k": "a", "j": "a"}, {"k": "a", "j": verdict}, 1, 1, False, **fields
        )

    texts = [text(), text("b"), text(copy=True), text(natural=False), text(duplicate=True)]
    assert measure(texts)["usable"] == 0.2
    assert measure([*texts, text(natural=None)])["usable"] is None


def test_variety_does_not_depend_on_the_number_of_texts():
    texts, rng = mctg.load("sample").corpus.texts, random.Random(0)
    few = fmean(variety(rng.sample(texts, 15)) for _ in range(100))
    assert few == pytest.approx(variety(texts), abs=0.01)
    assert variety(["The same text."] * 30) == 0
    assert variety([f"a{i} b{i}" for i in range(30)]) == 1


def test_another_model_cannot_stand_in_for_the_one_that_the_head_knows(bench, models):
    with pytest.raises(mctg.MctgError, match="must be a copy of cross-encoder"):
        bench("real-text", options={"natural.enabled": True, "natural.sense_model": models["bert"]})


def test_in_another_language_only_form_is_checked_and_nothing_is_ranked(
    bench, corpus, models, every_scorer, caplog
):
    rows = [row | {"text": row["text"][::-1]} for row in records_of(corpus)]
    options = every_scorer | {"natural.sense_model": models["bert"], "worth.enabled": False}
    results = bench(["keywords", "real-text"], rows, options)
    assert {row["sees_sense"] for row in results.rows} == {
        False
    } and "not look English" in caplog.text
    [table] = headline_tables(results)
    assert table.title.endswith("not ranked") and "--reader" in table.caption
    assert [row[0] for row in table.rows] == ["keywords", "real-text"] and not verdicts(results)


NONSENSE = [
    "The hotel was very clean, and the hotel was not clean at the waiter.",
    "I loved the film because the screen was staying at our dinner for two nights.",
    "The battery is great and the battery is great, but the great battery is a room.",
    "We ordered the plot, which was so friendly that we could not sleep it.",
    "The staff will be tasted awful, and I recommend that it never enjoyed us.",
    "Our room had a lovely view of the room, which had no view of our room.",
]


@pytest.mark.real_models
def test_a_real_model_keeps_real_text_and_neither_junk_nor_nonsense():
    corpus = mctg.load("sample").corpus
    reference, held_out = corpus.divide(0.02)
    script = runpy.run_path(ROOT / "benchmarks" / "sense" / "junk.py")
    kinds = {kind: texts[:2] for kind, texts in script["spoilt"](held_out).items()}
    scorer = script["fitted"](reference, "quick", {"natural.max_positions": 2500})
    assert script["share"](scorer, held_out.texts) >= 0.8
    assert script["share"](scorer, [text for texts in kinds.values() for text in texts]) <= 0.15
    assert script["share"](scorer, NONSENSE) == 0


@pytest.mark.parametrize("length", [1, 3, 8, 9, 30])
@torch.no_grad()
def test_deberta_gives_the_same_states_with_only_the_near_distances(length):
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.5}
    config = DebertaV2Config(
        num_hidden_layers=3,
        num_attention_heads=2,
        relative_attention=True,
        position_buckets=8,
        max_position_embeddings=32,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        **sizes,
    )
    with seeded(0):
        model, ids = DebertaV2Model(config).eval(), torch.randint(50, (2, length))
    mask = torch.arange(length) <= torch.tensor([[length], [length // 2]])
    assert has_lower_states(model)
    found = lower_states(model, ids, mask)
    wanted = model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
    torch.testing.assert_close(found, list(wanted[:-1]))
