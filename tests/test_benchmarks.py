import json
import runpy

from tests.helpers import ROOT


def test_mctg_computes_what_the_plain_baseline_does(models, table, monkeypatch, capsys):
    """The speed benchmark compares losses, gradients and perplexities before it times anything."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    main = runpy.run_path(ROOT / "benchmarks" / "speed.py")["main"]
    tiny = ["--backbone", models["gpt2"], "--perplexity-model", models["gpt2"]]
    main(["--data", str(table), *tiny, "--groups", "1", "--only", "published", "--json"])
    ratios = json.loads(capsys.readouterr().out)["ratios"]
    assert list(ratios) == ["train_dcg", "train_meta_dcg", "generate", "perplexity"]


def test_the_peers_are_timed_on_random_weights_of_a_named_shape(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(ROOT / "benchmarks" / "speed.py")
    script["SHAPES"]["tiny"] = ("llama", 600, 2, 32, 64, 4, 2)
    script["main"](["--shape", "tiny", "--only", "peers", "--repeats", "1", "--json"])
    rows = json.loads(capsys.readouterr().out)["decoding"]
    assert (rows[0]["model"], rows[0]["precision"], len(rows)) == ("tiny", "float32", 2)
    assert list(rows[0]["tokens_per_second"]) == ["mctg", "ctranslate2", "transformers"]


def test_the_pages_show_the_committed_scores(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    script = runpy.run_path(ROOT / "benchmarks" / "results.py")
    pages = [page.read_text(encoding="utf-8") for page in script["PAGES"]]
    assert list(map(script["rebuilt"], pages)) == pages


def test_the_meta_trial_spends_equal_budgets_and_resumes_from_its_scores(
    table, tiny, every_scorer, tmp_path
):
    script = runpy.run_path(ROOT / "benchmarks" / "meta_trial.py")
    for plan in script["PLANS"].values():
        assert len(plan.rates) == len(plan.inner_rates) * len(plan.meta_weights) + 1
    plan = script["Plan"]((1e-4, 1e-2), (0.1,), (0.7,), seeds=2, texts=6)
    options = tiny | every_scorer | {"worth.enabled": False}

    def run(out):
        script["Trial"](table, "ctrl", plan, tmp_path / out, options, tmp_path).run()
        files = (tmp_path / f"meta-{name}.jsonl" for name in ("tuning", "trial"))
        return [list(map(json.loads, file.read_text().splitlines())) for file in files]

    tried, runs = run("first")
    assert [one["method"] for one in tried] == ["ctrl", "ctrl", "meta-ctrl", "meta-ctrl"]
    assert tried[3]["settings"] == tried[2]["settings"] | {"second_order": True}
    assert [(one["seed"], one["method"]) for one in runs if one["side"] == "unseen"] == [
        (seed, method) for seed in (0, 1) for method in ("ctrl", "meta-ctrl")
    ]
    assert run("second") == [tried, runs]
    assert not (tmp_path / "second").exists()


def test_a_gain_is_the_meta_forms_whichever_row_came_first(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    suite_gains = runpy.run_path(ROOT / "benchmarks" / "results.py")["suite_gains"]
    shared = {"side": "unseen", "measure": "accuracy", "interval_covers": "sampling"}
    shared |= {"difference": 0.2, "interval": [0.1, 0.3]}
    rows = [("a", "meta-x", "x"), ("b", "x", "meta-x"), ("c", "meta-y", "y")]
    found = [dict(zip(("dataset", "method", "versus"), row)) | shared for row in rows]
    monkeypatch.setitem(suite_gains.__globals__, "read", lambda _: {"comparisons": found})
    gains = suite_gains("meta-x", "unseen", "accuracy")
    assert {name: (g.value, g.low, g.high) for name, g in gains.items()} == {
        "a": (0.2, 0.1, 0.3),
        "b": (-0.2, -0.3, -0.1),
    }


def test_a_best_of_many_is_never_shown_as_the_figure_for_one_draft(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    suite_entries = runpy.run_path(ROOT / "benchmarks" / "results.py")["suite_entries"]
    rows = [("a", 4, 0.5), ("a, one draft", 1, 0.2), ("b", 4, 0.4), ("c", 1, 0.3)]
    board = [dict(zip(("method", "best_of", "score"), row)) for row in rows]
    monkeypatch.setitem(suite_entries.__globals__, "read", lambda _: {"leaderboard": board})
    assert [entry["one_draft"] for entry in suite_entries()] == [0.2, None, 0.3]
