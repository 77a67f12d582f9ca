"""Scorers as parts of a run: plug-ins, their jobs, and judges side by side."""

import json
import re

import pytest

import mctg
from mctg.methods.jobs import Generate, Train
from mctg.scoring.contract import Reference
from tests.helpers import flags

PLUG_IN = """
import mctg
import torch

class LengthSettings(mctg.ScorerSettings):
    slack: int = 0

class Length(mctg.Scorer):
    Settings = LengthSettings
    reads = ("seen",)

    def fit(self):
        assert not self.reference.real and not self.reference.withheld
        self.tensors["longest"] = torch.tensor(max(map(len, self.reference.seen.texts)))
        self.state["rows"] = len(self.reference.seen)

    def score(self, texts):
        limit = self.tensors["longest"] + self.settings.slack
        short = torch.tensor([len(text) for text in texts.texts]) <= limit
        return {"short": short, "rows": self.state["rows"], "accuracy": 2.0}

class Miscounted(mctg.Scorer):
    def score(self, texts):
        return {"one": [1]}
"""


@pytest.fixture
def plug_in(tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_IN)
    return f"{tmp_path}/mine.py:"


def waiting(results):
    return {job["job"].partition("-")[0] for job in results.plan if not job["done"]}


def test_a_scorer_added_to_a_finished_run_trains_and_generates_nothing(bench, plug_in, table):
    before, length = bench(), plug_in + "Length"
    assert waiting(bench(scorers=length, dry_run=True)) == {"scorer", "score"}
    after = bench(scorers=length)
    assert after.jobs["ran"] == 2
    assert all(old.items() <= new.items() for old, new in zip(before.rows, after.rows))
    seen = mctg.load(table).generator_text.only(mctg.splits(table, count=1)[0].seen)
    assert [(r["short"], r["rows"], r[f"{length}.accuracy"]) for r in after.rows] == [
        (1, len(seen), 2)
    ] * 2


def test_a_scorer_takes_a_label_and_settings_on_the_command_line(
    cli, table, untrained, plug_in, tmp_path
):
    options = untrained | {"len.scorer": plug_in + "Length", "len.slack": -1000}
    arguments = ["--method", "real-text", "--max-splits", 1, "--out", tmp_path / "run", "--json"]
    rows = cli("bench", table, "--scorer", "len", *arguments, *flags(options)).json["rows"]
    assert [row["short"] for row in rows] == [0, 0]
    assert "short" in (tmp_path / "run" / "report.html").read_text()


def test_a_failing_scorer_costs_a_row_nothing_else(bench, plug_in):
    results = bench("real-text", scorers=plug_in + "Miscounted")
    assert results.jobs["failed"] == 1 and results.rows[0]["accuracy"] is not None
    assert any("gave 1 values of one for 12 texts" in note for note in results.notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scorers": "naturel"}, "Did you mean 'natural'"),
        ({"scorers": "ctrl"}, "already has a meaning"),
        ({"options": {"worth.rows": 1}}, "Unknown worth setting"),
        ({"other_judges": {"natural": "x"}}, "already has a meaning"),
        (
            {"other_judges": {"api": "http://127.0.0.1:1/v1"}},
            "give both endpoint and endpoint_model",
        ),
    ],
)
def test_a_bad_scorer_is_refused_before_any_work(bench, tmp_path, arguments, message):
    with pytest.raises(mctg.MctgError, match=message):
        bench(**arguments)
    assert not (tmp_path / "run").exists()


def test_no_job_of_a_method_holds_or_needs_anything_of_a_scorer(bench, monkeypatch):
    planned = []
    monkeypatch.setattr("mctg.benchmark.plan.Plan.check", lambda _, jobs, __: planned.extend(jobs))
    bench(options={"ctrl.best_of": 2})
    for job in (job for job in planned if isinstance(job, Train | Generate)):
        assert {need.kind for need in job.needs.values()} <= {"train", "filter"}
        assert not any(isinstance(value, Reference) for value in vars(job).values())
    changed = {"ctrl.best_of": 2, "natural.enabled": True, "worth.enabled": True}
    assert waiting(bench(options=changed, dry_run=True)) == {"scorer", "score"}


def test_every_row_has_the_new_measures(bench, every_scorer):
    rows = bench(["ctrl", "keywords"], options=every_scorer, protocols=["acd", "original"]).rows
    for row in rows:
        assert 0 <= row["usable"] <= min(row["natural"], row["joint_accuracy"])
        assert row["natural_interval"][0] <= row["natural"] <= row["natural_interval"][1]
        assert 0 < row["variety"] <= 1 and row["best_of"] == 1
        assert (row["worth"] is None) != (row["worth_reason"] is None)
        assert (row["worth_probes"] is None) == (row["side"] == "seen")


def test_judges_stand_side_by_side(bench, table, tiny, models, tmp_path):
    judge_options = {name: value for name, value in tiny.items() if "judge" in name}
    mctg.judge(table, tmp_path / "same", options=judge_options)
    judges = {"same": tmp_path / "same", "longer": models["bert"]}
    results = bench("real-text", other_judges=judges, options={"longer.max_updates": 12})
    for row in results.rows:
        same, longer = row["other_judges"]["same"], row["other_judges"]["longer"]
        assert (same["agreement"], same["joint_accuracy"]) == (1, row["joint_accuracy"])
        assert row["judge_agreement"] == pytest.approx((1 + 2 * longer["agreement"]) / 3, abs=1e-3)
    assert min(row["other_judges"]["longer"]["agreement"] for row in results.rows) < 1


def test_an_endpoint_can_be_a_judge(bench, api, corpus, tmp_path):
    truth = {text: corpus.grid.named(c) for text, c in zip(corpus.texts, corpus.combinations)}

    def answer(body):
        if "temperature" in body:
            return 400, {"error": {"param": "temperature", "message": "Unsupported"}}
        text = json.loads(re.search("Text: (.*)", body["messages"][0]["content"])[1])
        labels = truth.get(text, {}) | {"tense": "unsure"}
        return f'<think>"tense": "past"</think>```json\n{json.dumps(labels).upper()}\n```'

    api.answer = answer
    options = {"llm.endpoint_model": "m", "generation.max_tokens": 200}
    results = bench("real-text", other_judges={"llm": api.url}, options=options)
    for row in results.rows:
        found = row["other_judges"]["llm"]
        assert (found["accuracy"], found["unanswered"]) == (0.6667, 0.3333)
        right = row["per_aspect"]["sentiment"] + row["per_aspect"]["topic"]
        assert found["agreement"] == row["judge_agreement"] == pytest.approx(right / 3, abs=1e-3)
    stored = [file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert not any(api.key.encode() in content for content in stored)


def test_an_endpoint_that_refuses_stops_the_run_before_it_starts(bench, api, tmp_path):
    api.answer = lambda body: (401, {"error": "no"})
    with pytest.raises(mctg.MctgError, match="401"):
        bench(other_judges={"llm": api.url}, options={"llm.endpoint_model": "m"})
    assert not (tmp_path / "run").exists()
