import shutil

import pytest

import mctg
from mctg.benchmark.conformance import save_tiny_model
from mctg.core.run_folder import SCORES, RunFolder
from mctg.data.corpus import canonical
from mctg.methods.references import draw_real_texts
from mctg.reporting.results import Results
from tests.helpers import read_lines, records_of, scores, write_lines

ROWS = ["ctrl", "meta-ctrl", "uncontrolled", "nearest-seen", "real-text"]


def test_a_run_has_every_row_and_a_second_one_reuses_every_job(bench):
    first, second = bench(ROWS), bench(ROWS)
    assert [(r["method"], r["side"], r["texts"]) for r in first.rows] == [
        (m, s, 12) for m in ROWS for s in ("seen", "unseen")
    ]
    assert [row["copy_rate"] is None for row in first.rows[::2]] == [False] * 3 + [True] * 2
    assert all(row["judge_accuracy"] is not None for row in first.rows)
    assert (first.jobs, second.jobs) == (
        {"ran": 29, "reused": 0, "failed": 0},
        {"ran": 0, "reused": 29, "failed": 0},
    )
    assert first.rows == second.rows
    assert "reviews: 1 of the protocol's 10 ACD split(s) ran." in first.notes
    seen, unseen = (row["accuracy"] for row in first.rows[:2])
    assert first.to_json()["gaps"][0]["gap"] == pytest.approx((seen - unseen) / seen, abs=1e-4)


def test_no_unseen_row_and_no_judge_text_reaches_a_method(bench, table, monkeypatch):
    given = []
    monkeypatch.setattr(mctg.JointMethod, "fit", lambda self, corpus, session: given.append(corpus))
    bench(protocols=["acd", "hold-out"])
    dataset = mctg.load(table)
    for corpus, protocol in zip(given, ["acd", "hold-out"], strict=True):
        assert corpus.cells == mctg.splits(dataset, protocol, count=1)[0].seen
        assert not set(corpus.texts) & set(dataset.judge_text.texts)


def test_real_text_is_never_what_the_judge_trained_on(bench, corpus, tiny, tmp_path):
    write_lines(tmp_path / "set" / "gen.jsonl", records_of(corpus)[::2])
    write_lines(tmp_path / "set" / "cls.jsonl", records_of(corpus)[1::2])
    other = mctg.load(records_of(corpus))
    mctg.judge(other, tmp_path / "judge", options={k: v for k, v in tiny.items() if "judge" in k})
    options = {"generation.texts_per_side": 500, "generation.max_tokens": 200}
    options["ctrl.generation.texts_per_side"] = 1
    results = bench(["real-text", "ctrl"], tmp_path / "set", options, judge=tmp_path / "judge")
    drawn = {
        t.text for side in results.runs["set", "real-text", "acd"][0].sides.values() for t in side
    }
    assert drawn == set(corpus.texts[::2]) - set(other.judge_text.divide(0.15)[0].texts)


def test_nearest_seen_draws_from_the_closest_cells_without_replacement(corpus, table):
    [split] = mctg.splits(table, count=1)
    source = dict(zip(corpus.texts, corpus.combinations))
    drawn = draw_real_texts("nearest-seen", corpus, split, dict.fromkeys(corpus.cells, 5), 0)
    unseen = [(asked, text) for asked, text in drawn if asked in split.unseen]
    assert len({canonical(text) for _, text in unseen}) == len(unseen) == 30
    for asked, text in drawn:
        distances = {cell: len(set(asked) - set(cell)) for cell in split.seen}
        assert distances[source[text]] == min(distances.values())


def test_only_what_a_change_touches_is_run_again(bench, corpus, models, tmp_path):
    def kinds(**changes):
        plan = bench(dry_run=True, **changes).plan
        return sorted({job["job"].partition("-")[0] for job in plan if not job["done"]})

    bench()
    assert kinds() == []
    assert kinds(options={"perplexity.model": models["llama"]}) == ["score"]
    assert kinds(options={"judge.epochs": 1}) == ["judge", "score"]
    assert kinds(options={"generation.top_k": 5}) == ["generate", "score"]
    for change in (
        {"options": {"learning_rate": 0.1}},
        {"options": {"backbone": models["llama"]}},
        {"seed": 1},
        {"split_seed": 1},
    ):
        assert kinds(**change) == ["generate", "score", "train"]
    edited = [row | {"text": row["text"] + "!"} for row in records_of(corpus)]
    assert len(kinds(data=write_lines(tmp_path / "reviews.jsonl", edited))) == 4


def test_a_backbone_or_plug_in_edited_in_place_is_not_reused(bench, corpus, tmp_path):
    source = "import mctg\nclass Mine(mctg.Method):\n    pass\n"
    (tmp_path / "mine.py").write_text(source)
    arguments = ([f"{tmp_path}/mine.py:Mine", "ctrl"],)
    options = {"backbone": save_tiny_model("gpt2", tmp_path / "model", corpus.texts)}
    assert bench(*arguments, options=options).jobs["ran"] == 13
    (tmp_path / "mine.py").write_text(source + "    max_rows = 2\n")
    assert bench(*arguments, options=options).jobs["ran"] == 6
    save_tiny_model("gpt2", tmp_path / "model", corpus.texts, initializer_range=0.2)
    assert bench(*arguments, options=options).jobs["ran"] == 12


def test_jobs_that_do_not_differ_run_once(bench, table):
    two_aspects = mctg.load(table, aspects=["sentiment", "topic"])
    results = bench(data=two_aspects, protocols=["acd", "few-shot", "original"], max_splits=2)
    assert results.jobs["ran"] == 1 + 6 * (2 + 1)
    assert [(row["protocol"], row["side"]) for row in results.rows] == [
        ("original", "seen"),
        ("acd", "seen"),
        ("acd", "unseen"),
        ("few-shot", "seen"),
        ("few-shot", "unseen"),
    ]


