import csv
import json
import shutil
from pathlib import Path

import pytest

import mctg
from mctg.benchmark import tuning
from mctg.core.run_folder import RunFolder
from mctg.methods import jobs
from tests.helpers import ROOT, flags, records_of, write_lines

TRIES = {"generation.top_k": [1, 50]}


@pytest.fixture
def tune(table, tiny, tmp_path):
    def run(data=table, tries=TRIES, method="ctrl", options=None, **arguments):
        arguments = {"out": tmp_path / "tuned", "max_splits": 1} | arguments
        return mctg.tune(data, method, tries, options=tiny | (options or {}), **arguments)

    return run


def named(splits, side):
    return [split.grid.named(cell) for split in splits for cell in getattr(split, side)]


def untimed(tuned):
    return [
        (
            one["score"],
            [{k: v for k, v in row.items() if "seconds" not in k} for row in one["rows"]],
        )
        for one in tuned.candidates
    ]


def test_bench_runs_the_config_as_it_would_run_the_flags(corpus, tiny, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [row | {"source": min(i, 200)} for i, row in enumerate(records_of(corpus, "said"))]
    with Path("rows.csv").open("w", encoding="utf-16", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="|")
        writer.writeheader()
        writer.writerows(rows)
    shared = ["rows.csv", "--method", "mine", "-O", "mine.method=ctrl", "-O", "mine.epochs=1"]
    shared += ["--text", "said", "--group", "source", "--describe", "topic=hotels:inns"]
    shared += ["--encoding", "utf-16", "--delimiter", "|", "--protocol", "hold-out", "-k", 2]
    shared += ["--max-splits", 1, "--seed", 3, "--json", *flags(tiny)]
    tries = ["--try", "learning_rate=1e-4,1e-2", "--try", "mine.best_of=1,2"]

    tuned = cli("tune", *shared, *tries, "--out", "tuned").json
    assert [one["settings"] for one in tuned["candidates"]] == [
        {"learning_rate": rate, "mine.best_of": n} for rate in (1e-4, 1e-2) for n in (1, 2)
    ]
    assert [one["rows"][0]["best_of"] for one in tuned["candidates"]] == [1, 2, 1, 2]
    assert len(list(Path("tuned").rglob("jobs/train-*"))) == 2
    again = cli("tune", *shared, *tries, "--out", "tuned").json
    assert (again["jobs"]["ran"], again["candidates"]) == (0, tuned["candidates"])
    assert (
        "best" in cli("tune", *(f for f in shared if f != "--json"), *tries, "--out", "tuned").out
    )

    best = {f"mine.{key.removeprefix('mine.')}": value for key, value in tuned["best"].items()}
    planned = cli("bench", *shared, *flags(best), "--out", "by-hand", "--dry-run").json["plan"]
    monkeypatch.chdir("tuned")
    assert cli("bench", tuned["config"], "--dry-run", "--json").json["plan"] == planned
    assert len(cli("bench", "bench.toml", "--json").json["rows"]) == 2


@pytest.mark.parametrize("layout", ["table", "grouped table", "folder"])
def test_changing_the_unseen_texts_changes_no_job_and_no_score(layout, tune, corpus, tmp_path):
    rows = [row | {"source": f"s{i % 50}"} for i, row in enumerate(records_of(corpus))]
    aspects = list(corpus.grid.aspects)
    unseen = named(mctg.splits(mctg.load(rows, aspects=aspects), count=1), "unseen")
    is_unseen = [{aspect: row[aspect] for aspect in aspects} in unseen for row in rows]
    seen_texts = [row["text"] for row, hidden in zip(rows, is_unseen) if not hidden]
    # Repeats of seen texts would join groups, and take rows out of cls.jsonl.
    changed = [
        row | {"text": seen_texts[i % len(seen_texts)] if i % 3 else f"other words {i % 7}"}
        if hidden
        else row
        for i, (row, hidden) in enumerate(zip(rows, is_unseen))
    ]

    def run(name, records):
        path = tmp_path / name / "set"
        if layout == "folder":
            write_lines(path / "gen.jsonl", records[::2])
            write_lines(path / "cls.jsonl", records[1::2])
        else:
            path = write_lines(path.with_suffix(".jsonl"), records)
        group = None if layout == "table" else "source"
        data = mctg.load(path, aspects=aspects, group=group)
        tuned = tune(data, {"best_of": [1, 2]}, out=tmp_path / name / "out")
        assert all(c not in unseen for fold in tuned.held_out for c in fold["combinations"])
        return untimed(tuned), sorted(job.name for job in (tmp_path / name).rglob("jobs/*"))

    assert run("first", rows) == run("second", changed)


def test_the_best_score_on_the_held_out_combinations_wins(tune, monkeypatch):
    read = mctg.Results.rows.func

    def rows(results):
        def usable(row):
            return {"seen": 0.9, "unseen": 0.1} if "=1:" in row["method"] else {"unseen": 0.3}

        return [row | {tuning.SCORE: usable(row).get(row["side"], 0)} for row in read(results)]

    monkeypatch.setattr(mctg.Results, "rows", property(rows))
    tuned = tune(folds=2)
    assert [one["score"] for one in tuned.candidates] == [0.1, 0.3]
    assert tuned.best == {"generation.top_k": 50}
    assert mctg.read_config(tuned.config)["options"]["ctrl"] == {"generation": {"top_k": 50}}
    first, second = (fold["combinations"] for fold in tuned.held_out)
    assert first != second


@pytest.mark.parametrize(
    ("protocols", "asked", "kept"),
    [(["hold-out"], 3, 3), (["hold-out"], None, 1), (["original", "acd", "few-shot"], None, 2)],
)
def test_no_split_of_the_config_has_had_its_unseen_text_read(
    protocols, asked, kept, tune, monkeypatch
):
    bench, read = tuning.bench, []
    monkeypatch.setattr(tuning, "bench", lambda *a, **k: read.extend(a[0]) or bench(*a, **k))
    tuned = tune(protocols=protocols, max_splits=asked)
    cells = mctg.bench(**mctg.read_config(tuned.config), dry_run=True).manifest["cells"]
    assert len(cells) == kept
    [dataset] = read
    known = [dataset.grid.named(cell) for cell in dataset.corpus.cells]
    assert not [c for cell in cells for c in cell["split"]["unseen"] if c in known]
    assert any("share too few" in note for note in tuned.notes) == (asked is None)


@pytest.mark.parametrize(
    ("aspects", "protocol", "held_out"),
    [
        (["sentiment", "topic", "tense"], "few-shot", 0),
        (["sentiment", "tense"], "acd", 0),
        (["sentiment", "tense"], "hold-out", 1),
        (["sentiment"], "original", 0),
    ],
)
def test_a_small_seen_side_is_tuned_on_as_well_as_it_can_be(
    aspects, protocol, held_out, tune, corpus
):
    data = mctg.load(records_of(corpus), aspects=aspects)
    tuned = tune(data, protocols=protocol)
    assert [len(fold["combinations"]) for fold in tuned.held_out] == [held_out]
    assert any("would remove an attribute" in note for note in tuned.notes) == (not held_out)
    assert None not in [one["score"] for one in tuned.candidates]
    assert mctg.read_config(tuned.config)["data"][0].corpus == data.corpus


def test_several_data_sets_count_alike(tune, table, corpus):
    tuned = tune([table, mctg.load(records_of(corpus), aspects=["sentiment", "tense"])])
    for one in tuned.candidates:
        assert [row["side"] for row in one["rows"]] == ["unseen", "seen"]
        mean = sum(row[tuning.SCORE] for row in one["rows"]) / 2
        assert one["score"] == pytest.approx(mean, abs=1e-4)
    assert [data.name for data in mctg.read_config(tuned.config)["data"]] == ["reviews", "table"]


def test_a_plug_ins_meta_form_is_tuned_by_its_own_settings(tune):
    method = f"meta-{ROOT}/examples/summed_prompt.py:SummedPrompt"
    tuned = tune(method=method, tries={f"{method}.prompt_length": ["2", 2.0]})
    assert [one["settings"] for one in tuned.candidates] == [{f"{method}.prompt_length": 2}]
    planned = mctg.bench(**mctg.read_config(tuned.config), dry_run=True)
    assert planned.manifest["methods"][method]["settings"]["prompt_length"] == 2


def test_a_given_judge_goes_only_into_the_config(tune, tmp_path):
    (tmp_path / "judge").mkdir()
    tuned = tune(judge=tmp_path / "judge")
    assert mctg.read_config(tuned.config)["judge"] == str(tmp_path / "judge")
    assert len(list(tmp_path.rglob("jobs/judge-*/judge"))) == 1


@pytest.mark.parametrize(
    ("scorers", "options"),
    [("size.py:Size", {}), (["size"], {"size.scorer": "size.py:Size"})],
)
def test_the_config_finds_its_scorers_texts_and_judges_from_another_folder(
    scorers, options, tune, corpus, models, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("size.py").write_text(
        "import mctg\n"
        "class Size(mctg.Scorer):\n"
        "    def score(self, texts):\n"
        "        return {'size': [len(text) for text in texts.texts]}\n"
    )
    write_lines(Path("theirs-0.jsonl"), records_of(corpus))
    shutil.copytree(models["bert"], "encoder")
    tuned = tune(
        scorers=scorers,
        options=options | {"api.endpoint_model": "any"},
        texts={"theirs": "theirs-{seed}.jsonl"},
        other_judges={"second": "encoder", "api": "http://localhost:1/v1"},
    )
    here = mctg.bench(**mctg.read_config(tuned.config), dry_run=True)
    monkeypatch.chdir("tuned")
    config = mctg.read_config(tuned.config)
    assert mctg.bench(**config, dry_run=True).plan == here.plan
    assert config["other_judges"]["api"] == "http://localhost:1/v1"


def test_the_config_waits_for_every_shard_and_keeps_a_users_edits(tune, tmp_path):
    tries, config = {"learning_rate": [1e-4, 1e-3]}, tmp_path / "tuned" / "bench.toml"
    assert tune(tries=tries, dry_run=True).plan
    assert not config.parent.exists()
    assert tune(tries=tries, shard="0/2").best is None
    assert not config.exists()
    assert tune(tries=tries, shard="1/2").config == str(config)
    config.write_text(edited := config.read_text().replace("seeds = 1", "seeds = 3"))
    with pytest.raises(mctg.MctgError, match="has been edited"):
        tune(tries=tries)
    assert config.read_text() == edited


def test_a_failed_candidate_does_not_stop_the_others(table, tiny, tmp_path, cli, monkeypatch):
    run = jobs.Generate.run
    monkeypatch.setattr(
        jobs.Generate, "run", lambda job, place: run(job, place) if "Yes" in job.label else 1 / 0
    )
    tries = ["--try", 'generation.openings=["No", "Not"],["Yes"]']
    ran = cli("tune", table, "--method=ctrl", *tries, "--out", tmp_path, "--json", *flags(tiny))
    tuned = json.loads(ran.out)
    assert (ran.status, tuned["candidates"][0]["score"]) == (1, None)
    assert tuned["best"] == {"generation.openings": ["Yes"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method ctrl", "Name the settings"),
        ("--try epochs=1,2", "Name one method"),
        ("--method real-text --try epochs=1,2", "reference row"),
        ("--method ctrl --try epoch=1,2", "Did you mean 'epochs'"),
        ("--method ctrl --try judge.epochs=1,2", "Unknown setting of ctrl"),
        ("--method ctrl --try generation.topk=1,2", "Did you mean 'top_k'"),
        ("--method ctrl --try generation.samples=1,2", "Set it with -O"),
        ("--method ctrl --try epochs=1,many", "ctrl.epochs = 'many'"),
        ("--method ctrl --try epochs=1,2 -O warmpu=0", "Did you mean 'warmup'"),
        ("--method ctrl --try epochs=1,", "empty value"),
        ("--method ctrl --try epochs=1,2 --try ctrl.epochs=3", "same setting"),
        ("--method ctrl --try max_tokens=8,100000", "positions"),
        ("--method compose --try strengths.mood=1,2", "Unknown aspect"),
        ("--method ctrl --try epochs=1,2 --folds 0", "at least 1"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(arguments, message, table, tiny, tmp_path, cli):
    ran = cli("tune", table, *arguments.split(), "--out", tmp_path / "out", *flags(tiny))
    assert ran.status == 2
    assert message in ran.err
    assert not (tmp_path / "out").exists()


def test_a_folder_in_other_use_is_refused(tune, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(mctg.MctgError, match="already exists"):
        tune(out=tmp_path)


def test_each_split_is_tuned_on_its_own_seen_side_and_pooled(table, untrained, tmp_path):
    tries = {"strength": [1, 4]}
    tuned = mctg.tune(
        table,
        "mean-difference",
        tries,
        out=tmp_path,
        options=untrained,
        max_splits=2,
        per_split=True,
    )
    assert list(tuned.best) == ["reviews acd:0", "reviews acd:1"] and len(tuned.candidates) == 4
    for split in mctg.splits(table, count=2):
        run = RunFolder(tmp_path / "splits" / f"reviews-acd-{split.index}").manifest()
        used = [c["split"][side] for c in run["cells"] for side in ("seen", "unseen")]
        assert {tuple(named.values()) for side in used for named in side} == set(split.seen)

    config = mctg.read_config(tuned.config)
    assert [one["options"] for one in config["split_settings"]] == list(tuned.best.values())
    assert [row["splits"] for row in mctg.bench(**config).rows] == [2, 2]
    config["split_settings"][1]["options"] = {"strength": 9}
    plan = mctg.bench(**config, dry_run=True).plan
    assert {job["label"].split()[4].strip(":") for job in plan if not job["done"]} == {"acd:1"}
    with pytest.raises(mctg.MctgError, match="none were tuned for this acd:0"):
        mctg.bench(**config, divergence="min")
