import pytest

from mctg.data.export import write_table
from mctg.filling.filled_file import Candidate, FillNote
from tests.filling.review.helpers import REAL, SPARE, WRITTEN
from tests.helpers import write_lines


@pytest.fixture
def real(tmp_path):
    return write_lines(tmp_path / "real.jsonl", REAL)


@pytest.fixture
def filled(tmp_path, real):
    """Writes a file as `fill` does, with or without its note."""

    def write(name="new.csv", rows=WRITTEN, note=True, **more):
        file = tmp_path / "runs" / name
        write_table(file, list(rows[0]), rows)
        if note:
            FillNote(
                data=FillNote.relative(real, file),
                text="body",
                aspects=["stars", "topic"],
                marker="generated",
                spares=[Candidate(text=SPARE, attributes={"stars": "1", "topic": "hotels"})],
                **more,
            ).write(file)
        return file

    return write
