"""`fill` with an endpoint that misbehaves, with a saved generator, and after an interruption."""

import errno
import json
import random
import re
import threading
import time
from unittest.mock import ANY

import pytest

import mctg
from mctg.data.similarity import varied_first
from mctg.filling.cells import Verdict
from mctg.filling.chat_writer import ChatWriter
from mctg.filling.checks import Checks
from mctg.filling.filled_file import FillNote
from mctg.filling.setup import language_warning
from mctg.filling.writers import Writer
from mctg.lm.models import ModelRef
from mctg.training.classifier import Classifier
from tests.api import completion, made_up, prompt_of
from tests.helpers import flags, records_of, write_lines

HOLE = {"sentiment": "negative", "topic": "hotels", "tense": "past"}


@pytest.fixture
def unchecked(monkeypatch):
    """No candidate's labels are checked, and a chat model is asked only to write."""
    for checker in (Checks, ChatWriter):
        monkeypatch.setattr(checker, "verdicts", lambda self, found: [Verdict(1)] * len(found))
    monkeypatch.setattr(ChatWriter, "prepare", lambda *_: None)


@pytest.fixture
def remote(api, models):
    api.answer = lambda body: json.dumps(made_up(body["seed"]))
    return {
        "endpoint": api.url,
        "endpoint_model": "m",
        "rows_per_request": 5,
        "backbone": models["gpt2"],
        "judge.model": models["bert"],
        "judge.max_updates": 2,
        "natural.enabled": False,
    }


@pytest.fixture
def ask(table, remote):
    def run(per_cell=57, options=None, **arguments):
        arguments = {"only": [HOLE], "method": "in-context"} | arguments
        return mctg.fill(table, per_cell, options=remote | (options or {}), **arguments)

    return run


def test_bad_replies_are_dropped_and_no_key_is_kept(api, table, remote, cli, unchecked, tmp_path):
    bad = [
        (200, completion(None)),
        (200, completion("", refusal="no")),
        (429, {"error": {"message": api.key}}, ("Retry-After", "0.01")),
        (200, completion("<think>It should be about", "length")),
        (200, completion("A text that is cut", "length")),
        (200, {"choices": []}),
        "I cannot assist with that request.",
        '<think>["a plan"]</think>"One plain text."',
    ]
    good = api.answer
    api.answer = lambda body: bad.pop() if bad else good(body)
    only = ["--only", ",".join(map("=".join, HOLE.items()))]
    out = tmp_path / "new.jsonl"
    ran = cli("fill", table, "--per-cell", 77, "--out", out, *only, *flags(remote), "--json")
    texts = {json.loads(line)["text"] for line in out.read_text().splitlines()}
    clean = {text for _, body in api.calls for text in made_up(body["seed"])}
    spares = {spare.text for spare in FillNote.read(out).spares}
    assert len(texts) == 60 and (texts | spares) - clean == {"One plain text."}
    assert ran.json["usage"]["requests"] == len(api.calls)
    assert api.key not in ran.out + ran.err + "".join(p.read_text() for p in tmp_path.iterdir())
    assert FillNote.read(out).table(out) == table


def test_prompts_vary_repeat_with_the_seed_and_use_descriptions(api, table, remote, unchecked):
    dataset = mctg.load(table, describe={"topic": {"hotels": "places to stay"}})

    def prompts(seed):
        api.calls.clear()
        filled = mctg.fill(dataset, 37, only=[HOLE], options=remote, seed=seed)
        return sorted(prompt_of(body) for _, body in api.calls), filled.rows

    first, rows = prompts(0)
    assert len(set(first)) == len(first) > 3 and all("places to stay" in p for p in first)
    assert prompts(0) == (first, rows) and not set(prompts(1)[0]) & set(first)


def test_requests_overlap_up_to_the_limit(api, ask, unchecked):
    good, flying, peak = api.answer, set(), []

    def slow(body):
        flying.add(threading.get_ident())
        time.sleep(0.03)
        peak.append(len(flying))
        flying.discard(threading.get_ident())
        return good(body)

    api.answer = slow
    ask(options={"concurrency": 3})
    assert max(peak) == 3