def test_a_decoding_setting_does_not_retrain(bench):
    first, second = (bench("fudge", options={"strength": w}) for w in (0, 99))
    assert second.jobs["ran"] == 5
    assert scores(first) != scores(second)


def test_one_method_runs_under_two_labels_and_with_several_seeds(bench):
    options = {"no-weight": {"method": "meta-ctrl", "meta_weight": 0}}
    results = bench(["ctrl", "no-weight"], options=options, seeds=2)
    assert results.manifest["methods"]["no-weight"]["settings"]["meta_weight"] == 0
    assert {(row["texts"], row["seeds"], row["interval_covers"]) for row in results.rows} == {
        (24, 2, "seeds")
    }
    apart = [
        r for r in results.to_json()["per_run"] if (r["method"], r["side"]) == ("ctrl", "seen")
    ]
    assert [r["seed"] for r in apart] == [0, 1]
    assert sum(r["accuracy"] for r in apart) / 2 == pytest.approx(
        results.rows[0]["accuracy"], abs=2e-4
    )
    compared = [(c["versus"], c["measure"]) for c in results.to_json()["comparisons"]]
    assert compared == [("ctrl", "accuracy")] * 2 + [("ctrl", "joint_accuracy")] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": ["ctrl", "nope"]}, "Unknown method"),
        ({"methods": []}, "at least one method"),
        ({"protocols": ["acd", "hold-out"], "k": 11}, "would see 1 of 12"),
        ({"options": {"epochz": 1}}, "Did you mean 'epochs'"),
        ({"options": {"dcg.epochs": 1}}, "Unknown setting or method"),
        ({"methods": ["ctrl", "dcg"], "options": {"shared_length": 1010}}, "1024 positions"),
        ({"judge": "."}, "not a judge folder"),
        ({"shard": "2/2"}, "from 0 to N - 1"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_is_written(bench, tmp_path, arguments, message):
    with pytest.raises(mctg.MctgError, match=message):
        bench(**arguments)
    assert not (tmp_path / "run").exists()


def test_a_folder_that_is_not_a_run_is_left_alone(bench, tmp_path):
    write_lines(tmp_path / "run" / "mine.jsonl", [{}])
    with pytest.raises(mctg.MctgError, match="not a run folder"):
        bench()


def test_a_saved_judge_scores_as_the_runs_own_does(bench, table, tiny, tmp_path):
    judge = mctg.judge(
        table, tmp_path / "judge", options={k: v for k, v in tiny.items() if "judge" in k}
    )
    own, given = bench(), bench(judge=tmp_path / "judge")
    assert scores(own) == scores(given)
    assert given.judges["reviews"]["fingerprint"] == judge.about["fingerprint"]


def test_another_tools_texts_join_as_a_row(bench, tmp_path):
    bench("real-text")
    [texts] = (tmp_path / "run" / "jobs").glob("generate-*/texts.jsonl")
    write_lines(tmp_path / "theirs-0.jsonl", read_lines(texts))
    results = bench("real-text", texts={"theirs": tmp_path / "theirs-{index}.jsonl"})
    own = {"method": "real-text", "best_of": 1, "copy_rate": None}
    assert [row | own for row in scores(results)[2:]] == scores(results)[:2]
    with pytest.raises(mctg.MctgError, match="several trainings"):
        bench(texts={"theirs": tmp_path / "theirs-0.jsonl"}, max_splits=2)
    with pytest.raises(mctg.MctgError, match=r"has no text\(s\) for"):
        bench(texts={"theirs": write_lines(tmp_path / "few.jsonl", read_lines(texts)[:3])})


def test_rows_of_earlier_commands_stay_while_they_can_be_compared(bench, tmp_path):
    def methods():
        return [row["method"] for row in Results.read(RunFolder(tmp_path / "run")).rows[::2]]

    bench("ctrl"), bench("dcg")
    assert methods() == ["ctrl", "dcg"]
    bench("dcg", options={"judge.epochs": 1})
    assert methods() == ["dcg"]
    bench("ctrl", options={"judge.epochs": 1}, split_seed=1)
    assert methods() == ["ctrl"]


def test_a_failed_job_is_recorded_and_the_others_finish(bench, tmp_path, monkeypatch):
    def fit(self, corpus, session):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(mctg.JointMethod, "fit", fit)
        results = bench(["ctrl", "uncontrolled"])
    assert results.jobs == {"ran": 7, "reused": 0, "failed": 6}
    assert any("No space left" in note for note in results.notes)
    assert "in fit" in next((tmp_path / "run" / "failures").glob("train-*")).read_text()
    assert bench(["ctrl", "uncontrolled"]).jobs == {"ran": 6, "reused": 7, "failed": 0}
    assert not list((tmp_path / "run" / "failures").iterdir())


def test_a_truncated_file_is_named_and_made_again(bench, tmp_path, caplog):
    before = bench()
    [file] = (tmp_path / "run" / "jobs").glob(f"score-*/{SCORES}")
    file.write_bytes(file.read_bytes()[:100])
    after = bench()
    assert f"{file} is truncated" in caplog.text
    assert (after.jobs["ran"], after.rows) == (1, before.rows)


def test_generators_can_be_deleted_to_save_space(bench, tmp_path):
    before = bench()
    shutil.rmtree(next((tmp_path / "run" / "jobs").glob("train-*")))
    after = bench()
    assert (after.jobs["ran"], after.rows) == (0, before.rows)
