import json
import runpy

from tests.helpers import ROOT


def test_mctg_computes_what_the_plain_baseline_does(models, table, monkeypatch, capsys):
    """The speed benchmark compares losses, gradients and perplexities before it times anything."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    main = runpy.run_path(ROOT / "benchmarks" / "speed.py")["main"]
    tiny = ["--backbone", models["gpt2"], "--perplexity-model", models["gpt2"]]
    main(["--data", str(table), *tiny, "--groups", "1", "--json"])
    ratios = json.loads(capsys.readouterr().out)["ratios"]
    assert list(ratios) == ["train_dcg", "train_meta_dcg", "generate", "perplexity"]


def test_the_results_page_shows_the_committed_scores():
    script = runpy.run_path(ROOT / "benchmarks" / "results.py")
    page = script["PAGE"].read_text(encoding="utf-8")
    assert script["rebuilt"](page) == page
