"""`bench` with a chat model as a method and as a judge."""

import json

import pytest
from transformers import AutoTokenizer

import mctg
from tests.api import completion, made_up, prompt_of
from tests.helpers import flags


@pytest.fixture
def options(api, untrained, models):
    api.answer = lambda body: made_up(body["seed"], 1)[0]
    return untrained | {"backbone": models["gpt2"], "endpoint": api.url, "endpoint_model": "m"}


@pytest.fixture
def run(table, options, tmp_path):
    def bench(**arguments):
        return mctg.bench(
            table, "in-context", out=tmp_path, options=options, max_splits=1, **arguments
        )

    return bench


def texts_of(results):
    [[one]] = results.runs.values()
    return [text for side in one.sides.values() for text in side]


def test_blank_refused_and_stub_replies_are_failures_that_score_nothing(api, run):
    good, usage = api.answer, {"usage": {"completion_tokens_details": {"reasoning_tokens": 50}}}
    bad = ["", "I cannot help with that.", (200, completion("The", "length") | usage)]
    api.answer = lambda body: bad[body["seed"] % 3] if body["seed"] % 2 else good(body)
    results = run()
    failed = [text for text in texts_of(results) if text.failed]
    assert len(failed) == len({b["seed"] for _, b in api.calls if b["seed"] % 2}) > 5
    assert sum(row["failed_texts"] for row in results.rows) == len(failed)
    assert not any(hit for text in failed for hit in text.hits.values())
    assert any("texts failed" in note for note in results.notes)


def test_a_model_that_gives_only_blanks_fails_its_job(api, run):
    api.answer = lambda body: ""
    results = run()
    assert results.jobs["failed"] and not results.rows and len(api.calls) == 8


def test_a_reasoning_models_text_is_no_longer_than_any_other(api, run, models):
    long = "The room was cold. " * 30
    api.answer = lambda b: long if b["max_tokens"] > 999 else (200, completion("<think>", "length"))
    tokenizer = AutoTokenizer.from_pretrained(models["gpt2"])
    assert {len(tokenizer(text.text)["input_ids"]) for text in texts_of(run())} == {12}


def test_a_filtered_prompt_is_asked_with_other_examples(api, run):
    good, filtered = api.answer, (400, {"error": {"code": "content_filter"}})
    api.answer = lambda body: (
        filtered if prompt_of(body) == prompt_of(api.calls[0][1]) else good(body)
    )
    results = run()
    assert not any(text.failed for text in texts_of(results))
    assert results.usage["failed"] == {"filtered": 2}


def test_a_capped_run_goes_on_and_reports_what_it_used(api, run, tmp_path):
    estimate = run(dry_run=True).estimate
    assert estimate["requests"] == 24 and not api.calls
    for _ in range(2):
        assert run(max_requests=10).jobs["failed"] and len(api.calls) == 10
    results = run()
    assert (len(api.calls), results.usage["requests"], results.usage["tokens"]) == (24, 24, 2640)
    assert {row["chat_model"] for row in results.rows} == {"served-1"}
    assert "| in-context | served-1 |" in mctg.report(tmp_path, "markdown").text


def test_a_judges_answers_are_paid_for_once(api, table, untrained, cli, tmp_path, monkeypatch):
    api.answer = lambda body: json.dumps({"sentiment": "positive"})
    monkeypatch.setenv("OLLAMA_BASE_URL", api.url)
    command = [
        "bench",
        table,
        "--method",
        "real-text",
        "--max-splits",
        1,
        "--out",
        tmp_path / "run",
    ]
    command += ["--other-judge", "llm=ollama/m", *flags(untrained)]
    assert "about 24 requests" in cli(*command, "--dry-run").out
    assert cli(*command, "--max-requests", 9).status == 1 and len(api.calls) == 9
    assert cli(*command, "--json").json["usage"]["requests"] == len(api.calls) == 25


def test_a_cap_without_a_chat_model_is_refused(bench):
    with pytest.raises(mctg.MctgError, match="this run has none"):
        bench(max_requests=5)
