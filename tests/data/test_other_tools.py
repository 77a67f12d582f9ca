"""Tables as databases, R and spreadsheets export them."""

import bz2
import csv
import gzip
import lzma
import zipfile

import openpyxl
import pyarrow
import pytest

import mctg
from tests.data.tables import HEADER, RECORDS, ROWS, content, csv_file
from tests.helpers import write_lines


@pytest.mark.parametrize(
    "marker", ["#NV", "#N/D", "#WERT!", "#¡VALOR!", "#NOM?", "Err:502", "\\N", "<NA>", "NaN"]
)
def test_a_marker_of_a_missing_value_is_counted(tmp_path, marker):
    dataset = mctg.load(csv_file(tmp_path, [HEADER, *ROWS, ["Who knows.", marker, "bus"]]))
    assert content(dataset) == ROWS and f"{marker} (1)" in dataset.notes[0]


@pytest.mark.parametrize("label", ["#late", "#WOW!", "#1", "#WHY?"])
def test_a_hashtag_is_a_label(tmp_path, label):
    rows = [*ROWS, ["Who knows.", label, "bus"]]
    assert content(mctg.load(csv_file(tmp_path, [HEADER, *rows]))) == rows


@pytest.mark.parametrize("word", ["NA", "NULL", "None"])
def test_a_word_that_may_be_missing_is_named_with_its_flag(tmp_path, cli, word):
    file = csv_file(tmp_path, [HEADER, *ROWS, *[[f"In {n}.", word, n] for n in ("bus", "tram")]])
    ran = cli("inspect", file, "--thin", 1)
    assert f"--missing '{word}'" in ran.err and "no problem" not in ran.out
    found = cli("inspect", file, "--missing", word, "--json").json
    assert (found["rows"], found["skipped_rows"], found["doubts"]) == (12, 2, [])
    assert not mctg.load(file, missing=[""]).notes


@pytest.mark.parametrize("separator", ["\t", " ", ","])
@pytest.mark.parametrize("quote", ['\\"', '""'])
def test_r_writes_row_names_and_a_bare_na(tmp_path, separator, quote):
    rows = [*ROWS, ['A "quiet" ride.', "calm", "bus"]]
    lines = [HEADER, *([f"r{i}", *row] for i, row in enumerate(rows))]
    text = [separator.join('"' + cell.replace('"', quote) + '"' for cell in row) for row in lines]
    text.append(separator.join(['"last"', '"Not labelled."', "NA", '"bus"']))
    (tmp_path / "t.txt").write_text("\n".join(text))
    dataset = mctg.load(tmp_path / "t.txt")
    assert (content(dataset), dataset.skipped_rows) == (rows, 1)


def test_a_comma_in_every_text_is_no_row_name(tmp_path):
    (tmp_path / "t.csv").write_text("text,feeling\nWell,it came,calm\nNo,it did not,cross\n")
    with pytest.raises(mctg.MctgError):
        mctg.load(tmp_path / "t.csv")


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_joined_exports_are_one_table(tmp_path, quoting, order, encoding):
    second = [[row[i] for i in order] for row in [[n.title() for n in HEADER], *ROWS[6:]]]
    parts = [
        csv_file(tmp_path, rows, encoding, quoting=quoting).read_bytes()
        for rows in ([HEADER, *ROWS[:6]], second)
    ]
    (tmp_path / "t.csv").write_bytes(b"".join(parts))
    assert content(mctg.load(tmp_path / "t.csv")) == ROWS


def test_joined_json_lines_are_one_table(tmp_path):
    lines = write_lines(tmp_path / "t.jsonl", RECORDS).read_text().splitlines(keepends=True)
    (tmp_path / "t.jsonl").write_text("".join(f"\ufeff{line}" for line in lines))
    assert content(mctg.load(tmp_path / "t.jsonl")) == ROWS


@pytest.mark.parametrize(
    ("labels", "attributes"),
    [
        (["1.000000", "1", "0", "0.000"], {"0", "1"}),
        (["0.5", "0.50", "0,5", "0.5", "1e0", "+1", "1"], {"0.5", "1"}),
        (["1", "100", "1.000", "1000"], {"1", "100", "1000"}),
        (["3.1", "3.9", "3.10"], {"3.1", "3.9", "3.10"}),
        (["7", "007"], {"7", "007"}),
    ],
)
def test_a_number_spelt_in_two_ways_is_one_label(labels, attributes):
    rows = [{"text": row[0], "n": label} for row, label in zip(ROWS, labels)]
    assert set(mctg.load(rows, aspects=["n"]).grid.aspects["n"]) == attributes


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst", "zip"])
def test_a_compressed_table_is_read(tmp_path, ending):
    raw, file = csv_file(tmp_path, [HEADER, *ROWS]).read_bytes(), tmp_path / f"t.csv.{ending}"
    if ending == "zip":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("export/t.csv", raw)
    elif ending == "zst":
        file.write_bytes(pyarrow.compress(raw, "zstd", asbytes=True))
    else:
        file.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[ending].compress(raw))
    assert content(mctg.load(file)) == ROWS


def test_formulas_with_no_values_are_named(tmp_path, cli):
    book = openpyxl.Workbook()
    for row in [HEADER, *([text, f'=LOWER("{feeling}")', line] for text, feeling, line in ROWS)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    for flags, status in (([], 0), (["--aspect", "feeling"], 2)):
        ran = cli("inspect", tmp_path / "t.xlsx", *flags)
        assert ran.status == status and "'feeling'" in ran.err and "save it" in ran.err
        assert "no problem" not in ran.out


@pytest.mark.parametrize("classes", [30, 150])
@pytest.mark.parametrize(
    ("name", "label"),
    [("need", "ask about the fare {}".format), ("label", int)],
    ids=["words", "ids"],
)
def test_a_column_of_many_classes_is_an_aspect(classes, name, label):
    rows = [
        {"said": f"Where is stop number {i}?", name: label(i % classes), "line": "ab"[i % 7 % 2]}
        for i in range(4 * classes)
    ]
    assert mctg.load(rows).grid.shape == (classes, 2)


def test_a_column_that_may_hold_labels_is_not_passed_over_in_silence(tmp_path, cli):
    rows = [RECORDS[i % 12] | {"text": f"Ride {i}.", "age": 20 + i % 40} for i in range(240)]
    ran = cli("inspect", write_lines(tmp_path / "t.jsonl", rows))
    assert "values of age repeat" in ran.err and "no problem" not in ran.out


def test_labels_that_are_spelt_like_their_columns_are_no_header(tmp_path):
    rows = [[feeling, line, text] for text, feeling, line in ROWS]
    file = csv_file(tmp_path, [["calm", "bus", "text"], *rows[:6], ["calm", "bus", ""], *rows[6:]])
    assert content(mctg.load(file)) == ROWS
