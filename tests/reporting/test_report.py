import csv
import io
import shutil
import subprocess

import pytest

import mctg
from mctg.reporting import tables
from mctg.reporting.table import MISSING, PLUS_MINUS
from tests.helpers import records_of, write_lines

NASTY = r"=[a]|*b* </script><img src=x onerror=alert(1)> $\end{x}_%&#"
PROTOCOLS = ["original", "hold-out", "acd", "few-shot"]


@pytest.fixture(scope="module")
def run(corpus, tiny, tmp_path_factory):
    """All four protocols for two methods, and ACD alone for texts whose names are markup."""
    folder = tmp_path_factory.mktemp("report")
    rows = [
        {
            k.replace("tense", NASTY): v.replace("hotels", NASTY) if k == "topic" else v
            for k, v in r.items()
        }
        for r in records_of(corpus)
    ]
    theirs = write_lines(folder / "theirs.jsonl", [row | {"text": NASTY} for row in rows[::17] * 2])
    arguments = {"out": folder / "run", "options": tiny, "max_splits": 1}
    mctg.bench(rows, ["ctrl", "meta-ctrl"], PROTOCOLS, **arguments)
    mctg.bench(rows, ["ctrl"], texts={NASTY: theirs}, **arguments)
    return folder / "run"


def test_the_main_table_averages_only_what_was_run_in_full(run):
    results = mctg.report(run, "csv").results
    rows = {row[0]: row[1:] for row in tables.main_table(results).rows}
    cells = [
        r["accuracy"] for r in results.rows if r["method"] == "ctrl" and r["protocol"] != "few-shot"
    ]
    assert rows["ctrl"][5].startswith(f"{100 * sum(cells) / 5:.1f} {PLUS_MINUS}")
    assert [PLUS_MINUS in cell for cell in rows["ctrl"]] == [True] * 6 + [False, True]
    assert [cell == MISSING for cell in rows[NASTY]] == [True] * 3 + [False] * 2 + [True] * 3


def test_meta_is_compared_with_its_base_in_the_right_direction(run):
    results = mctg.report(run, "csv").results
    [row] = [
        r
        for r in tables.comparison_tables(results)[0].rows
        if r[0].endswith("ACD") and r[3] == "unseen"
    ]
    meta, base = (
        results.row(("table", m, "acd"), "unseen")["accuracy"] for m in ("meta-ctrl", "ctrl")
    )
    assert row[1:3] == ["meta-ctrl", "ctrl"]
    assert float(row[4].split()[0]) == pytest.approx(100 * (meta - base), abs=0.06)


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
    assert {row["method"] for row in rows} == {"ctrl", "meta-ctrl", f"'{NASTY}"}
    assert float(rows[-1]["gap_low"]) < float(rows[-1]["gap"]) < float(rows[-1]["gap_high"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_latex_compiles(run, tmp_path):
    assert r"\toprule" in mctg.report(run, out=tmp_path / "tables.tex").text
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout


def test_the_page_opens_offline_fits_a_phone_and_browses_texts(run, page):
    errors = []
    page.on("pageerror", errors.append)
    page.set_viewport_size({"width": 380, "height": 800})
    page.goto((run / "report.html").as_uri())
    assert page.locator("figure svg").count() == 3 + 3 + 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.select_option("[name=Method]", NASTY)
    page.select_option("[name=Side]", "unseen")
    assert page.locator("#samples li > div").all_text_contents() == [NASTY] * 12
    assert (page.locator("img").count(), errors, page.outside) == (0, [], [])
