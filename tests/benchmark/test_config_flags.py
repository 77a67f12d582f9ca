"""What a researcher does with a config: run it elsewhere, change a setting, add a method."""

import json
import shutil
from pathlib import Path

import pytest

import mctg
from mctg.benchmark.config_file import config_options
from tests.helpers import ROOT, flags

PLUG_IN = "summed_prompt.py:SummedPrompt"
OPTIONS = {
    "ctrl": {"epochs": 5, "clip": 2},
    "mine": {"method": "meta-ctrl", "epochs": 7, "generation": {"top_k": 5, "top_p": 0.5}},
    "judge": {"epochs": 3},
}


@pytest.mark.parametrize(
    ("given", "changed"),
    [
        ({}, {}),
        (
            {"epochs": 1},
            {"ctrl": {"clip": 2}, "mine": {k: v for k, v in OPTIONS["mine"].items() if v != 7}},
        ),
        ({"ctrl.epochs": 1}, {"mine": {k: v for k, v in OPTIONS["mine"].items() if v != 7}}),
        ({"generation.top_k": 9}, {"mine": OPTIONS["mine"] | {"generation": {"top_p": 0.5}}}),
        ({"mine.clip": 9, "judge.epochs": 1}, {}),
    ],
)
def test_a_flag_outranks_every_table_of_a_method_that_it_reaches(given, changed):
    before = json.dumps(OPTIONS)
    config = {"methods": ["ctrl", "mine"], "options": OPTIONS}
    assert config_options(config, None, given) == OPTIONS | changed
    assert json.dumps(OPTIONS) == before


@pytest.mark.parametrize("method", [PLUG_IN, f"meta-{PLUG_IN}"])
def test_a_tuned_plug_in_runs_from_anywhere_and_under_flags(
    method, table, tiny, tmp_path, cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples" / "summed_prompt.py", tmp_path)
    options = tiny | {f"{PLUG_IN}.clip": 2}
    config = mctg.tune(table, method, {"prompt_length": [3]}, out="t", options=options).config

    def trainings(*arguments):
        ran = cli("bench", *arguments, "--dry-run", "--json")
        return {job["job"] for job in ran.json["plan"] if job["job"].startswith("train")}, ran.err

    def by_hand(length):
        chosen = flags(options | {"prompt_length": length})
        return trainings(table, "--method", method, *chosen, "--max-splits", 1, "--out", "h")[0]

    tuned, longer = by_hand(3), by_hand(5)
    assert tuned != longer
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert trainings(config)[0] == tuned
    assert trainings(config, "-O", "prompt_length=5")[0] == longer
    assert trainings(config, "--method", method, "--method", "ctrl")[0] > tuned
    jobs, said = trainings(config, "--method", "ctrl")
    assert len(jobs) == 1 and not jobs & tuned
    assert f"{method} is left out" in said


def test_a_hook_on_a_layer_that_the_backbone_lacks_is_refused_before_training(bench, tmp_path):
    (tmp_path / "deep.py").write_text(
        "import mctg\n"
        "class Deep(mctg.Method):\n"
        "    def prefix(self, combinations):\n"
        "        return super().prefix(combinations).with_hook(9, lambda *_: None)\n"
    )
    with pytest.raises(mctg.MctgError, match="no layer 9"):
        bench([f"{tmp_path}/deep.py:Deep", "ctrl"])
    assert not list(tmp_path.glob("run/jobs/*"))
    with pytest.raises(mctg.MctgError, match=r"deep\.py:Class"):
        bench(f"{tmp_path}/deep.py")
