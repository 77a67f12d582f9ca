import openpyxl
import pytest

import mctg
from mctg.filling.review.session import ReviewSession
from tests.filling.review.helpers import FORMULA, WRITTEN, decide, states, statuses, undo
from tests.helpers import read_lines, write_lines

BED, ASLEEP = (row["body"] for row in WRITTEN[2:])


@pytest.fixture
def file(filled):
    return filled()


@pytest.fixture
def session(file):
    return ReviewSession.open(file)


@pytest.fixture
def fill_in(file, tmp_path):
    """Hands out a workbook, and types {text: {column's start: value}} into it."""

    def run(typed):
        path = tmp_path / "sheet.xlsx"
        mctg.review(file, workbook=path, overwrite=True)
        book = openpyxl.load_workbook(path)
        header, *rows = book.active.rows
        for row in rows:
            for start, value in typed.get(row[1].value, {}).items():
                next(c for h, c in zip(header, row) if h.value.startswith(start)).value = value
        book.save(path)
        return path

    return run


def test_verdicts_edits_and_labels_come_back_as_one_step(fill_in, file, session, cli, tmp_path):
    typed = {
        FORMULA: {"verdict": "Keep"},
        BED: {"body": "The bed was too hard.", "topic": "FILMS"},
        ASLEEP: {"verdict": "no"},
    }
    out = tmp_path / "kept.jsonl"
    found = cli("review", file, "--read", fill_in(typed), "--out", out, "--json").json
    assert (found["kept"], found["rejected"], found["undecided"]) == (2, 1, 1)
    assert read_lines(out) == [WRITTEN[0], WRITTEN[3] | {"body": "The bed was too hard."}]
    assert session.read_sheet(tmp_path / "sheet.xlsx") == 0
    assert len(undo(session)) == 3 and set(statuses(session)) == {"undecided"}


def test_a_later_decision_is_kept_unless_the_sheet_is_told_to_win(fill_in, file, session):
    sheet = fill_in({BED: {"verdict": "reject"}})
    decide(session, 3, "edit", "Mended on the page.")
    assert mctg.review(file, read=sheet)["rejected"] == 1
    assert states(session)[3].text == "Mended on the page."
    sheet = fill_in({FORMULA: {"verdict": "reject"}})
    decide(session, 0, "keep")
    with pytest.raises(mctg.MctgError, match=r"1 row\(s\) .* decided otherwise"):
        mctg.review(file, read=sheet)
    assert mctg.review(file, read=sheet, overwrite=True)["rejected"] == 2


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({BED: {"verdict": "perhaps"}}, "Write one of keep, reject"),
        ({BED: {"topic": "trains"}}, "Write one of films, hotels"),
        ({BED: {"review id": "r0.0"}}, "this file's sheet"),
        ({BED: {"body": ASLEEP}, ASLEEP: {"body": BED}}, "sorted on its own"),
    ],
)
def test_a_faulty_sheet_changes_nothing(typed, said, fill_in, file, session):
    with pytest.raises(mctg.MctgError, match=said):
        mctg.review(file, read=fill_in(typed | {FORMULA: {"verdict": "keep"}}))
    assert set(statuses(session)) == {"undecided"}


def test_a_workbook_overwrites_nothing_and_runs_no_formula(fill_in, file, cli):
    path = fill_in({})
    assert "already exists" in cli("review", file, "--workbook", path).err
    assert "read by the review" in cli("review", file, "--workbook", file, "--overwrite").err
    assert {row[1].data_type for row in openpyxl.load_workbook(path).active.rows} == {"s"}


def test_a_label_is_offered_in_its_commonest_spelling(file, real):
    trains = [
        {"body": f"Train {i}.", "stars": stars, "topic": topic}
        for i, (stars, topic) in enumerate([(1, "Trains"), (1, "Trains"), (5, "trains ")])
    ]
    write_lines(real, [*read_lines(real), *trains])
    assert ReviewSession.open(file).attributes()["topic"] == ["films", "hotels", "Trains"]
