import json

import pytest

from mctg import MctgError
from mctg.core import storage


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "a.txt"
    storage.write_text(path, "old")
    with pytest.raises(RuntimeError), storage.atomic(path) as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.txt", "old")]


def test_a_folder_is_never_written_over(tmp_path):
    storage.write_text(tmp_path / "out" / "mine.txt", "mine")
    with pytest.raises(OSError), storage.atomic(tmp_path / "out") as scratch:
        scratch.mkdir()
    assert (tmp_path / "out" / "mine.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 1, "ki', "truncated"),
        ('{"format_version": 99, "kind": "run"}', "version 99, newer"),
        ('{"format_version": 1, "kind": "judge"}', "holds a judge, not a run"),
    ],
)
def test_a_bad_manifest_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "manifest.json").write_text(content)
    with pytest.raises(MctgError, match=message):
        storage.read_manifest(tmp_path, "run")


def test_json_lines_stay_one_a_line_for_any_reader():
    record = {"text": "a\u2028b\x85c\nd"}
    assert list(map(json.loads, storage.json_lines([record]).splitlines())) == [record]
