import csv
import io
import json
import zipfile

import openpyxl
import pandas
import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mctg
from mctg.data.export import ENDINGS, write_table
from mctg.data.formats.source import FileOptions
from mctg.data.reader import read_table
from tests.data.tables import content
from tests.helpers import REAL_DATA, needs_real_data, write_lines

HEADER = ["comment", "mood", "stars"]
ROWS = [
    ['The café was "fine", really; honest', "NA", "1"],
    ["Two lines of text\nin one cell", "None", "2"],
    ["=SUM(A1) is what they charged", "NA", "2"],
    ["Nothing much to say, sorry", "None", "1"],
    ["A fifth remark for good measure", "NA", "1"],
    ["And one more after that", "None", "2"],
]
RECORDS = [dict(zip(HEADER, row)) for row in ROWS]


def as_csv(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | options).writerows(rows)
    return buffer.getvalue()


CLEAN = as_csv([HEADER, *ROWS])
SAVED_BY_PEOPLE = {
    "semicolons": as_csv([HEADER, *ROWS], delimiter=";").encode(),
    "tabs": as_csv([HEADER, *ROWS], delimiter="\t").encode(),
    "sep line": ("sep=;\n" + as_csv([HEADER, *ROWS], delimiter=";")).encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "exponents": CLEAN.replace(",2\n", ",2.00E+00\n").encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "title rows": ("Survey export,,\nMade on,Monday\n\n" + CLEAN).encode(),
    "blank rows": as_csv([HEADER, [], *ROWS[:2], ["", "", ""], *ROWS[2:]]).encode(),
    "header again": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]).encode(),
    "index": as_csv([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]).encode(),
    "id": as_csv([["row_id", *HEADER], *([i % 3, *row] for i, row in enumerate(ROWS))]).encode(),
    "full stop": CLEAN.replace(",None,", ",None.,", 1).encode(),
    "spaces and case": as_csv(
        [[" comment", "mood ", "stars"], [ROWS[0][0], " na ", "1.0"], *ROWS[1:]]
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED_BY_PEOPLE)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    (tmp_path / "t.csv").write_bytes(SAVED_BY_PEOPLE[form])
    dataset = mctg.load(tmp_path / "t.csv")
    assert content(dataset) == ROWS
    assert dataset.grid.aspects == {"mood": ("NA", "None"), "stars": ("1", "2")}


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_is_written_reads_back_in_any_script(tmp_path, ending):
    extra = [
        "这家酒店的房间很干净",
        "الغرفة كانت نظيفة جدا 🙂",
        "'=already has an apostrophe",
        "@home - not a formula",
    ]
    rows = [*ROWS, *([text, "NA", "1"] for text in extra)]
    write_table(tmp_path / f"t{ending}", HEADER, [dict(zip(HEADER, row)) for row in rows])
    assert content(mctg.load(tmp_path / f"t{ending}")) == rows


def test_a_formula_stays_text_in_spreadsheets(tmp_path):
    for name in ("t.xlsx", "t.csv"):
        write_table(tmp_path / name, HEADER, RECORDS)
    assert openpyxl.load_workbook(tmp_path / "t.xlsx").active["A4"].data_type == "s"
    assert '\n"\t=SUM(A1)' in (tmp_path / "t.csv").read_text()


@given(st.text("'=+-@a1,\" \n", min_size=1).filter(lambda text: text == text.strip()))
def test_the_csv_guard_is_undone_exactly(tmp_path_factory, text):
    file = tmp_path_factory.mktemp("guard") / "t.csv"
    write_table(file, ["x", "y"], [{"x": text, "y": "z"}])
    assert read_table(file, FileOptions()).columns["x"] == [text]


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, list])
def test_frames_are_read(make):
    dataset = mctg.load(make([*RECORDS, {"comment": "No label on this one", "mood": None}]))
    assert (content(dataset), dataset.skipped_rows) == (ROWS, 1)


@pytest.mark.parametrize("orient", ["records", "columns", "table"])
def test_json_layouts_are_read(tmp_path, orient):
    pandas.DataFrame(RECORDS).to_json(tmp_path / "t.json", orient=orient)
    assert content(mctg.load(tmp_path / "t.json")) == ROWS


