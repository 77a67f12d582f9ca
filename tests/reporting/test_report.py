import csv
import io
import shutil

import pytest

import mctg
from mctg.reporting import run_tables
from mctg.reporting.table import MISSING
from tests.reporting.helpers import NASTY


def test_the_main_table_averages_only_what_was_run_in_full(run):
    results = mctg.report(run, "csv").results
    rows = {row[0]: row[1:9] for row in run_tables.main_table(results).rows}
    cells = [
        r["accuracy"] for r in results.rows if r["method"] == "ctrl" and r["protocol"] != "few-shot"
    ]
    assert rows["ctrl"][5].startswith(f"{100 * sum(cells) / 5:.1f} [")
    assert ["[" in cell for cell in rows["ctrl"]] == [True] * 6 + [False, True]
    assert [cell == MISSING for cell in rows[NASTY]] == [True] * 3 + [False] * 2 + [True] * 3


def test_meta_is_compared_with_its_base_in_the_right_direction(run):
    results = mctg.report(run, "csv").results
    [row] = [
        r
        for r in run_tables.comparison_tables(results)[0].rows
        if r[0].endswith("ACD") and r[3] == "unseen"
    ]
    meta, base = (
        results.row(("table", m, "acd"), "unseen")["accuracy"] for m in ("meta-ctrl", "ctrl")
    )
    assert row[1:3] == ["meta-ctrl", "ctrl"]
    assert float(row[5].split()[0]) == pytest.approx(100 * (meta - base), abs=0.06)


def test_a_run_that_is_missing_is_shown_and_is_in_no_average(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    cells = mctg.report(copy).results.manifest["cells"]
    shutil.rmtree(copy / "jobs" / next(c["job"] for c in cells if c["method"] == "ctrl"))
    report = mctg.report(copy)
    summary = report.results.to_json()["summary"]["ctrl"]
    assert (summary["A_avg"], summary["A_avg_interval"]) == (None, None)
    assert "1 planned run(s) have not finished" in report.text


def test_a_folder_filled_by_several_commands_is_ordered_and_warns_of_unlike_rows(
    table, tiny, tmp_path
):
    arguments = {"out": tmp_path, "options": tiny}
    mctg.bench(table, "ctrl", ["acd", "original"], max_splits=1, **arguments)
    assert not any("different splits" in note for note in mctg.report(tmp_path).results.notes)
    mctg.bench(table, "meta-ctrl", ["acd", "hold-out"], max_splits=2, **arguments)
    results = mctg.report(tmp_path).results
    protocols = [row["protocol"] for row in results.rows]
    assert protocols == ["original"] + ["hold-out"] * 2 + ["acd"] * 4
    [note] = [note for note in results.notes if "different splits" in note]
    assert note.startswith("reviews, ACD")


def test_markdown_and_csv_keep_names_as_text(run, cli):
    markdown = cli("report", run, "--format", "markdown").out
    assert "<img" not in markdown.replace(r"\<", "") and r"\[a\]\|\*b\*" in markdown
    rows = list(csv.DictReader(io.StringIO(cli("report", run, "--format", "csv").out)))
    assert len(rows) == 16
    assert {row["method"] for row in rows} == {"ctrl", "meta-ctrl", f"\t{NASTY}"}
    assert float(rows[-1]["gap_low"]) < float(rows[-1]["gap"]) < float(rows[-1]["gap_high"])