def test_a_cap_stops_the_requests_and_a_higher_one_goes_on(api, ask, unchecked, tmp_path):
    out = tmp_path / "new.csv"
    capped = ask(out=out, max_requests=3)
    assert (len(api.calls), len(capped.rows), capped.capped) == (3, 15, True)
    assert capped.usage == {
        "requests": 3,
        "tokens": 330,
        "input_tokens": 300,
        "output_tokens": 30,
        "price": None,
        "models": ["served-1"],
        "parameters": ANY,
        "failed": {},
    }
    whole = ask(out=out, overwrite=True)
    assert len(whole.rows) == 40 and len({b["seed"] for _, b in api.calls}) == len(api.calls)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "new.csv.fill.json"]
    api.calls.clear()
    assert not ask(max_total_tokens=50).rows and not api.calls


def test_a_failed_endpoint_is_asked_only_what_it_had_not_answered(api, ask, unchecked, tmp_path):
    good, whole = api.answer, ask().rows
    api.calls.clear()
    api.answer = lambda body: good(body) if len(api.calls) < 5 else (401, {})
    with pytest.raises(mctg.MctgError, match="failed"):
        ask(out=tmp_path / "new.csv", options={"concurrency": 1})
    answered, api.answer = {body["seed"] for _, body in api.calls[:4]}, good
    api.calls.clear()
    assert ask(out=tmp_path / "new.csv").rows == whole
    assert api.calls and not answered & {body["seed"] for _, body in api.calls}


def test_a_full_disk_loses_no_training(table, tiny, monkeypatch, tmp_path):
    options = tiny | {"natural.enabled": True}

    def run(out):
        return mctg.fill(table, 70, only=[HOLE], tries=2, options=options, out=tmp_path / out)

    whole, record = run("whole.csv"), Writer.record

    def fail_later(self, answers):
        if self.answers:
            raise OSError(errno.ENOSPC, "No space left on device")
        record(self, answers)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Writer, "record", fail_later)
        run("new.csv")
    monkeypatch.setattr("mctg.methods.jobs.fit_generator", None)
    monkeypatch.setattr(Classifier, "fit", None)
    resumed = run("new.csv")
    assert (resumed.rows, resumed.cells) == (whole.rows, whole.cells)


def test_each_draft_is_a_candidate_and_best_of_sets_the_default_tries(table, tiny, monkeypatch):
    wrong = Verdict(0, fault="mislabelled")
    monkeypatch.setattr(Checks, "verdicts", lambda self, found: [wrong] * len(found))
    monkeypatch.setattr("mctg.methods.generator.DraftFilter", None)
    arguments = {"only": [HOLE], "options": tiny | {"best_of": 2, "generation.max_tokens": 8}}
    tried = [mctg.fill(table, 21, tries=n, **arguments).cells[0]["tried"] for n in (None, 9)]
    assert tried == [80, 36]


def test_a_saved_generator_or_a_plug_in_can_write(table, tiny, unchecked, tmp_path):
    mctg.train(table, "ctrl", options=tiny, out=tmp_path / "saved")
    for method in (tmp_path / "saved", "examples/summed_prompt.py:SummedPrompt"):
        filled = mctg.fill(table, 20, only=[HOLE], tries=99, method=method, options=tiny)
        assert len(filled.rows) == 3 and filled.method.endswith(("ctrl", "SummedPrompt"))
    for arguments, message in (
        ({"new": {"topic": {"trains": ""}}}, "cannot write negative/trains"),
        ({"rehearse": True}, "has trained on"),
        ({"max_requests": 1}, "limit a chat model"),
    ):
        with pytest.raises(mctg.MctgError, match=message):
            mctg.fill(table, 20, method=tmp_path / "saved", options=tiny, **arguments)


def test_a_new_attribute_is_written_from_its_description(api, table, remote, cli, tmp_path):
    new = ["--new", "topic=trains", "--describe", "topic=trains:rail journeys"]
    out = ["--out", tmp_path / "new.csv", "--json"]
    ran = cli("fill", table, "--per-cell", 2, *new, *out, *flags(remote))
    assert ran.json["rows"] == 8
    assert all("trains (rail journeys)" in prompt_of(body) for _, body in api.calls)


def test_a_local_writer_takes_a_new_attribute_only_if_it_reads_words(table, tiny, unchecked):
    arguments = {"new": {"topic": {"trains": "rail journeys"}}, "options": tiny}
    filled = mctg.fill(table, 1, **arguments)
    assert {row["topic"] for row in filled.rows} == {"trains"}
    assert all(cell["unchecked"] == ["topic"] for cell in filled.cells)
    with pytest.raises(mctg.MctgError, match="cannot write for new="):
        mctg.fill(table, 1, method="compose", **arguments)


