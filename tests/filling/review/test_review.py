"""Decisions and exports, without a browser."""

import csv
import errno
import zipfile

import openpyxl
import pyarrow.parquet
import pytest

import mctg
from mctg.data.export import ENDINGS, write_table
from mctg.filling.filled_file import Candidate
from mctg.filling.review.session import ReviewSession
from tests.filling.review.helpers import (
    FORMULA,
    REAL,
    SPARE,
    WRITTEN,
    decide,
    states,
    statuses,
    undo,
    view,
)
from tests.helpers import read_lines, read_with_others, write_lines

MERGED = [*(row | {"generated": False} for row in REAL), WRITTEN[0]]


@pytest.fixture
def reviewed(filled):
    """A file whose first row is kept."""

    def make(*arguments, **options):
        file = filled(*arguments, **options)
        decide(ReviewSession.open(file), 0, "keep")
        return file

    return make


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("note", [True, False])
def test_a_single_row_of_any_format_merges_with_the_whole_table(reviewed, real, ending, note):
    file, out = reviewed(f"new{ending}", WRITTEN[:1], note), real.with_name("all.parquet")
    counts = mctg.review(file, None if note else real, out=out, merged=True)
    assert counts == {"kept": 1, "rejected": 0, "undecided": 0, "exported": 6}
    assert pyarrow.parquet.read_table(out).to_pylist() == MERGED


def test_only_kept_rows_are_exported_and_no_input_changes(filled, real, cli):
    file, out = filled("new.jsonl"), real.with_name("kept.jsonl")
    before = file.read_bytes(), real.read_bytes()
    session = ReviewSession.open(file)
    decide(session, 0, "reject")
    decide(session, 1, "edit", "Mended.")
    assert decide(session, 2, "replace").status == "undecided"
    assert decide(session, 2, "keep").marks == ["replaced"]
    found = cli("review", file, "--out", out, "--json").json
    assert found == {"out": str(out), "kept": 2, "rejected": 1, "undecided": 1, "exported": 2}
    assert read_lines(out) == [WRITTEN[1] | {"body": "Mended."}, WRITTEN[2] | {"body": SPARE}]
    assert (file.read_bytes(), real.read_bytes()) == before


def test_a_formula_stays_text_in_a_spreadsheet(reviewed, tmp_path):
    file = reviewed()
    mctg.review(file, out=tmp_path / "kept.xlsx")
    cell = openpyxl.load_workbook(tmp_path / "kept.xlsx").active["B2"]
    assert (cell.value, cell.data_type) == (FORMULA, "s")
    mctg.review(file, out=tmp_path / "kept.csv")
    with (tmp_path / "kept.csv").open(encoding="utf-8-sig", newline="") as kept:
        assert next(csv.DictReader(kept))["body"] == f"\t{FORMULA}"


def test_a_spare_serves_one_row_of_its_own_cell_until_that_is_undone(filled):
    session = ReviewSession.open(filled())
    with pytest.raises(mctg.MctgError, match="No spare text is left"):
        decide(session, 3, "replace")
    assert decide(session, 0, "replace").text == SPARE
    with pytest.raises(mctg.MctgError, match="No spare text is left"):
        decide(session, 1, "replace")
    undo(session)
    assert states(session)[0].text == FORMULA
    with pytest.raises(mctg.MctgError, match="nothing to undo"):
        undo(session)
    assert decide(session, 1, "replace").text == SPARE


def test_decisions_follow_their_rows_when_the_file_changes(filled):
    session = ReviewSession.open(filled())
    for number, action in enumerate(["keep", "reject", "keep"]):
        decide(session, number, action)
    relabelled = WRITTEN[0] | {"topic": "films"}
    changed = ReviewSession.open(filled(rows=[relabelled, WRITTEN[2], WRITTEN[2], WRITTEN[1]]))
    assert statuses(changed) == ["undecided", "kept", "undecided", "rejected"]
    assert "about 1 row(s)" in view(changed)["notices"][0]
    with pytest.raises(mctg.MctgError, match="no longer in"):
        decide(changed, 0, "keep", seen=states(session)[0])
    decide(changed, 0, "reject")
    assert statuses(ReviewSession.open(filled())) == ["kept", "rejected", "kept", "undecided"]


