"""Rows that would win by how they were made or pooled, and not by their texts."""

import random

import pytest

import mctg
from mctg.reporting.headline_tables import headline_tables
from mctg.scoring import intervals
from mctg.scoring.measures import CREDITS, ScoredText, balance, measure
from tests.helpers import read_lines, write_lines


@pytest.fixture
def theirs(corpus, tmp_path):
    def write(counts, name="theirs", text="{cell} {i}"):
        rows = [
            {"text": text.format(cell=place, i=i), **corpus.grid.named(cell)}
            for place, cell in enumerate(corpus.cells)
            for i in range(counts(place))
        ]
        return write_lines(tmp_path / f"{name}.jsonl", rows)

    return write


def test_every_combination_weighs_the_same():
    def text(asked, right):
        return ScoredText("a", {"x": asked}, {"x": asked if right else "?"}, 1, 1, False)

    texts = [*[text("easy", True)] * 60, text("b", False), text("c", False), text("d", True)]
    assert measure(texts, balance(texts))["accuracy"] == 0.5
    found = intervals.interval(intervals.estimates({("", 0): texts}, CREDITS["accuracy"]))
    assert found.value == 0.5 and found.margin > 0.4


def test_an_uneven_file_is_refused(bench, theirs):
    with pytest.raises(mctg.MctgError, match=r"has 1 text.* where the run asks for 2"):
        bench([], texts={"theirs": theirs(lambda place: 1 if place else 60)})


def test_a_file_is_held_to_the_runs_counts_and_length(bench, theirs):
    file = theirs(lambda place: 2 if place else 60, text="{cell} {i}" + " word" * 50)
    results = bench([], texts={"theirs": file})
    [[run]] = results.runs.values()
    assert [row["texts"] for row in results.rows] == [12, 12]
    assert max(text.tokens for side in run.sides.values() for text in side) == 12
    assert "58 text(s)" in " ".join(results.notes) and "cut to 12 tokens" in " ".join(results.notes)


def test_a_short_file_is_shown_but_not_ranked(bench, theirs):
    results = bench("real-text", texts={"theirs": theirs(lambda place: 1)})
    assert [row[0] for row in headline_tables(results)[0].rows] == [
        "real-text",
        "theirs (not ranked)",
    ]
    assert results.comparisons == []


def test_copies_of_withheld_texts_are_reported(bench, corpus, table):
    results = bench([], texts={"theirs": table})
    assert [row["copy_rate"] for row in results.rows if row["side"] == "unseen"] == [1]
    assert any("copy real texts that are withheld" in note for note in results.notes)


def test_copies_of_one_file_are_not_seeds(bench, theirs, tmp_path):
    rows = read_lines(theirs(lambda place: 2))
    for seed in range(3):
        write_lines(tmp_path / f"{seed}.jsonl", random.Random(seed).sample(rows, len(rows)))
    texts = {"theirs": tmp_path / "{seed}.jsonl"}
    with pytest.raises(mctg.MctgError, match="has the same texts as"):
        bench([], texts=texts, seeds=3)
    alone = [bench([], texts=texts, seed=seed).rows[0] for seed in range(3)]
    pooled = mctg.report(tmp_path / "run", "csv").results
    assert pooled.rows[0] == alone[0] and "seeds 0, 1, 2 gave the same" in " ".join(pooled.notes)


def test_a_later_command_adds_to_a_rows_seeds_and_splits(bench, tmp_path):
    def pooled():
        row = mctg.report(tmp_path / "run", "csv").results.rows[0]
        return row["splits"], row["seeds"], row["texts"]

    bench(["keywords"], seeds=3, max_splits=2)
    assert bench(["keywords"]).rows[0]["seeds"] == 1 and pooled() == (2, 3, 72)
    bench(["keywords"], seed=3)
    assert pooled() == (2, 4, 84)
    bench(["keywords"], split_seed=5, divergence="min")
    assert pooled() == (1, 1, 12)


def test_an_export_asks_for_what_the_run_will(table, cli, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(
        f"data = ['{table}']\nprotocols = ['hold-out']\nmax_splits = 1\n"
        "[options.generation]\ntexts_per_side = 22\n"
    )
    ran = cli("split", config, "--export", tmp_path / "out", "-O", "generation.max_tokens=7")
    requests = read_lines(tmp_path / "out" / "hold-out-0" / "requests.jsonl")
    assert ran.status == 0 and len(list((tmp_path / "out").iterdir())) == 1
    asked = {(r["side"], r["samples"], r["max_tokens"]) for r in requests}
    assert asked == {("seen", 2, 7), ("unseen", 22, 7)}
