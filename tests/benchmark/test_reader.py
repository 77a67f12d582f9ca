"""A chat model that reads a sample of each row."""

import json

import pytest

import mctg
from mctg.lm.backbone import Backbone
from mctg.reporting.headline_tables import headline_tables
from mctg.scoring.questions import WHAT_SENSE_IS
from tests.api import prompt_of


@pytest.fixture
def read(api, corpus, bench):
    """A reader that finds sense in real texts alone, and knows their labels."""
    known = {text: corpus.grid.named(c) for text, c in zip(corpus.texts, corpus.combinations)}
    unclear = dict.fromkeys(corpus.grid.aspects, "unclear")

    def answer(body):
        text = json.loads(prompt_of(body).rpartition("Text: ")[2])
        return json.dumps({"sense": text in known, **known.get(text, unclear)})

    def run(methods=("keywords", "real-text", "nearest-seen"), options=None, **arguments):
        own = {"reader.endpoint_model": "m", "reader.texts": 6, "generation.max_tokens": 200}
        return bench(methods, options=own | (options or {}), reader=api.url, **arguments)

    api.answer = answer
    return run


def unseen(results):
    return {row["method"]: row for row in results.rows if row["side"] == "unseen"}


def test_kept_needs_sense_and_labels_and_ranks_the_run(read, api):
    results = read()
    rows = unseen(results)
    assert {name: (r["kept"], r["reader"]["sense"]) for name, r in rows.items()} == {
        "keywords": (0, 0),
        "real-text": (1, 1),
        "nearest-seen": (0, 1),
    }
    low, high = rows["real-text"]["kept_interval"]
    assert 0.3 < low < 0.9 and high == 1 and rows["real-text"]["reader"]["texts"] == 6
    [table] = headline_tables(results)
    assert table.title.endswith("ranked by kept") and table.rows[0][0] == "real-text"
    better = {c["better"] for c in results.to_json()["comparisons"] if c["measure"] == "kept"}
    assert "real-text" in better and "keywords" not in better

    prompts = {prompt_of(body).rpartition("Text: ")[0] for _, body in api.calls}
    assert len(prompts) == 1 and WHAT_SENSE_IS in prompts.pop()  # Nothing gives a source away.


def test_a_larger_sample_pays_only_for_its_new_texts(read, api):
    assert read("real-text", dry_run=True).estimate["requests"] == 12 and not api.calls
    read("real-text")
    read("real-text", {"reader.texts": 8})
    prompts = [prompt_of(body) for _, body in api.calls]
    assert len(prompts) == len(set(prompts)) == 1 + 2 * 8


def test_a_reading_stays_and_an_unread_row_is_not_ranked_below_it(read, bench, tmp_path):
    read("real-text")
    length = {"generation.max_tokens": 200}
    assert unseen(bench("real-text", options=length))["real-text"]["kept"] == 1
    bench(["keywords"], options=length)
    results = mctg.report(tmp_path / "run", "csv").results
    assert unseen(results)["real-text"]["kept"] == 1
    assert headline_tables(results)[0].title.endswith("ranked by accuracy")
    assert any("keywords, acd has not been read" in note for note in results.notes)


def test_a_text_that_the_reader_fails_on_is_not_held_against_its_writer(read, api):
    good = api.answer
    api.answer = lambda body: "No idea." if len(api.calls) == 3 else good(body)
    rows = read("real-text", {"reader.concurrency": 1}).rows
    assert [(r["kept"], r["reader"]["texts"], r["reader"]["unanswered"]) for r in rows] == [
        (1, 5, 1),
        (1, 6, 0),
    ]


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_model_on_this_machine_can_read(bench, models, monkeypatch, precision):
    used, decoding = set(), Backbone.decoding
    monkeypatch.setattr(Backbone, "decoding", lambda *a: used.add(a[1]) or decoding(*a))
    options = {"reader.texts": 3, "reader.precision": precision}
    results = bench("real-text", options=options, reader=models["llama"], device="cpu")
    assert used == {precision}
    assert [row["reader"]["texts"] for row in results.rows] == [3, 3] and not results.usage


def test_a_reader_that_cannot_be_had_is_refused_before_any_work(bench, api, tmp_path):
    api.answer = lambda body: (401, {})
    with pytest.raises(mctg.MctgError, match="Check the key"):
        bench(options={"reader.endpoint_model": "m"}, reader=api.url)
    with pytest.raises(mctg.MctgError, match="Name one with --reader"):
        bench(options={"reader.texts": 5})
    assert not (tmp_path / "run").exists()
