"""A run folder of the first release resumes with nothing repeated."""

import json
import shutil
from pathlib import Path

import pytest

import mctg
from mctg.core.migrations import naming_values
from mctg.methods.compose.head import ComposeSettings
from mctg.scoring.registry import DEFAULTS
from tests.formats.job_names import (
    every_method,
    later_methods,
    planned,
    portable_names,
    the_stored_run,
)

HERE = Path(__file__).parent.resolve()
RELEASED = json.loads((HERE / "v1-job-names.json").read_text())


@pytest.mark.parametrize("preset", ["small", "paper"])
def test_every_job_keeps_its_released_name(preset):
    assert RELEASED[preset].items() <= every_method(HERE / "v1", preset).items()


def test_a_later_setting_counts_only_away_from_its_default():
    def names(**options):
        arguments = the_stored_run(HERE / "v1") | {"methods": ["ctrl", "dcg"]}
        return planned(HERE / "v1", **arguments | {"options": arguments["options"] | options})

    assert names(lora_rank=0, frozen_dtype="float32") == names()
    changed = dict(names(lora_rank=2).items() - names().items())
    assert {label.split()[2] for label in changed} == {"ctrl"}
    assert {label.split()[0] for label in changed} == {"train", "generate", "score"}


def test_the_next_setting_to_be_added_changes_no_name():
    namespace = {"__module__": "mctg.next", "__annotations__": {"novel": int}, "novel": 1}
    later = type("Later", (ComposeSettings,), namespace)
    assert naming_values(later()) == naming_values(ComposeSettings())
    assert naming_values(later(novel=2))["novel"] == 2


def test_compose_is_redone_only_on_a_thin_table(recipe, corpus):
    thick = mctg.load("sample").corpus
    named = [recipe("compose").training_identity(rows) for rows in (thick, corpus)]
    assert named[1] == [*named[0], "cross-fitted guide"]


def test_every_job_keeps_its_name_of_version_2():
    """Only `natural` is scored again, since it has learnt to see sense."""
    released, now = json.loads((HERE / "v2-job-names.json").read_text()), later_methods(HERE / "v2")
    assert now.keys() == released.keys()
    assert {label for label in now if now[label] != released[label]} == {
        label for label in now if label.endswith("natural")
    }


def test_a_new_version_of_perplexity_scores_again(monkeypatch):
    before = planned(HERE / "v1", **the_stored_run(HERE / "v1"))
    monkeypatch.setattr("mctg.scoring.perplexity.Perplexity.version", 2)
    changed = dict(planned(HERE / "v1", **the_stored_run(HERE / "v1")).items() - before.items())
    assert "score table, real-text on acd:0" in changed
    assert {label.split()[0] for label in changed} == {"score"}


@pytest.fixture
def home(tmp_path):
    """The released fixture, with its jobs under their portable names."""
    home = shutil.copytree(HERE / "v1", tmp_path / "stored")
    manifest = (home / "run" / "manifest.json").read_text().replace("HOME", str(home))
    for job in list((home / "run" / "jobs").iterdir()):
        name = RELEASED["stored"][json.loads((job / "manifest.json").read_text())["label"]]
        job.rename(job.with_name(name))
        manifest = manifest.replace(job.name, name)
    (home / "run" / "manifest.json").write_text(manifest)
    return home


def with_scorers(home, *names):
    """The stored run's arguments, with only these of the scorers that its release lacked."""
    arguments = the_stored_run(home)
    arguments["options"] |= {f"{name}.enabled": name in names for name in DEFAULTS}
    return arguments


def test_the_released_run_resumes_with_nothing_repeated(home):
    before = set((home / "run" / "jobs").iterdir())
    with portable_names(home):
        results = mctg.bench(**with_scorers(home, "duplicates"), out=home / "run")
    added = set((home / "run" / "jobs").iterdir()) - before
    labels = [json.loads((job / "manifest.json").read_text())["label"] for job in added]
    assert [label.rpartition(": ")[2] for label in labels] == ["duplicates"] * 2
    assert (results.jobs["ran"], results.jobs["failed"]) == (2, 0)
    stored = json.loads((home / "expected.json").read_text())["rows"]
    assert all(old.items() <= new.items() for old, new in zip(stored, results.rows, strict=True))


def test_its_rows_stay_beside_those_of_a_later_command(home):
    manifest = home / "run" / "manifest.json"
    with portable_names(home):
        judge = RELEASED["stored"]["judge table"]
        old = json.loads(manifest.read_text())["datasets"]["table"]["judge_job"]
        manifest.write_text(manifest.read_text().replace(old, judge))
        mctg.bench(**with_scorers(home), protocols="original", out=home / "run")
    rows = mctg.report(home / "run").results.rows
    assert {(row["method"], row["protocol"]) for row in rows} == {
        (m, p) for m in ("uncontrolled", "real-text") for p in ("acd", "original")
    }
