import json

import pytest

import mctg
from mctg.core.storage import FORMAT_VERSION
from mctg.filling.filled_file import Candidate, FillNote


def note(data=None):
    spares = [Candidate(text="Très bien.", attributes={"mood": "glad"})]
    return FillNote(
        data=data, reading={"sheet": "A"}, text="t", aspects=["mood"], marker="m", spares=spares
    )


def test_a_note_finds_its_table_after_both_have_moved(tmp_path):
    file = tmp_path / "old" / "runs" / "new.csv"
    assert FillNote.read(file) is None
    written = note(FillNote.relative(tmp_path / "old" / "table.csv", file))
    written.write(file)
    (tmp_path / "old").rename(tmp_path / "moved")
    file = tmp_path / "moved" / "runs" / "new.csv"
    assert FillNote.read(file) == written
    assert written.table(file) == tmp_path / "moved" / "table.csv"
    stored = json.loads(file.with_name("new.csv.fill.json").read_bytes())
    assert (stored["format_version"], stored["data"]) == (FORMAT_VERSION, "../table.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 1, "da', "damaged"),
        ('{"format_version": 1}', "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 999, "kind": "fill"}', "Upgrade"),
    ],
)
def test_an_unreadable_note_is_refused(tmp_path, content, message):
    (tmp_path / "new.csv.fill.json").write_text(content)
    with pytest.raises(mctg.MctgError, match=message):
        FillNote.read(tmp_path / "new.csv")
