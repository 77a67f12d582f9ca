import csv
import json
import shutil
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from types import SimpleNamespace

import openpyxl
import pytest

import mctg
from mctg.core.grid import Grid
from mctg.data.formats.source import FileOptions
from mctg.data.reader import read_table
from mctg.reporting import plots
from mctg.reporting.rating_sheet import questions, read_sheet, write_sheet
from mctg.reporting.rating_store import Answer, Item, Ratings
from tests.helpers import ROOT
from tests.reporting.helpers import NASTY


@pytest.fixture
def folder(run, tmp_path, monkeypatch):
    """A copy of the run, whose page is written without the plots that take most of the time."""
    monkeypatch.setattr(plots, "plots", lambda _: {"sides": [], "perplexity": [], "divergence": []})
    weights = shutil.ignore_patterns("train-*", "judge-*")
    return shutil.copytree(run, tmp_path / "run", ignore=weights)


def load(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def save(path, rows, encoding="utf-8", **dialect):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.fixture
def filled(folder):
    """A sheet whose rater reads what was asked for, and finds only `ctrl` natural."""
    header, *rows = load(mctg.rate(folder, per_method=8).sheet)
    key = Ratings.read(folder).key
    return [header] + [
        [name, text, "yes" if key[name].method == "ctrl" else "no", *key[name].attributes.values()]
        for name, text, *_ in rows
    ]


def shares(rating, name):
    return {r["method"]: r[name] for r in rating.results.rated["rows"] if r["side"] == "both"}


def stored(folder):
    return (folder / "ratings" / "manifest.json").read_bytes()


def test_a_sheet_is_blind_balanced_and_shuffled(folder):
    path = mctg.rate(folder, per_method=8).sheet
    (header, *rows), key = load(path), Ratings.read(folder).key
    assert header[:4] == [
        "id",
        "text",
        "Could a person have written it? (yes / no)",
        "sentiment (negative / positive / unclear)",
    ]
    assert {cell for row in rows for cell in row[2:]} == {""}
    assert f"\t{NASTY}" in [row[1] for row in rows]
    items = [key[row[0]] for row in rows]
    assert list(Counter((item.method, item.side) for item in items).values()) == [4] * 6
    assert sum(a.method != b.method for a, b in pairwise(items)) > 8


def test_the_seed_decides_the_sheet_and_a_larger_one_holds_a_smaller(folder, tmp_path):
    def ids(**arguments):
        path = mctg.rate(folder, out=tmp_path / "sheet.csv", overwrite=True, **arguments).sheet
        return [row[0] for row in load(path)[1:]]

    assert ids(per_method=5) == ids(per_method=5, seed=0) != ids(per_method=5, seed=1)
    assert set(ids(per_method=5)) < set(ids(per_method=9))
    chosen = ids(methods="CTRL", side="unseen")
    key = Ratings.read(folder).key
    assert {(key[name].method, key[name].side) for name in chosen} == {("ctrl", "unseen")}


def test_ratings_reach_the_report(folder, filled, tmp_path, cli):
    contrary = [filled[0], *([*row[:2], "no", "unclear", *row[4:]] for row in filled[1:])]
    ann, other = save(tmp_path / "ann.csv", filled), save(tmp_path / "sheet.csv", contrary)
    ran = cli("rate", folder, "--read", ann, "--read", f"bo={other}", "--json")
    ratings = ran.json["ratings"]
    [ctrl] = [r for r in ratings["rows"] if (r["method"], r["side"]) == ("ctrl", "both")]
    assert ratings["raters"] == ["ann", "bo"]
    assert (ctrl["texts"], ctrl["natural"], ctrl["joint_accuracy"]) == (8, 0.5, 0.5)
    assert ctrl["accuracy"] == pytest.approx(5 / 6, abs=1e-4)
    natural, sentiment, topic, _ = ratings["agreement"]
    assert [a["between_raters"] for a in (natural, sentiment, topic)] == [0.6667, 0, 1]
    assert sentiment["alpha"] < 0 < topic["alpha"] == 1
    assert cli("report", folder, "--format", "csv", "--json").json["ratings"] == ratings
    assert "Rated blind by ann, bo" in (folder / "report.html").read_text(encoding="utf-8")
    assert "Between raters" in cli("rate", folder, "--read", ann).out


def test_agreement_with_the_judge_and_the_scorer(folder, filled, tmp_path):
    rating = mctg.rate(folder, read=save(tmp_path / "ann.csv", filled))
    results = replace(rating.results)
    for key, [run] in results.runs.items():
        found = {"natural": key[1] != NASTY}
        sides = {
            side: [SimpleNamespace(**vars(t) | found, hits=t.hits) for t in texts]
            for side, texts in run.sides.items()
        }
        results.runs[key] = [replace(run, sides=sides)]
    natural, *aspects = results.rated["agreement"]
    assert (natural["with_judge"], natural["kappa"], natural["alpha"]) == (0.6667, 0.4, None)
    # This rater read what was asked for, so the judge agrees as often as it finds a text right.
    assert fmean(a["with_judge"] for a in aspects) == pytest.approx(
        fmean(shares(rating, "accuracy_by_judge").values()), abs=1e-3
    )


def test_a_sheet_comes_back_as_people_save_it(folder, filled, tmp_path):
    expected = mctg.rate(folder, read=save(tmp_path / "ann.csv", filled)).results.rated["rows"]
    spelt = {"yes": ["Y", " Yes.", "1", "TRUE"], "no": ["n", "NO ", "0", "false"]}
    rows = [
        [sentiment[:3].upper(), name.upper(), spelt[natural][i % 4], text, "a remark", *rest]
        for i, (name, text, natural, sentiment, *rest) in enumerate(reversed(filled[1:]))
    ]
    header = ["Sentiment", "ID", filled[0][2], "text", "notes", *filled[0][4:]]
    path = save(tmp_path / "bo.csv", [["My ratings"], [], header, *rows], "utf-16", delimiter=";")
    rated = mctg.rate(folder, read=path, drop="ann").results.rated
    assert (rated["raters"], rated["rows"]) == (["bo"], expected)


def test_a_workbook_goes_out_and_comes_back(folder, tmp_path):
    path = mctg.rate(folder, out=tmp_path / "ann.xlsx", per_method=4).sheet
    book = openpyxl.load_workbook(path)
    for row in book.active.iter_rows(min_row=2):
        assert row[1].data_type == "s"
        row[2].value = True
    book.save(path)
    rating = mctg.rate(folder, read=path)
    assert set(shares(rating, "natural").values()) == {1}
    assert set(shares(rating, "accuracy").values()) == {None}


@pytest.mark.parametrize("text", ["", "a\x00b\uffff", '=1+1,\r\n"'])
def test_any_text_survives_the_round_trip(text, tmp_path):
    grid, path = Grid({"tense": ("past", "present")}), tmp_path / "sheet.csv"
    key = {"t1": Item("table", "ctrl", "acd", 0, 0, "seen", {"tense": "past"}, text)}
    write_sheet(path, key, grid)
    path.write_bytes(path.read_bytes().replace(b",,\r", b",y,\r"))
    table = read_table(path, FileOptions())
    assert read_sheet(table, "ann", key, {"table": grid}) == [Answer("ann", "t1", None, "yes")]


def test_a_rater_can_finish_later_and_never_counts_twice(folder, filled, tmp_path):
    start = [filled[0], *([*row[:3], "", "", ""] for row in filled[1:6])]
    assert mctg.rate(folder, read=save(tmp_path / "ann.csv", start)).texts == 5
    rest = save(tmp_path / "later" / "Ann.csv", [filled[0], *filled[3:]])
    rated, before = mctg.rate(folder, read=rest).results.rated, stored(folder)
    assert (rated["raters"], rated["agreement"][0]["texts"]) == (["ann"], 24)
    assert mctg.rate(folder, read=[rest, rest]).results.rated == rated
    assert stored(folder) == before


def test_a_changed_answer_needs_overwrite_and_the_old_one_is_kept(folder, filled, tmp_path):
    mctg.rate(folder, read=save(tmp_path / "ann.csv", filled))
    changed = save(tmp_path / "ann.csv", [filled[0], *([*r[:2], "y", *r[3:]] for r in filled[1:])])
    with pytest.raises(mctg.MctgError, match=r"changes 16 answer.*NAME=FILE.*--overwrite"):
        mctg.rate(folder, read=changed)
    assert set(shares(mctg.rate(folder, read=changed, overwrite=True), "natural").values()) == {1}
    assert len(json.loads(stored(folder))["answers"]) == 24 * 4 + 16


def test_a_copy_under_another_name_is_pointed_out(folder, filled, tmp_path, cli):
    first, copy = (save(tmp_path / name, filled) for name in ("ann.csv", "ann (1).csv"))
    assert "--drop 'ann (1)'" in cli("rate", folder, "--read", first, "--read", copy).err
    assert cli("rate", folder, "--drop", "ann (1)", "--json").json["ratings"]["raters"] == ["ann"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: [*rows, [*rows[1][:2], "maybe", *rows[1][3:]]], "'maybe'.*yes, no"),
        (lambda rows: [*rows, [*rows[1][:3], "unclear", *rows[1][4:]]], "two different answers"),
        (lambda rows: [*rows, ["t123", *rows[1][1:]]], "never exported, such as 't123'"),
        (lambda rows: [*rows, ["", *rows[1][1:]]], "answers but no id"),
        (lambda rows: [row[1:] for row in rows], "no id column"),
        (lambda rows: [rows[0], *([*row[:2], "", "", "", ""] for row in rows[1:])], "no answers"),
        (lambda rows: rows[:1], "no rows"),
        (
            lambda rows: [rows[0], *([a[0], *b[1:]] for a, b in zip(rows[1:], sorted(rows[1:])))],
            "sorted on its own",
        ),
    ],
)
def test_a_bad_sheet_is_refused_and_no_sheet_is_stored(folder, filled, tmp_path, spoil, message):
    before = stored(folder)
    sheets = [save(tmp_path / "ann.csv", filled), save(tmp_path / "bo.csv", spoil(filled))]
    with pytest.raises(mctg.MctgError, match=message):
        mctg.rate(folder, read=sheets)
    assert stored(folder) == before


