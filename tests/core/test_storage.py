import errno
import json
import os

import pytest

import mctg
from mctg import MctgError
from mctg.core import manifests, storage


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
        manifests.read_manifest(tmp_path, "run")


def test_json_lines_stay_one_a_line_for_any_reader():
    record = {"text": "a\u2028b\x85c\nd"}
    assert list(map(json.loads, storage.json_lines([record]).splitlines())) == [record]


@pytest.fixture
def volume(tmp_path, monkeypatch):
    """A folder that behaves as a mount point: nothing is renamed onto it, into it or out of it."""
    volume = tmp_path / "volume"
    (volume / "lost+found").mkdir(parents=True)
    rename = os.replace

    def replace(source, target):
        if len({str(path).startswith(f"{volume}/") for path in (source, target)}) > 1:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        if str(target) in (str(volume), str(volume / "mounted.txt")):
            raise OSError(errno.EBUSY, "Device or resource busy")
        rename(source, target)

    monkeypatch.setattr(os, "replace", replace)
    return volume


@pytest.mark.parametrize("command", ["train", "judge", "bench"])
def test_out_may_be_a_mounted_volume(volume, command, table, tiny):
    (volume / ".volume.0a1b2c3d.partial").mkdir()
    if command == "judge":
        options = {k: v for k, v in tiny.items() if k.startswith("judge.")}
        mctg.judge(table, volume, options=options)
        assert mctg.load_judge(volume).verdicts(["fine"])
    elif command == "train":
        mctg.train(table, "ctrl", out=volume, options=tiny)
        assert mctg.generate(volume)
    else:
        assert mctg.bench(table, "ctrl", out=volume, options=tiny, max_splits=1).rows
    assert list(volume.parent.iterdir()) == [volume]
    assert storage.unfinished_for(volume, "key").parent == volume


def test_a_mounted_file_is_written_in_place(volume):
    (volume / "mounted.txt").write_text("old")
    storage.write_text(volume / "mounted.txt", "new")
    assert (volume / "mounted.txt").read_text() == "new"


@pytest.mark.parametrize(
    "command",
    [["report", "run"], ["report", "run", "--format", "html"], ["split", "--shape", "2x2x2"]],
)
def test_an_ending_that_cannot_be_written_is_refused(cli, tmp_path, command):
    ran = cli(*command, "--out", tmp_path / "fig.pdf")
    assert ran.status == 2 and "End it with" in ran.err and not list(tmp_path.iterdir())
