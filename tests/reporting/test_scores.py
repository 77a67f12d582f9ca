"""The headline, the detail tables, and the range of every interval that a report writes."""

import csv
import io
import re

import pytest

import mctg
from mctg.cli.benchmark import show
from mctg.cli.output import print_table
from mctg.reporting import api, headline_tables, plots
from mctg.reporting.table import INTERVAL, ReportColumn, ReportTable, percent, tabulate
from mctg.scoring.intervals import Estimate, paired_difference
from tests.helpers import ROOT
from tests.reporting.helpers import NASTY, with_figures


def by_title(tables):
    return {table.title: table for table in tables}


def records(table):
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def test_the_headline_ranks_by_usable_with_the_papers_measures_beside_it(results):
    tables = by_title(headline_tables.headline_tables(results))
    rows = records(tables["table, ACD: unseen combinations, not ranked"])
    assert [(r["Method"], r["Best of"], r["Usable"], r["Accuracy"]) for r in rows] == [
        ("meta-ctrl", "3", "60.0 [50.0, 70.0]", "70.0 [50.0, 100.0]"),
        ("ctrl", "1", "30.0 [20.0, 40.0]", "90.0 [70.0, 100.0]"),
        (NASTY, "1", "0.0 [0.0, 10.0]", "100.0 [80.0, 100.0]"),
    ]
    assert {"Joint", "Gap", "PPL", "Dist-3"} < rows[0].keys()
    assert "Gap" not in tables["table, Original: seen combinations, not ranked"].header


def test_the_unseen_side_decides_the_rank(results):
    changed = with_figures(
        results, lambda r: {"usable": 1 - r["usable"]} if r["side"] == "seen" else {}
    )
    firsts = [table.rows[0][0] for table in headline_tables.headline_tables(changed)]
    assert firsts == ["ctrl", "meta-ctrl", "meta-ctrl", "meta-ctrl"]


def test_the_terminal_and_markdown_open_with_the_headline(results, capsys):
    show(results, as_json=False)
    for text in (capsys.readouterr().out, api.markdown(results)):
        assert "not ranked" in text.strip().splitlines()[0]
        assert re.search(r"meta-ctrl\W+3\W+60\.0 \[50\.0, 70\.0\]", text)


def test_a_narrow_terminal_gets_every_column_and_no_wrapped_line(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "50")
    figures = [f"{k}.0 [0.0, 100.0]" for k in range(5)]
    print_table(ReportTable("Title", ["Method", *"ABCDE"], [["ctrl", *figures]]))
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("ctrl")]
    assert re.findall(rf"\S+ {INTERVAL}", "".join(f"{line} " for line in lines)) == figures
    assert len(lines) == 3 and max(map(len, lines)) <= 50


@pytest.mark.parametrize("format", ["markdown", "latex", "csv"])
def test_a_run_without_the_new_measures_has_no_columns_for_them(format):
    report = mctg.report(ROOT / "tests" / "formats" / "v1" / "run", format)
    assert not re.search("usable|natural|judge_agreement|Worth", report.text)
    [table] = headline_tables.headline_tables(report.results)
    accuracies = [float(row["Accuracy"].split()[0]) for row in records(table)]
    assert table.title.endswith("ranked by accuracy")
    assert accuracies == sorted(accuracies, reverse=True)


def test_every_measure_is_in_the_detail_tables(results):
    tables = by_title(headline_tables.detail_tables(results))
    quality = tables["table, ACD, quality of the texts"]
    assert records(quality)[3] == {
        "Method": "meta-ctrl",
        "Side": "unseen",
        "Usable": "60.0 [50.0, 70.0]",
        "Natural": "80.0 [70.0, 90.0]",
        "Variety": "55.0",
        "Worth": "-0.25 [-0.75, 0.25]",
        "Judges agree": "85.0",
        "politeness": "1.500",
    }
    assert f"No worth for {NASTY}: too few texts." in quality.caption
    assert tables["table, ACD, other judges"].rows[0][2:] == [NASTY, "50.0", "25.0", "85.0"]


def test_every_measure_is_in_the_csv(results):
    rows = csv.DictReader(io.StringIO(api.csv(results)))
    row = next(row for row in rows if row["method"] == "meta-ctrl")
    expected = {
        "best_of": "3",
        "usable": "0.6",
        "usable_low": "0.5",
        "worth_high": "0.25",
        "politeness": "1.5",
        f"judge:{NASTY}:agreement": "0.85",
    }
    assert expected.items() <= row.items()
    assert not [name for name in row if name.endswith(("_interval", "other_judges"))]


def test_the_best_are_the_methods_that_read_alike_and_not_the_references():
    columns = [
        ReportColumn("High", "x", best=max),
        ReportColumn("Low", "x", best=min),
        ReportColumn("None", "y"),
    ]
    rows = [([name], {"x": x}) for name, x in zip("abcd", (0.99, 0.5001, 0.5, 0.2))]
    table = tabulate("", ["Method"], columns, rows, references=[0])
    assert (table.header, table.best) == (["Method", "High", "Low"], {(1, 1), (2, 1), (3, 2)})


def test_an_interval_is_written_by_its_ends():
    assert percent(0.993, [0.94, 1]) == "99.3 [94.0, 100.0]"
    assert percent(0, [-0.00001, 0.1]) == "0.0 [0.0, 10.0]"


@pytest.fixture(scope="module")
def noisy(table, tiny, tmp_path_factory):
    """Two splits of a few texts, whose intervals would overshoot every range."""
    return mctg.bench(
        table,
        ["ctrl", "real-text"],
        ["original", "hold-out", "acd"],
        max_splits=2,
        out=tmp_path_factory.mktemp("noisy"),
        options=tiny | {"generation.texts_per_side": 2},
    )


def test_no_interval_leaves_its_range(noisy):
    found = noisy.to_json()
    shares = [row["accuracy_interval"] for row in found["rows"]]
    shares += [summary["A_avg_interval"] for summary in found["summary"].values()]
    gaps = [gap["interval"] for gap in found["gaps"]]
    gaps += [summary["G_avg_interval"] for summary in found["summary"].values() if summary["G_avg"]]
    assert all(0 <= low <= high <= 1 for low, high in shares)
    assert max(high for _, high in gaps) == 1
    written = re.findall(INTERVAL, api.markdown(noisy))
    assert max(float(ends[:-1].split()[1]) for ends in written) == 100
    assert noisy.averages("ctrl").accuracy("hold-out", "unseen").low >= 0

    first = {(split, 0): Estimate(value, 0) for split, value in zip("ab", (0.9, 0.1))}
    difference = paired_difference(first, dict.fromkeys(first, Estimate(0.5, 0)))
    assert difference.ends() == [-1, 1]


def test_a_plots_axis_ends_at_0_and_100():
    row = {"method": "ctrl", "accuracy": 0.59, "accuracy_interval": [0, 1]}
    assert plots.seen_and_unseen([(row, row)]).get_xlim() == (0, 100)