def test_another_runs_sheet_is_refused(filled, tmp_path):
    old = shutil.copytree(ROOT / "tests" / "formats" / "v1" / "run", tmp_path / "old")
    assert mctg.rate(old).texts == 16
    with pytest.raises(mctg.MctgError, match="another run's sheet"):
        mctg.rate(old, read=save(tmp_path / "ann.csv", filled))


def test_each_data_set_has_a_sheet_of_its_own(table, tiny, tmp_path):
    other = mctg.load(shutil.copy(table, tmp_path / "other.jsonl"), aspects=["sentiment", "tense"])
    run = tmp_path / "run"
    mctg.bench([table, other], "ctrl", out=run, options=tiny, max_splits=1)
    with pytest.raises(mctg.MctgError, match=r"reviews, other\. Choose one with --dataset"):
        mctg.rate(run)
    header, *rows = load(mctg.rate(run, dataset="other").sheet)
    sheet = save(tmp_path / "ann.csv", [header, *([*row[:2], "y", "pos", "past"] for row in rows)])
    agreement = mctg.rate(run, read=sheet).results.rated["agreement"]
    assert [(a["dataset"], a["aspect"]) for a in agreement] == [
        ("other", aspect) for aspect in (None, "sentiment", "tense")
    ]


def test_ratings_of_texts_that_left_the_run_are_kept_out(folder, filled, tmp_path):
    results = mctg.rate(folder, read=save(tmp_path / "ann.csv", filled)).results
    for cell in results.manifest["cells"]:
        if cell["method"] == NASTY:
            shutil.rmtree(folder / "jobs" / cell["job"])
    results = mctg.report(folder).results
    assert {row["method"] for row in results.rated["rows"]} == {"ctrl", "meta-ctrl"}
    assert "8 rated text(s) are no longer in the run, and are left out." in results.notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "already exists"),
        (["--out", "sheet.doc"], "Cannot tell a format"),
        (["--overwrite", "-n", "0"], "at least 1"),
        (["--overwrite", "--method", "ctlr"], "Did you mean 'ctrl'"),
        (["--read", "ann.csv", "--seed", "1"], "leave out the flags"),
        (["--read", "absent.csv"], "no file absent.csv"),
        (["--read", "=ann.csv"], "NAME=FILE"),
        (["--drop", "ann"], "no ratings"),
    ],
)
def test_a_mistake_gives_one_message(folder, filled, cli, arguments, message):
    ran = cli("rate", folder, *arguments)
    assert (ran.status, ran.out) == (2, "") and message in ran.err


def test_raters_see_plain_words_and_may_answer_in_several_ways():
    aspects = {"topic": ("opener", "auto"), "stars": ("1", "2"), "spam": ("False", "True")}
    _, topic, stars, spam = questions(Grid(aspects, {"topic": {"opener": "hotels"}}))
    assert topic.header == "topic (hotels / auto / unclear)"
    assert list(map(topic.understand, ["Hotel", "opener", "?", "h"])) == [
        "opener",
        "opener",
        "unclear",
        None,
    ]
    assert list(map(stars.understand, ["2.0", "yes", "3"])) == ["2", None, None]
    assert list(map(spam.understand, ["y", "0"])) == ["True", "False"]