def test_a_dry_run_trains_and_sends_nothing(api, table, tiny, remote, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("torch.optim.AdamW.step", None)
    command = ["fill", table, "--per-cell", 30, "--out", tmp_path / "new.csv", "--dry-run"]
    local, far = cli(*command, *flags(tiny)), cli(*command, *flags(remote))
    assert "sentiment: negative, topic: hotels" in local.out and "minute" in local.out
    assert re.search(r"negative/hotels/past +17 +13", far.out) and "100 requests" in far.out
    assert not api.calls and not list(tmp_path.iterdir())


def test_a_rehearsal_tells_a_true_writer_from_a_false_one(api, remote, unchecked, tmp_path):
    """Each cell has words of its own, which only rows of that cell can teach."""
    rng, grid = random.Random(0), [(a, b) for a in "pqr" for b in "xyz"]
    vocabulary = {cell: made_up(str(cell), 1)[0].split() for cell in grid}

    def text(cell, rng=rng):
        return " ".join([*rng.sample(vocabulary[cell], 4) * 2, *made_up(rng.random(), 1)])

    rows = [{"text": text(c), "first": c[0], "second": c[1]} for c in grid for _ in range(24)]

    def rehearse(shift):
        def answer(body):
            asked = re.findall(r"first: (\w); second: (\w)", prompt_of(body))[-1]
            # Requests arrive in any order, so each has a generator of its own.
            own = random.Random(body["seed"])
            return json.dumps([text(grid[grid.index(asked) - shift], own) for _ in range(5)])

        api.answer = answer
        return mctg.fill(rows, 12, options=remote, rehearse=True, out=tmp_path / "new.csv")

    true, false = rehearse(0), rehearse(4)
    assert true.rehearsal["worth"] > 0.7 and true.rehearsal["verdict"].startswith("Filling helps")
    assert false.rehearsal["worth_interval"][0] <= 0 and "Filling helps:" not in str(false)
    hidden = {tuple(cell["attributes"].values()) for cell in true.cells}
    sent = "".join(prompt_of(body) for _, body in api.calls)
    assert not any(r["text"] in sent for r in rows if (r["first"], r["second"]) in hidden)
    assert not list(tmp_path.iterdir())


def test_a_thin_table_is_refused_a_rehearsal(corpus, tmp_path):
    thin = write_lines(tmp_path / "thin.jsonl", records_of(corpus.divide(0.2)[1]))
    with pytest.raises(mctg.MctgError, match="too thin to rehearse"):
        mctg.fill(thin, 20, rehearse=True)


def test_the_most_redundant_candidates_become_spares():
    alike = [f"The soup was cold and the waiter was {word}." for word in ("rude", "slow", "late")]
    others = ["Parking costs a fortune.", "No wifi in our room!"]
    assert set(others) < set(varied_first([*alike, *others], 3)[:3])


def test_a_language_that_the_tokenizer_does_not_know_is_warned_of(corpus, models):
    model = ModelRef.resolve(models["gpt2"])
    assert language_warning(corpus.texts, model) is None
    for text in ("这家酒店的房间很干净", "Δωμάτιο πολύ καθαρό"):
        assert "--backbone" in language_warning([text], model)


@pytest.mark.parametrize(
    ("option", "arguments"),
    [
        ({"rambling": 1}, {}),
        ({"fluent.confidence": 0.5}, {}),
        ({"duplicates.enabled": False}, {}),
        ({"generation.openings": ["The"]}, {}),
        ({"judge.validation": 0.2}, {}),
        ({"retries": 1}, {"method": "in-context"}),
        ({"generation.top_k": 5, "endpoint": "http://127.0.0.1:1", "endpoint_model": "m"}, {}),
    ],
    ids=lambda value: next(iter(value), ""),
)
def test_a_setting_with_no_effect_is_refused(table, models, option, arguments):
    named = {"backbone": models["gpt2"], "judge.model": models["bert"]}
    name = next(iter(option)).removeprefix("fluent.")
    with pytest.raises(mctg.MctgError, match=f"{name} would have no effect"):
        mctg.fill(table, 20, options=named | option, dry_run=True, **arguments)


def test_a_saved_generator_refuses_other_training_settings(table, tiny):
    saved = mctg.train(table, "ctrl", options=tiny)
    with pytest.raises(mctg.MctgError, match="epochs would have no effect"):
        mctg.fill(table, 20, method=saved, options=tiny | {"epochs": 9}, dry_run=True)
    with pytest.raises(mctg.MctgError, match="openings would have no effect"):
        saved.generate(options={"generation.openings": ["The"]})


def test_an_option_of_another_method_does_not_change_the_writer(table, tiny):
    with pytest.raises(mctg.MctgError, match="Did you mean 'lora_rank'"):
        mctg.fill(table, 20, options=tiny | {"rank": 4}, dry_run=True)


def test_caps_count_time_outs_and_outlive_a_new_row_and_a_new_port(
    api, corpus, remote, unchecked, tmp_path
):
    good, rows = api.answer, records_of(corpus)
    api.answer = lambda body: None if len(api.calls) == 2 else good(body)

    def fill(cap, **options):
        table = write_lines(tmp_path / "table.jsonl", rows)
        arguments = {"only": [HOLE], "out": tmp_path / "new.csv", "overwrite": True}
        options |= {"timeout": 0.3, "concurrency": 1}
        return mctg.fill(table, 57, options=remote | options, max_requests=cap, **arguments)

    first = fill(4)
    assert (len(api.calls), len(first.rows), first.usage["failed"]) == (4, 15, {"timed out": 1})
    assert first.usage["tokens"] > 3 * 110 + 5 * 64
    rows.insert(0, rows[0] | {"text": "One more row has come."})
    assert fill(4, endpoint="http://127.0.0.1:1/v1").rows == first.rows
    assert len(fill(5).rows) == 20 and len(api.calls) == 5


def test_an_answer_is_dropped_with_the_rows_that_it_was_shown(
    api, corpus, remote, unchecked, tmp_path
):
    arguments = {"only": [HOLE], "out": tmp_path / "new.csv", "options": remote, "overwrite": True}
    rows = records_of(corpus)
    assert mctg.fill(rows, 57, max_requests=2, **arguments).rows
    others = [row | {"text": row["text"].upper()} for row in rows]
    assert not mctg.fill(others, 57, max_requests=2, **arguments).rows


def test_an_error_with_status_200_is_asked_again_of_a_healthy_server(api, ask, unchecked, tmp_path):
    good, arguments = api.answer, {"out": tmp_path / "new.csv", "options": {"retries": 0}}
    api.answer = lambda body: (200, {"error": {"code": 502, "message": "Upstream is down"}})
    with pytest.raises(mctg.MctgError, match="Upstream is down"):
        ask(**arguments)
    api.answer = good
    filled = ask(**arguments)
    assert (len(filled.rows), filled.cells[0]["rejected"]) == (40, 0)


def test_a_filtered_prompt_is_counted_and_others_are_drawn(api, ask, unchecked):
    good, filtered = api.answer, (400, {"error": {"code": "content_filter", "message": "No."}})
    api.answer = lambda body: filtered if len(api.calls) == 1 else good(body)
    filled = ask()
    assert (len(filled.rows), filled.usage["failed"]) == (40, {"filtered": 1})
    assert len({prompt_of(body) for _, body in api.calls}) == len(api.calls)


def test_a_small_window_gets_fewer_rows_and_fewer_examples(api, ask, unchecked):
    def answer(body):
        if len(prompt_of(body)) / 4 + body["max_tokens"] > 900:
            return 400, {"message": "This model's maximum context length is 900 tokens."}
        count = int(re.search(r"Write (\d+) new", prompt_of(body))[1])
        return json.dumps(made_up(body["seed"], count))

    api.answer = answer
    assert len(ask(options={"rows_per_request": 20}).rows) == 40
    first, last = (prompt_of(api.calls[i][1]) for i in (0, -1))
    assert "Write 4 new" in last and last.count('\n"') == first.count('\n"') / 4 == 6


def test_a_providers_name_is_enough_and_a_dry_run_has_its_price(table, models, cli):
    named = ["--backbone", models["gpt2"], "--judge-model", models["bert"]]
    command = [
        "fill",
        table,
        "--per-cell",
        30,
        "--model",
        "openai/gpt-4o-mini",
        *named,
        "--dry-run",
    ]
    found = cli(*command, "--json").json["estimate"]
    listed = (0.15 * found["input_tokens"] + 0.6 * found["output_tokens"]) / 1e6
    assert found["price"] == pytest.approx(listed, rel=0.01)
    assert re.search(r"\([\d,]+ in, [\d,]+ out\), at a list price", cli(*command).out)
