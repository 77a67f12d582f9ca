"""What any release stored must open whole."""

import json
import shutil
from pathlib import Path

import pytest

import mctg
from mctg.data.export import ENDINGS
from tests.helpers import read_lines, records_of, write_lines


@pytest.fixture(
    scope="module", params=sorted(Path(__file__).parent.glob("v*/")), ids=lambda p: p.name
)
def home(request, tmp_path_factory):
    home = shutil.copytree(request.param, tmp_path_factory.mktemp("formats") / "stored")
    for manifest in home.glob("*/manifest.json"):
        manifest.write_text(manifest.read_text().replace("HOME", str(home)))
    return home


@pytest.fixture
def expected(home):
    return json.loads((home / "expected.json").read_text())


def test_generators_write_the_same_texts(home, expected):
    assert {
        name: mctg.generate(home / name, opening="The") for name in expected["texts"]
    } == expected["texts"]


def test_a_judge_gives_the_same_verdicts(home, expected):
    texts = mctg.load("sample").corpus.divide(0.05)[1].texts[::9]
    assert mctg.load_judge(home / "judge").verdicts(texts) == expected["verdicts"]


def test_a_run_folder_gives_the_same_rows(home, expected):
    for found, stored in zip(mctg.report(home / "run").results.rows, expected["rows"], strict=True):
        assert stored.items() <= found.items()


def test_a_split_file_gives_the_same_splits(home, expected, corpus):
    write_lines(home / "gen.jsonl", records_of(corpus))
    splits = mctg.splits(mctg.load(home, aspects=["sentiment", "tense"]), "hold-out")
    assert [list(map(list, split.unseen)) for split in splits] == expected["unseen"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_filled_file_keeps_its_texts_and_its_review(tmp_path, ending):
    home = shutil.copytree(Path(__file__).parent / "v2" / "filled", tmp_path / "stored")
    if ending == ".csv":  # As a spreadsheet saves it.
        (home / "new.csv").write_bytes((home / "new.csv").read_bytes().replace(b"True", b"TRUE"))
    counts = mctg.review(home / f"new{ending}", out=home / "all.jsonl", merged=True)
    assert counts == {"kept": 3, "rejected": 1, "undecided": 1, "exported": 9}
    texts = ["=late again, très late", "-edited by the reviewer", "'=quoted already"]
    new = {"id": None, "labels": {"mood": "-", "stars": 5}, "generated": True}
    assert read_lines(home / "all.jsonl")[6:] == [new | {"text": text} for text in texts]
    merged = mctg.load(home / "merged.csv").corpus
    assert (list(merged.texts[6:]), merged.grid.aspects["mood"]) == (texts, ("+", "-"))


def test_a_bundle_and_a_review_of_version_3_open_whole(tmp_path):
    home = shutil.copytree(Path(__file__).parent / "v3", tmp_path / "stored")
    rows = json.loads((home / "expected.json").read_text())["rows"][:2]
    for found, stored in zip(mctg.report(home / "bundle.zip").results.rows, rows, strict=True):
        assert (found["usable"], found["accuracy"]) == (stored["usable"], stored["accuracy"])
    mctg.review(home / "filled" / "new.csv", out=home / "kept.jsonl")
    kept = read_lines(home / "kept.jsonl")
    assert kept == read_lines(home / "filled" / "kept.jsonl") and len(kept) == 3
