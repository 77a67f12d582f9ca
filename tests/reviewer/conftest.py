import pytest

from mctg.data.fill_note import FillNote, Spare
from mctg.data.writing import write_table
from tests.helpers import write_lines
from tests.reviewer.helpers import REAL, SPARE, WRITTEN


@pytest.fixture
def real(tmp_path):
    return write_lines(tmp_path / "real.jsonl", REAL)


@pytest.fixture
def filled(tmp_path, real):
    """Writes a file as `fill` does, with or without its note."""

    def write(name="new.csv", rows=WRITTEN, note=True):
        file = tmp_path / "runs" / name
        write_table(file, list(rows[0]), rows)
        if note:
            FillNote(
                data=FillNote.relative(real, file),
                text="body",
                aspects=["stars", "topic"],
                marker="generated",
                spares=[Spare(text=SPARE, attributes={"stars": "1", "topic": "hotels"})],
            ).write(file)
        return file

    return write
