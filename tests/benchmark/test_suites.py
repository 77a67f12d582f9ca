import json
import shutil

import pytest
import tomlkit

import mctg
from mctg.core.config import merge_overrides
from mctg.core.grid import Grid
from mctg.core.hashing import digest
from mctg.methods.recipe import Recipe
from mctg.suites.suite import Suite
from mctg.training.meta import MetaSettings, can_recombine
from tests.helpers import read_lines

HELD_OUT = [["negative", "hotels", "past"], ["positive", "movies", "present"]]


@pytest.fixture(scope="module")
def suite(table, tiny, every_scorer, tmp_path_factory):
    """A suite of two data sets, whose baseline `ctrl` has a bundle for each."""
    folder = tmp_path_factory.mktemp("suite")
    lines = table.read_text().splitlines(keepends=True)
    (folder / "first.jsonl").write_text("".join(lines))
    (folder / "second.jsonl").write_text("".join(lines[::2]))
    data = {f"{n}.jsonl": {"protocol": "hold-out", "unseen": HELD_OUT} for n in ("first", "second")}
    options = merge_overrides(tiny, every_scorer, {"worth.enabled": False, "ctrl.max_updates": 4})
    path = folder / "tiny.toml"
    path.write_text(tomlkit.dumps({"version": 3, "data": data, "options": options}))
    for name in data:
        mctg.bench(name, "ctrl", suite=path, out=folder / f"run-{name}")
    for name in data:
        mctg.report(folder / f"run-{name}", bundle=folder / "tiny" / f"{name}.zip")
        shutil.rmtree(folder / f"run-{name}")
    return path


def test_only_the_users_method_trains_and_it_is_ranked_among_the_baselines(suite, cli, tmp_path):
    run = tmp_path / "run"
    command = ["bench", "--suite", suite, "--method", "dcg", "--baseline", "ctrl", "--out", run]
    found = cli(*command, "--json").json
    trained = [json.loads(p.read_text()) for p in run.glob("jobs/train-*/generator/manifest.json")]
    assert [one["method"] for one in trained] == ["dcg", "dcg"]
    board = found["leaderboard"]
    assert {entry["method"] for entry in board} == {"ctrl", "dcg"}
    assert board[0]["score"] >= board[1]["score"]
    for entry in board:
        rows = [r for r in found["rows"] if (r["method"], r["side"]) == (entry["method"], "unseen")]
        assert entry["accuracy"] == pytest.approx(sum(r["accuracy"] for r in rows) / 2, abs=1e-4)
        assert (list(entry["by_dataset"]), entry["departures"]) == (["first", "second"], [])
    assert "Suite tiny, version 3: " in (run / "report.html").read_text()
    assert cli(*command, "--json").json["jobs"]["ran"] == 0

    shared = mctg.report(run, bundle=tmp_path / "mine.zip")
    assert list(mctg.report(shared.bundle, "csv").results.manifest["methods"]) == ["dcg"]


def test_a_users_row_is_never_replaced_by_a_baseline_of_its_name(suite, tmp_path):
    shared = {"data": "first.jsonl", "suite": suite, "out": tmp_path}
    mctg.bench(methods="ctrl", options={"generation.texts_per_side": 12, "epochs": 1}, **shared)
    mctg.bench(methods="keywords", **shared)
    methods = mctg.report(tmp_path, "csv").results.manifest["methods"]
    assert {k: "bundle" in v for k, v in methods.items()} == {
        "ctrl": False,
        "keywords": False,
        "ctrl (stored)": True,
    }


def test_departures_are_marked_and_other_splits_are_refused(suite, models, cli, tmp_path):
    options = {"dcg.backbone": models["llama"], "judge.max_updates": 2}
    results = mctg.bench("first.jsonl", "dcg", suite=suite, out=tmp_path / "a", options=options)
    assert {e["method"]: e["departures"] for e in results.to_json()["leaderboard"]} == {
        "dcg": ["judge.max_updates", "the backbone"],
        "ctrl": ["judge.max_updates"],
    }
    for flags in (["--protocol", "acd"], ["--preset", "quick"], ["--k", 2], ["--text", "a"], ["x"]):
        assert cli("bench", "--suite", suite, *flags, "--out", tmp_path / "b").status == 2
    assert "Choose from: core" in cli("bench", "--suite", "cor", "--out", tmp_path / "b").err
    assert not (tmp_path / "b").exists()


def test_another_tool_gets_the_suites_rows_and_requests(suite, cli, tmp_path):
    assert cli("split", "first.jsonl", "--suite", suite, "--export", tmp_path / "s").status == 0
    requests = read_lines(tmp_path / "s" / "hold-out-0" / "requests.jsonl")
    unseen = [r for r in requests if r["side"] == "unseen"]
    assert [list(r["attributes"].values()) for r in unseen] == HELD_OUT
    assert {(r["samples"], r["max_tokens"]) for r in unseen} == {(6, 12)}


@pytest.mark.real_models
def test_the_stored_baselines_are_what_the_suite_core_would_run():
    core = Suite.find("core")
    bundles = core.baselines()
    assert {bundle.manifest["preset"] for bundle in bundles} == {core.about.preset}
    for bundle in bundles:
        assert bundle.manifest["suite"] == {"name": "core", "version": core.about.version}
        for label, about in bundle.manifest["methods"].items():
            one_draft = {"best_of": 1} if label.endswith("one draft") else {}
            config = core.config({label: {"method": about["method"], **one_draft}})
            recipe = Recipe.from_config(label, config, core.about.revisions)
            assert (about["key"], about.get("departures")) == (digest(recipe.identity()), None)
        for trial in bundle.trials:
            split, part = trial.cell["split"], core.about.data[trial.cell["dataset"]]
            grid = Grid.from_json(bundle.manifest["datasets"][trial.cell["dataset"]])
            assert [list(named.values()) for named in split["unseen"]] == part.unseen
            assert can_recombine(list(map(grid.combination, split["seen"])), MetaSettings())
