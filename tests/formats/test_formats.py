"""What any release stored must open whole."""

import json
import shutil
from pathlib import Path

import pytest

import mctg
from tests.helpers import records_of, write_lines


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
