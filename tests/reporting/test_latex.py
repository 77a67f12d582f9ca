import re
import shutil
import subprocess

import pytest

import mctg
from mctg.reporting import latex
from mctg.reporting.latex import paper_tables
from tests.helpers import ROOT
from tests.reporting.helpers import NASTY

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")


def compiled(path):
    """pdflatex's log."""
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", path.name]
    ran = subprocess.run(command, cwd=path.parent, capture_output=True, check=False)
    assert ran.returncode == 0, ran.stdout
    return ran.stdout.decode(errors="replace")


@needs_latex
def test_the_document_compiles_on_its_own(run, results, tmp_path):
    assert r"\toprule" in mctg.report(run, out=tmp_path / "report.tex").text
    (tmp_path / "full.tex").write_text(latex.document(results))
    for name in ("report.tex", "full.tex"):
        assert "too large" not in compiled(tmp_path / name)


@needs_latex
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_the_tables_go_into_a_paper_as_they_are(run, cli, tmp_path, columns):
    cli("report", run, "--format", "latex-tables", "--out", tmp_path / "tables.tex")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs,graphicx}}"
        r"\begin{document}Text.\input{tables}\end{document}"
    )
    widths = re.findall(r"Overfull \\hbox \(([\d.]+)pt", compiled(tmp_path / "paper.tex"))
    assert [width for width in widths if float(width) > 0.1] == []


def test_the_main_table_has_the_papers_layout_and_the_best_in_bold(results):
    [main] = [t for t in latex.for_a_paper(results).split(r"\begin{table*}") if "Main results" in t]
    assert re.findall(r"multicolumn\{(\d)\}\{c\}\{(.+?)\}", main.replace("{c}{}", "")) == [
        ("2", "Original"),
        ("4", "Hold-Out"),
        ("4", "ACD"),
        ("3", "Average"),
    ]
    assert r"\label{tab:main-results}" in main
    rows = {cells[0]: cells[1:] for line in main.splitlines() if (cells := line.split(" & "))}
    assert (rows["ctrl"][:2], rows["meta-ctrl"][:2]) == (["1", r"\textbf{90.00}"], ["3", "70.00"])
    perplexities = [rows[method][2] for method in ("ctrl", "meta-ctrl")]
    assert "textbf" in min(perplexities, key=lambda cell: float(re.search(r"[\d.]+", cell)[0]))


def test_protocols_that_did_not_run_have_no_columns():
    [table] = paper_tables(mctg.report(ROOT / "tests/formats/v1/run", "csv").results)
    assert [group for group in table.groups if group] == ["ACD"] * 4


def test_a_report_can_show_some_of_the_methods(run, cli):
    rows = cli("report", run, "--format", "csv", "--method", "meta-ctrl", "--json").json["rows"]
    assert {row["method"] for row in rows} == {"meta-ctrl"} and len(rows) == 7
    assert "Did you mean 'ctrl'" in cli("report", run, "--method", "ctlr").err


def test_a_caption_explains_the_gap_only_where_a_table_has_one(run):
    whole, acd = (mctg.report(run, "latex-tables", methods=[m]).text for m in ("ctrl", NASTY))
    assert "G is the relative gap" in whole and "G is" not in acd
    assert mctg.report(run, "latex-tables", methods="ctrl").text == whole