def test_two_windows_lose_no_decision_and_keep_no_unseen_text(filled):
    one, other = ReviewSession.open(filled()), ReviewSession.open(filled())
    stale = states(other)[0]
    decide(one, 0, "replace")
    decide(other, 1, "reject")
    with pytest.raises(mctg.MctgError, match="another window"):
        decide(other, 0, "keep", seen=stale)
    assert (states(other)[0].text, states(one)[1].status) == (SPARE, "rejected")


@pytest.mark.parametrize(
    ("text", "message"), [(" ", "empty"), ("a\0", "control"), ("a" * 100_001, "at most")], ids=len
)
def test_a_bad_edit_is_refused(filled, text, message):
    with pytest.raises(mctg.MctgError, match=message):
        decide(ReviewSession.open(filled()), 0, "edit", text)


def test_a_full_disk_is_reported(reviewed, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    session = ReviewSession.open(reviewed())
    monkeypatch.setattr("mctg.core.manifests.write_text", fail)
    with pytest.raises(mctg.MctgError, match=r"not saved.*No space"):
        decide(session, 0, "reject")
    assert statuses(session)[0] == "kept"


def test_damaged_decisions_are_not_overwritten(filled, cli):
    file = filled()
    file.with_name("new.csv.review.json").write_text("{")
    ran = cli("review", file, "--port", 0)
    assert ran.status == 2 and "damaged" in ran.err
    assert file.with_name("new.csv.review.json").read_text() == "{"


def test_an_export_overwrites_only_when_told_and_never_an_input(reviewed, real, cli):
    file, out = reviewed(), write_lines(real.with_name("kept.jsonl"), REAL)
    assert "--overwrite" in cli("review", file, "--out", out).err
    assert read_lines(out) == REAL
    assert cli("review", file, "--out", out, "--overwrite").status == 0
    assert len(read_lines(out)) == 1
    for path in [real, *file.parent.iterdir()]:
        before, ran = path.read_bytes(), cli("review", file, "--out", path, "--overwrite")
        assert (ran.status, path.read_bytes()) == (2, before) and "read by the review" in ran.err


def test_mistakes_are_explained(filled, real, cli):
    file, out = filled(), real.with_name("out.csv")
    renamed = filled("renamed.csv", [{"words": "Some text.", "stars": 1, "topic": "films"}])
    for arguments, message in [
        ([file, "--out", out], "nothing to export"),
        ([file, "--merged"], "Add --out"),
        ([file, "--sheet", "A"], "Add --data"),
        ([file, "--out", real.with_name("out.pdf")], "Cannot tell a format"),
        ([file, "--data", real.with_name("absent.csv")], "no file"),
        ([file, "--port", 70_000], "Cannot listen"),
        ([real], "not a file that `mctg fill` wrote"),
        ([renamed], "no column 'body'"),
    ]:
        ran = cli("review", *arguments)
        assert ran.status == 2 and message in ran.err
    assert not out.exists()


@pytest.mark.parametrize(("note", "cause"), [(True, "cannot be read"), (False, "No table")])
def test_without_a_table_the_kept_rows_are_still_exported(reviewed, real, note, cause):
    file, out = reviewed("new.json", note=note), real.with_name("out.jsonl")
    real.unlink()
    shown = view(ReviewSession.open(file), "all")
    assert (shown["nearby"], shown["can_merge"]) == ([], False) and cause in shown["notices"][0]
    with pytest.raises(mctg.MctgError, match=r"no merged export.*data="):
        mctg.review(file, out=out, merged=True)
    mctg.review(file, out=out)
    assert read_lines(out) == WRITTEN[:1]


def test_the_reading_flags_read_the_table(reviewed, tmp_path, cli):
    table, out = tmp_path / "table.csv", tmp_path / "all.jsonl"
    table.write_text("Body!stars!topic\nПлохо!1!films\nGood!5!hotels\n", encoding="cp1251")
    flags = ["--encoding", "cp1251", "--delimiter", "!", "--text", "body", "--aspect", "stars"]
    ran = cli("review", reviewed(note=False), "--data", table, *flags, "--out", out, "--merged")
    assert ran.status == 0, ran.err
    assert [row["Body"] for row in read_lines(out)] == ["Плохо", "Good", FORMULA]


def test_a_frame_a_folder_or_a_zip_merges_whole(reviewed, tmp_path):
    file, out = reviewed(), tmp_path / "all.jsonl"
    folder = write_lines(tmp_path / "layout" / "gen.jsonl", REAL).parent
    with zipfile.ZipFile(tmp_path / "layout.zip", "w") as archive:
        archive.write(folder / "gen.jsonl", "gen.jsonl")
    for data in (REAL, mctg.load(REAL), folder, tmp_path / "layout.zip"):
        mctg.review(file, data, out=out, merged=True, overwrite=True)
        assert read_lines(out) == MERGED


def test_rows_of_an_earlier_merge_stay_marked_and_are_not_shown_as_real(reviewed, tmp_path):
    file, earlier, out = reviewed(), tmp_path / "earlier.csv", tmp_path / "all.jsonl"
    write_table(earlier, list(WRITTEN[0]), [*MERGED[:-1], WRITTEN[2]])
    mctg.review(file, earlier, out=out, merged=True)
    assert [row["generated"] for row in read_lines(out)] == [False] * 5 + [True] * 2
    nearby = ReviewSession.open(file, earlier).table.nearby(("1", "hotels"))
    assert nearby and WRITTEN[2]["body"] not in str(nearby)


def test_a_column_that_only_shares_the_markers_name_is_kept(reviewed, tmp_path):
    table = [row | {"generated": value} for row, value in zip(REAL, [2020, "May", *[None] * 3])]
    mctg.review(reviewed(), table, out=tmp_path / "all.parquet", merged=True)
    rows = pyarrow.parquet.read_table(tmp_path / "all.parquet").to_pylist()
    found = [(row["generated"], row["generated_by_mctg"]) for row in rows]
    assert found == [("2020", False), ("May", False), *[(None, False)] * 3, (None, True)]


@pytest.mark.parametrize(("ending", "first"), [(".xlsx", 10**17 + 1), (".parquet", 2**64 + 1)])
def test_long_ids_keep_every_digit(reviewed, tmp_path, ending, first):
    table = [row | {"id": first + i} for i, row in enumerate(REAL)]
    mctg.review(reviewed(), table, out=tmp_path / f"all{ending}", merged=True)
    assert read_with_others(tmp_path / f"all{ending}")[0]["id"] == str(first)


def test_the_closest_cells_come_first(filled):
    nearby = ReviewSession.open(filled()).table.nearby(("1", "films"))
    assert [cell["labels"] for cell in nearby] == [("1", "films"), ("5", "films"), ("5", "hotels")]
    assert (nearby[1]["differs"], nearby[0]["texts"]) == (
        (True, False),
        [["The plot made no sense."]],
    )


def test_keep_all_keeps_the_undecided_rows_and_no_rejected_one(filled, real, cli):
    file, out = filled("new.jsonl"), real.with_name("kept.jsonl")
    decide(ReviewSession.open(file), 1, "reject")
    assert cli("review", file, "--keep-all", "--out", real).status == 2
    assert statuses(ReviewSession.open(file)).count("undecided") == 3
    found = cli("review", file, "--keep-all", "--out", out, "--json").json
    assert (found["kept"], found["rejected"], found["undecided"]) == (3, 1, 0)
    assert read_lines(out) == [WRITTEN[0], *WRITTEN[2:]]


def test_decisions_outlive_a_spreadsheets_respelling_of_the_file(filled):
    file = filled()
    decide(ReviewSession.open(file), 2, "keep")
    file.write_bytes(file.read_bytes().replace(b"True", b"TRUE").replace(b",1,", b",1.0,"))
    assert statuses(ReviewSession.open(file)) == ["undecided", "undecided", "kept", "undecided"]


def test_a_row_is_moved_and_a_dropped_candidate_rescued(filled, real):
    dropped = Candidate(
        text="Rude staff.", attributes={"stars": "1", "topic": "films"}, reason="No."
    )
    session = ReviewSession.open(file := filled(dropped=[dropped]))
    assert decide(session, 3, "edit", labels=("5", "films")).marks == ["moved"]
    assert decide(session, 4, "edit", labels=("1", "hotels")).marks == ["moved", "rescued"]
    with pytest.raises(mctg.MctgError, match="no such labels"):
        decide(session, 0, "edit", labels=("3", "films"))
    mctg.review(file, out=real.with_name("kept.jsonl"))
    assert read_lines(real.with_name("kept.jsonl")) == [
        WRITTEN[3] | {"stars": 5},
        WRITTEN[0] | {"body": "Rude staff."},
    ]
    cells = {tuple(cell["labels"]): cell for cell in view(session)["cells"]}
    counted = [cells["1", "films"][name] for name in ("real", "kept", "target", "short")]
    assert counted == [1, 0, 2, 1] and cells["5", "films"]["kept"] == 1
