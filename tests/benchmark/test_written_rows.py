"""Model-written rows may be trained on, but are never test text, a reference or an example."""

import json

import pytest

import mctg
from mctg.filling.rehearsal import Rehearsal
from mctg.scoring.contract import Scorer
from mctg.scoring.judge import text_mark
from tests.helpers import for_fill, read_lines, records_of, write_lines

MARK = "Synthetic"


@pytest.fixture(scope="module")
def merged(corpus, tmp_path_factory):
    """The first cell has only model-written rows, and the others have some."""
    real = [row | {"generated": False} for row in records_of(corpus.only(corpus.cells[1:]))]
    written = [
        row | {"text": f"{MARK} row {i}.", "generated": True}
        for i, row in enumerate(records_of(corpus))
    ]
    return write_lines(tmp_path_factory.mktemp("merged") / "all.jsonl", real + written)


class Spy(Scorer):
    def score(self, texts):
        parts = {name: getattr(self.reference, name) for name in ("real", "seen", "withheld")}
        return {name: sum(MARK in text for text in part.texts) for name, part in parts.items()}


@pytest.mark.parametrize("true", ["True", "TRUE", "1", "WAHR", "yes"])
@pytest.mark.parametrize("name", ["generated", "Generated", "generated_by_mctg"])
def test_the_marker_is_read_however_it_was_saved(corpus, name, true):
    rows = [row | {name: true if i < 5 else ""} for i, row in enumerate(records_of(corpus))]
    assert mctg.inspect(rows)["generated_rows"] == 5


def test_real_rows_are_divided_as_they_were_before_the_merge(merged):
    after = mctg.load(merged)
    before = mctg.load([row for row in read_lines(merged) if not row["generated"]])
    assert after.judge_text.real.texts == before.judge_text.texts
    assert after.generator_text.real.texts == before.generator_text.texts
    assert any(after.judge_text.written) and any(after.generator_text.written)


def test_a_benchmark_tests_on_real_rows_only(merged, untrained, every_scorer, tmp_path):
    (tmp_path / "spy.py").write_text(
        "from tests.benchmark.test_written_rows import Spy as Base\nclass Spy(Base): pass"
    )
    results = mctg.bench(
        merged,
        ["real-text", "nearest-seen", "keywords"],
        ["acd", "hold-out"],
        out=tmp_path / "run",
        options=untrained | {"worth.enabled": True},
        scorers=[f"{tmp_path / 'spy.py'}:Spy"],
        max_splits=1,
    )
    assert results.jobs["failed"] == 0
    texts = [row for file in tmp_path.rglob("texts.jsonl") for row in read_lines(file)]
    assert texts and MARK.lower() not in json.dumps(texts).lower()
    sides = [
        read_lines(file)[0]["per_side"].get("seen", {}) for file in tmp_path.rglob("values.json")
    ]
    spied = [side for side in sides if "withheld" in side]
    assert spied and all(side["real"] == side["withheld"] == 0 < side["seen"] for side in spied)


def test_a_judge_trains_on_them_and_is_measured_without(merged, tiny, tmp_path):
    options = {name: value for name, value in tiny.items() if name.startswith("judge.")}
    judge, text = mctg.judge(merged, tmp_path / "j", options=options), mctg.load(merged).judge_text
    untrained = [one for one in text.texts if text_mark(one) not in judge.trained_on]
    assert len(untrained) == judge.about["held_out"]["texts"] and MARK not in str(untrained)
    with pytest.raises(mctg.MctgError, match="Every row is marked as model-written"):
        mctg.judge([row for row in read_lines(merged) if row["generated"]], tmp_path / "k")


def test_a_rehearsal_hides_real_rows(merged):
    rehearsal = Rehearsal.of(mctg.load(merged).corpus, 5, 10, 0)
    assert rehearsal.test and MARK not in str(rehearsal.test.texts + rehearsal.real.texts)


def test_no_prompt_shows_one_as_real(merged, tiny, untrained, api):
    endpoint = {"endpoint": api.url, "endpoint_model": "m", "backbone": tiny["backbone"]}
    prompt = mctg.fill(merged, 20, options=for_fill(untrained) | endpoint, dry_run=True).estimate[
        "prompt"
    ]
    mctg.train(merged, "in-context", options=endpoint).generate()
    assert api.calls and MARK not in prompt + str(api.calls)


@pytest.mark.parametrize("loaded", [False, True])
def test_score_takes_none_as_its_reference(merged, models, loaded):
    reference = mctg.load(merged) if loaded else merged
    texts = [{"text": row["text"]} for row in (read_lines(merged)[0], read_lines(merged)[-1])]
    local = {"perplexity_model": models["gpt2"], "options": {"natural.sense_model": ""}}
    found = mctg.score(texts, reference=reference, **local)
    assert found["copy_rate"] == 0.5


def test_an_exported_split_keeps_the_marks(merged, tmp_path):
    mctg.splits(merged, count=1, export=tmp_path)
    rows = read_lines(tmp_path / "acd-0" / "train.jsonl")
    assert {(MARK in row["text"], row["generated"]) for row in rows} == {
        (True, True),
        (False, False),
    }


def test_the_recipe_of_single_steps_shares_no_text_with_the_judge(table, tiny, models, tmp_path):
    options = {name: value for name, value in tiny.items() if name.startswith("judge.")}
    judge = mctg.judge(table, tmp_path / "judge", options=options)
    shown = {"backbone": models["gpt2"], "shots": 20, "max_tokens": 1000}
    shown |= {"endpoint": "http://127.0.0.1:1/v1", "endpoint_model": "never asked"}
    trained = mctg.train(table, "in-context", split="acd:0", options=shown)
    texts = [text for _, own in trained.method.state["demonstrations"] for text in own]
    assert len(texts) == trained.training["texts"]
    assert not set(texts) & set(mctg.load(table).judge_text.texts)

    found = mctg.score(table, judge, perplexity_model=models["gpt2"])
    known = len(judge.trained_on)
    assert (found["known_to_judge"], found["texts"]) == (known, len(read_lines(table)) - known)
