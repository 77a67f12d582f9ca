"""Where a sheet's header is, and which of its rows and columns are data."""

import pandas
import pytest
from openpyxl import Workbook

import mctg
from tests.data.tables import HEADER, ROWS, content, csv_file

QUESTIONS = ["Please describe your trip", "How did it feel?", "Which line did you take?"]
IMPORT_IDS = [f'{{"ImportId":"QID{i}"}}' for i in range(3)]
UNUSUAL = ["Antwort", "Gefühl", "Linie"]


@pytest.mark.parametrize("header", [HEADER, ["Comment", "Feeling", "Line"], UNUSUAL], ids=str)
@pytest.mark.parametrize(
    ("above", "below", "last", "note"),
    [
        ([["Printed on", "Friday", "page 1"]], [], [], "1 title row"),
        ([["Rider poll."], [], ["Owner", "Kim"]], [], [], "2 title row"),
        ([["", "Labels", ""]], [], [], "1 title row"),
        ([], [QUESTIONS], [], "1 further header row"),
        ([], [QUESTIONS, IMPORT_IDS], [], "2 further header row"),
        ([], [["Open-Ended Response", "Response", "Response"]], [], "1 further header row"),
        ([], [], [["Grand total", "12", ""]], "row 14 (Grand total 12)"),
        ([], [], [["Sum", "30", "7"], ["Average", "2.5", "0.6"]], "2 row(s) of totals"),
        ([], [], [[], ROWS[0][:1]], "1 blank row"),
        ([], [], [["Lost.", "#N/A", "tram"], ["#REF!", "calm", "bus"]], "2 row(s) that lack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rows_that_are_not_data_are_left_out_and_counted(
    tmp_path, header, above, below, last, note
):
    dataset = mctg.load(csv_file(tmp_path, [*above, header, *below, *ROWS, *last]))
    assert (content(dataset), list(dataset.columns.header)) == (ROWS, header)
    assert note in " ".join(dataset.notes)


def test_a_clean_file_has_no_notes(tmp_path):
    assert not mctg.load(csv_file(tmp_path, [HEADER, *ROWS])).notes


@pytest.mark.parametrize("title", [[], [["Poll"]], [["Printed on", "Friday", "page 1"]]], ids=len)
def test_a_header_may_have_the_names_of_labels(tmp_path, title):
    dataset = mctg.load(csv_file(tmp_path, [*title, ["message", "calm", "tram"], *ROWS]))
    assert (content(dataset), dataset.columns.aspects) == (ROWS, ("calm", "tram"))


@pytest.mark.parametrize(
    "first",
    [
        ["I slept the whole way.", "neither calm nor cross", "night ferry"],
        ["Nice ride", "bored", "ferry"],
        ["Is it always so late?", "bored", "ferry"],
    ],
)
def test_a_first_row_with_rare_labels_is_data(tmp_path, first):
    assert content(mctg.load(csv_file(tmp_path, [HEADER, first, *ROWS]))) == [first, *ROWS]


def test_a_doubt_about_the_header_names_the_flag_that_settles_it(tmp_path):
    file = csv_file(tmp_path, [["Printed on", "Friday", "Kim"], ["Said", "calm", "tram"], *ROWS])
    assert "--header 2" in mctg.load(file).notes[0]
    assert content(mctg.load(file, header=2)) == ROWS
    file = csv_file(tmp_path, [HEADER, QUESTIONS, *ROWS])
    assert content(mctg.load(file, header=1)) == [QUESTIONS, *ROWS]


@pytest.mark.parametrize("stop", [".", ""])
def test_a_file_without_a_header_is_refused_until_the_user_says_so(tmp_path, stop):
    rows = [[text.removesuffix(".") + stop, *labels] for text, *labels in ROWS]
    with pytest.raises(mctg.MctgError, match=r"no header.*--header 0"):
        mctg.load(csv_file(tmp_path, rows))
    assert content(mctg.load(csv_file(tmp_path, rows), header=0)) == rows


def test_a_text_that_resembles_a_total_is_data(tmp_path):
    rows = [[text, str(i % 3), str(100 + i)] for i, (text, *_) in enumerate(ROWS)]
    rows += [["Total chaos", "0", "977"], ["Average", "1", "978"]]
    assert len(mctg.load(csv_file(tmp_path, [["text", "stars", "votes"], *rows])).corpus) == 14


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("", ["0", "1", "2"]),
        ("split", ["a", "b", "b"]),
        ("part", ["train", "dev", "test"]),
        ("updated_at", ["1700000000", "1700000060", "1700000060"]),
        ("Seen", ["2023-05-01T09:00", "2023-05-02T09:00", "2023-05-02T10:00"]),
    ],
)
def test_bookkeeping_is_an_aspect_only_on_request(tmp_path, name, values):
    file = csv_file(tmp_path, [[name, *HEADER], *([values[i % 3], *r] for i, r in enumerate(ROWS))])
    dataset, name = mctg.load(file), name or "(column 1)"
    assert content(dataset) == ROWS
    assert f"ignored {name}" in dataset.notes[0]
    assert mctg.load(file, aspects=[name]).columns.aspects == (name,)


def test_labels_under_a_name_like_bookkeeping_stay_aspects(tmp_path):
    assert (
        content(mctg.load(csv_file(tmp_path, [["text", "level_1", "first date"], *ROWS]))) == ROWS
    )


def test_a_column_called_text_is_the_text_however_short():
    rows = [{"text": f"ok {i}", "mood": row[1], "remark": row[0]} for i, row in enumerate(ROWS)]
    assert mctg.load(rows).columns.text == "text"


def workbook(tmp_path, rows, merged=()):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    return tmp_path / "t.xlsx"


@pytest.mark.parametrize("merged", [["B1:C1"], ["B1:C1", "A1:A2"]], ids=len)
@pytest.mark.parametrize("header", [HEADER, UNUSUAL], ids=str)
def test_a_header_under_merged_cells_names_the_columns(tmp_path, header, merged):
    top = [[header[0], "Labels"], [None, *header[1:]]]
    dataset = mctg.load(workbook(tmp_path, [*top, *ROWS], merged))
    assert (content(dataset), list(dataset.columns.header)) == (ROWS, header)


def test_a_merged_label_counts_in_each_of_its_rows(tmp_path):
    rows = sorted(ROWS, key=lambda row: row[1:])
    frame = pandas.DataFrame(rows, columns=HEADER).set_index(HEADER[1:])
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1)
    assert content(mctg.load(tmp_path / "t.xlsx")) == rows


def test_a_workbooks_escapes_and_errors_are_undone(tmp_path):
    extra = [["Two_x000D_\nlines here.", "calm", "bus"], ["No label here.", "#DIV/0!", "bus"]]
    dataset = mctg.load(workbook(tmp_path, [HEADER, *ROWS, *extra]))
    assert content(dataset) == [*ROWS, ["Two\nlines here.", "calm", "bus"]]
    assert dataset.skipped_rows == 1
