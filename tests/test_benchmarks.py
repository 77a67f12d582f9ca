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
    assert list(rows[0]["tokens_per_second"]) == ["mctg", "ctranslate2", "generate"]


def test_the_pages_show_the_committed_scores():
    script = runpy.run_path(ROOT / "benchmarks" / "results.py")
    pages = [page.read_text(encoding="utf-8") for page in script["PAGES"]]
    assert list(map(script["rebuilt"], pages)) == pages