def test_several_sheets_need_a_choice(tmp_path):
    with pandas.ExcelWriter(tmp_path / "t.xlsx") as book:
        pandas.DataFrame(RECORDS[:2]).to_excel(book, sheet_name="Old")
        pandas.DataFrame(RECORDS[3:]).to_excel(book, sheet_name="New", startrow=2, startcol=1)
    with pytest.raises(mctg.MctgError, match=r"Old, New.*--sheet"):
        mctg.load(tmp_path / "t.xlsx")
    assert content(mctg.load(tmp_path / "t.xlsx", sheet="new")) == ROWS[3:]


def test_the_papers_layout_reads_from_a_folder_or_a_zip(tmp_path):
    write_lines(tmp_path / "Set" / "gen.jsonl", RECORDS[:4])
    write_lines(tmp_path / "Set" / "cls.jsonl", RECORDS[4:])
    with zipfile.ZipFile(tmp_path / "Set.zip", "w") as archive:
        for file in (tmp_path / "Set").iterdir():
            archive.write(file, f"data/Set/{file.name}")
    for dataset in map(mctg.load, (tmp_path / "Set", tmp_path / "Set.zip")):
        assert (dataset.name, content(dataset), len(dataset.judge_text)) == ("Set", ROWS[:4], 2)


def test_two_aspects_may_share_a_long_attribute_name():
    names = ["not at all good", "quite good really"]
    rows = [{"text": f"t{i}", "food": names[i % 2], "view": names[i // 2 % 2]} for i in range(8)]
    grid = mctg.load(rows).grid
    assert grid.attribute_ids((names[0], names[0])) == (0, 2)


@pytest.mark.parametrize(
    ("name", "raw", "options", "message"),
    [
        ("t.csv", "", {}, "no rows"),
        ("t.doc", "x", {}, "Cannot tell the format"),
        ("t.csv", CLEAN + '"never closed,NA,1\nmore text here,NA,1\n', {}, "Row 8 .* quote"),
        ("t.csv", CLEAN + "one, two, three,NA,1\n", {}, "Row 8 .* 5 fields"),
        ("t.csv", CLEAN.replace("stars", "Mood"), {}, "two columns called"),
        ("t.csv", CLEAN, {"aspects": ["mod"]}, "Did you mean 'mood'"),
        ("t.csv", CLEAN, {"describe": {"mood": {"sad": "x"}}}, "Unknown mood attribute"),
        ("t.csv", CLEAN + "x" * 100_001 + ",NA,1\n", {}, "limit is 100,000"),
        ("t.csv", b"text,a\n" + "хороший".encode("cp1251"), {"encoding": "utf-8"}, "--encoding"),
        ("t.csv.gz", CLEAN, {}, "Cannot unpack"),
        ("t.jsonl", json.dumps(RECORDS[0]) + '\n{"comment": "cut', {}, "Line 2 .* truncated"),
        ("t.json", json.dumps([r | {"reply": r["comment"]} for r in RECORDS]), {}, "--text"),
        ("t.json", "[1, 2]", {}, "not an object"),
        ("t.xlsx", "not a workbook", {}, "truncated"),
        ("t.parquet", "PAR1", {}, "truncated"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_input_names_its_cause(tmp_path, name, raw, options, message):
    (tmp_path / name).write_bytes(raw if isinstance(raw, bytes) else raw.encode())
    with pytest.raises(mctg.MctgError, match=message):
        mctg.load(tmp_path / name, **options)


def test_limits_refuse_free_text_and_huge_grids():
    rows = [{"text": f"t{i}", "note": f"n{i}", **dict.fromkeys("abc", i % 50)} for i in range(300)]
    with pytest.raises(mctg.MctgError, match="free text"):
        mctg.load(rows, aspects=["note"])
    with pytest.raises(mctg.MctgError, match="125,000 combinations"):
        mctg.load(rows, aspects=list("abc"))


@needs_real_data
def test_a_real_export_is_understood():
    dataset = mctg.load(REAL_DATA / "cebab.csv", group="source_review")
    assert (dataset.columns.text, dataset.columns.ignored) == ("comment", ["review_id"])
    assert dataset.grid.shape == (2, 3, 3)
    for cell, count in dataset.corpus.counts.items():
        assert dataset.judge_text.counts[cell] / count == pytest.approx(0.4, abs=0.02)
