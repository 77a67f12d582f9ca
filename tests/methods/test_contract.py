import os
import shutil

import pytest

import mctg
from mctg.methods.registry import UNCONTROLLED, MethodRef
from tests.helpers import ROOT

EXAMPLE = ROOT / "examples" / "summed_prompt.py"


@pytest.mark.parametrize(
    "name", [*sorted(set(MethodRef.registered()) - {UNCONTROLLED}), f"{EXAMPLE}:SummedPrompt"]
)
def test_every_method_meets_the_contract(name):
    checked = mctg.check_method(name)
    assert {f"{name} on gpt2", f"{name} on llama"} <= set(checked)


BREACHES = {
    "must change what is written": "pass",
    "must not depend on its batch": """
    def next_logits(self, step):
        return self.backbone.logits(step.hidden).roll(len(step.requests), 1)""",
    "once reloaded": """
    shift = 0
    def fit(self, corpus, session):
        self.shift = 7
    def prefix(self, cells):
        return self.backbone.token_prefix((self.attribute_ids(cells) + self.shift).tolist())""",
    "would not be saved": """
    def fit(self, corpus, session):
        self.backbone.model.get_input_embeddings().weight.mul_(2)
    def prefix(self, cells):
        return self.backbone.token_prefix(self.attribute_ids(cells).tolist())""",
    r"crash in a run, with TypeError.*positional": """
    @classmethod
    def warnings(cls, seen):
        return []""",
    "crash in a run, with KeyError: 'strenght'": 'decoding_settings = ("strenght",)',
    "crash in a run, with TypeError: .* Tensor is not JSON": """
    def fit(self, corpus, session):
        return {"loss": self.backbone.embed([0]).sum()}""",
    r"crash in a run, with KeyError.*bad\.py, line 7": """
    def fit(self, corpus, session):
        self.state["seen"] = {"/".join(cell): 1 for cell in corpus.cells}
    def write(self, requests, generation):
        return [str(self.state["seen"]["/".join(r.combination)]) for r in requests]""",
    "one string for each request": """
    def write(self, requests, generation):
        return ["The"] * min(len(requests), 16)""",
}


@pytest.mark.parametrize("message", BREACHES)
def test_the_check_catches_a_breach(tmp_path, message):
    (tmp_path / "bad.py").write_text(
        f"import mctg\nclass Bad(mctg.Method):\n    {BREACHES[message]}"
    )
    with pytest.raises(mctg.MctgError, match=message):
        mctg.check_method(f"{tmp_path}/bad.py:Bad")


def test_a_plug_in_is_found_by_module_and_by_entry_point(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path / "my_lab.py")
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info" / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info" / "entry_points.txt").write_text(
        "[mctg.methods]\nsummed = my_lab:SummedPrompt\n"
    )
    monkeypatch.chdir(tmp_path)
    assert MethodRef.resolve("my_lab:SummedPrompt").source == EXAMPLE.read_text()
    monkeypatch.syspath_prepend(tmp_path)
    assert {"summed", "meta-summed"} <= {method["name"] for method in mctg.list_methods()}
    assert MethodRef.resolve("meta-summed").load().Settings().prompt_length == 4


def test_a_plug_in_trains_and_generates_from_another_folder(table, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(EXAMPLE.parent)
    trained = mctg.train(
        table, "meta-summed_prompt.py:SummedPrompt", out=tmp_path / "g", options=tiny
    )
    monkeypatch.chdir(tmp_path)
    assert mctg.generate("g") == trained.generate()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dgc", "Did you mean 'dcg'"),
        ("meta-fudge", "no Meta-MCTG form"),
        ("absent.py:Mine", "FileNotFoundError"),
        ("json:JSONDecoder", "extends mctg.Method"),
    ],
)
def test_a_method_that_cannot_be_had_is_refused(name, message):
    with pytest.raises(mctg.MctgError, match=message):
        MethodRef.resolve(name)


def test_a_package_that_is_installed_meanwhile_is_found(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    os.utime(tmp_path, (0, 0))
    assert "late" not in MethodRef.registered()
    (tmp_path / "late-1.dist-info").mkdir()
    (tmp_path / "late-1.dist-info" / "METADATA").write_text("Name: late\nVersion: 1\n")
    (tmp_path / "late-1.dist-info" / "entry_points.txt").write_text("[mctg.methods]\nlate = a:B\n")
    assert MethodRef.registered()["late"] == "a:B"
