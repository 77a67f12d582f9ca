"""Comparisons with a baseline, sweeps, and plots as files."""

import csv
import io
import re
from dataclasses import replace

import pytest

import mctg
from mctg.reporting import latex, page, plots
from mctg.reporting.comparison_tables import comparison_tables, verdicts
from mctg.reporting.comparisons import BETTER, WORSE
from mctg.reporting.headline_tables import headline_tables
from mctg.reporting.results import Results
from tests.helpers import flags
from tests.reporting.helpers import with_figures


@pytest.fixture(scope="module")
def swept(table, untrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    sweep = {"strength": ["4", 0.5, 2]}
    methods = ["mean-difference", "real-text"]
    return folder, mctg.bench(
        table, methods, out=folder, options=untrained, max_splits=1, sweep=sweep
    )


@pytest.fixture
def known(swept):
    """The run, with these shares of its rows' texts right, and these natural."""
    shares = {"real-text": (1, 1), "strength=4.0": (1, 0), "strength=0.5": (0, 1)}
    runs = {}
    for key, [run] in swept[1].runs.items():
        right, natural = shares.get(key[1].split()[-1], (0.5, 1))

        def scored(texts, right=right, natural=natural):
            return [
                replace(
                    text,
                    text="words",
                    verdict=text.attributes if i < right * 120 else dict.fromkeys(text.attributes),
                    **{"natural": bool(natural), "duplicate": False, "copy": False},
                )
                for i, text in enumerate(texts * 10)
            ]

        sides = {side: scored(texts) for side, texts in run.sides.items()}
        seeing = {side: {"natural": {"sees_sense": True}} for side in sides}
        runs[key] = [replace(run, sides=sides, scores=seeing)]
    return Results(swept[1].manifest, runs, {})


def test_a_sweep_trains_once_and_has_its_values_in_the_csv(swept):
    folder, results = swept
    assert len(list(folder.glob("jobs/train-*"))) == 1 and not results.jobs["failed"]
    rows = csv.DictReader(io.StringIO(mctg.report(folder, "csv").text))
    assert [(r["method"], r["strength"]) for r in rows if r["side"] == "unseen"] == [
        *((f"mean-difference, strength={value}", value) for value in ("4.0", "0.5", "2.0")),
        ("real-text", ""),
    ]
    assert len(mctg.report(folder, "csv", methods="mean-difference").results.runs) == 3


def test_a_sweep_is_drawn_in_the_order_of_its_values(known):
    with plots.styled():
        [axes] = [plot.axes for plot in plots.plots(known) if plot.kind == "sweep"]
    assert axes.lines[0].get_xydata().tolist() == [[100, 0], [100, 50], [0, 100]]
    assert (axes.lines[0].get_linestyle(), len(axes.lines)) == ("-", 2 + 2 * 4)


@pytest.mark.parametrize(
    ("sweep", "message"), [("strenght=1,2", "No method of this run"), ("strength=1,x", "Bad set")]
)
def test_a_bad_sweep_is_refused(table, tiny, cli, tmp_path, sweep, message):
    given = ["--method", "compose", "--sweep", sweep, "--out", tmp_path / "run", *flags(tiny)]
    ran = cli("bench", table, *given)
    assert ran.status == 2 and message in ran.err and not (tmp_path / "run").exists()


def test_accurate_junk_is_told_from_real_text(known, with_plots):
    found = {
        one["measure"]: one["better"]
        for one in known.to_json()["comparisons"]
        if (one["method"], one["versus"][-3:], one["side"]) == ("real-text", "4.0", "unseen")
    }
    assert found == {"accuracy": None, "joint_accuracy": None, "usable": "real-text"}
    assert "real-text writes more usable texts" in comparison_tables(known)[0].rows[2]
    assert verdicts(known)[0].endswith("That is no noise, but only --reader ranks them.")
    suite = replace(known, manifest={**known.manifest, "suite": {"name": "s", "version": 1}})
    assert verdicts(suite)[0].endswith("So mean-difference, strength=2.0 is better.")
    assert "real-text has real texts of the asked combinations" in page.html(known)


def test_a_tie_is_not_called_a_lead(known):
    tied = with_figures(known, lambda _: {"accuracy": 0.5, "usable": 0.5})
    assert " tie for the lead in " in verdicts(tied)[0]


def test_a_baseline_widens_the_intervals_and_marks_the_tables(known):
    results = replace(known, baseline="mean-difference, strength=2.0")
    assert {(c.second[1], c.corrected_for) for c in results.comparisons} == {(results.baseline, 3)}
    plain, corrected = (
        next(
            c.difference
            for c in r.comparisons
            if c.first[1] == "real-text" and "2.0" in c.second[1]
        )
        for r in (known, results)
    )
    assert corrected.margin / plain.margin == pytest.approx(2.394 / 1.96, abs=1e-3)
    [table] = headline_tables(results)
    usable = [row[table.header.index("Usable")][-1] for row in table.rows]
    assert usable == [BETTER, "]", WORSE, WORSE]
    bare, whole = (
        latex.for_a_paper(results, shown).split("\\begin{table*}")[2] for shown in (0, 1)
    )
    assert "bigtriangleup" in bare.partition("caption")[0]
    assert "scriptsize" in whole and "scriptsize" not in bare


def test_every_plot_is_a_file_as_wide_as_a_column(swept, tmp_path):
    written = mctg.report(swept[0], "csv", plots=tmp_path).plots
    subjects = ["acd-sweep", "acd-accuracy", "acd-perplexity", "divergence", "acd-combinations-0"]
    names = [f"reviews-{subject}.{ending}" for subject in subjects for ending in ("pdf", "svg")]
    assert [path.name for path in written] == names
    for pdf in map(type(tmp_path).read_bytes, written[::2]):
        assert re.search(rb"MediaBox \[ 0 0 237\.6 ", pdf) and b"Type3" not in pdf
    assert "real-text" in written[5].read_text()
    with pytest.raises(mctg.MctgError, match="--overwrite"):
        mctg.report(swept[0], "csv", plots=tmp_path)
