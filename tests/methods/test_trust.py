"""Only the user's own generators run code or call a server without being asked to."""

import json
import shutil

import pytest

import mctg
from tests.helpers import flags, for_fill

PLUG_IN = """
from pathlib import Path

import mctg

Path(__file__).with_name("ran").touch()


class Mine(mctg.Method):
    pass
"""


@pytest.fixture
def sizes(models):
    return {"backbone": models["gpt2"], "generation.max_tokens": 4}


@pytest.fixture
def remote(table, sizes, api, tmp_path):
    options = sizes | {"endpoint": api.url, "endpoint_model": "theirs"}
    mctg.train(table, "in-context", options=options, out=tmp_path / "g")
    return tmp_path / "g"


@pytest.fixture
def commands(table, tmp_path):
    fill = ["fill", table, "--per-cell", 18, "--out", tmp_path / "new.csv", "--method"]
    return [
        ["generate", "--all"],
        ["serve", "--port", 0],
        fill,
        [*fill[:-1], "--dry-run", fill[-1]],
    ]


def change(folder, **fields):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | fields, sort_keys=True))


def test_ones_own_generator_needs_no_flag_wherever_it_is_moved(remote, api, tmp_path):
    moved = shutil.move(remote, tmp_path / "moved")
    change(moved)
    assert len(mctg.generate(moved)) == len(api.calls) == 12


def test_another_users_endpoint_is_not_called(remote, api, commands, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    for command in commands:
        ran = cli(*command, remote)
        assert ran.status == 2 and api.url in ran.err and "--trust" in ran.err
    assert not api.calls
    assert cli(*commands[3], remote, "--trust").status == 0
    assert cli(*commands[0], remote, "--trust").status == 0 and api.calls
    assert cli(*commands[0], remote).status == 2
    mctg.load_generator(remote, trust=True).save(tmp_path / "adopted")
    assert cli(*commands[0], tmp_path / "adopted").status == 0


def test_a_changed_manifest_runs_no_code(remote, commands, cli, tmp_path):
    (tmp_path / "theirs.py").write_text(PLUG_IN)
    change(remote, method=f"{tmp_path / 'theirs.py'}:Mine")
    for command in commands:
        ran = cli(*command, remote)
        assert ran.status == 2 and "theirs.py" in ran.err
    assert not (tmp_path / "ran").exists()


def test_ones_own_plug_in_needs_no_flag(table, sizes, tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_IN)
    trained = mctg.train(table, f"{tmp_path / 'mine.py'}:Mine", options=sizes, out=tmp_path / "g")
    assert mctg.generate(tmp_path / "g") == trained.generate()


def test_a_named_endpoint_takes_the_place_of_the_stored_one(
    table, sizes, untrained, api, commands, cli, tmp_path
):
    stored = {"endpoint": api.url.replace("v1", "stored"), "endpoint_model": "stored"}
    mctg.train(table, "in-context", options=sizes | stored, out=tmp_path / "g")
    named = flags({"endpoint": api.url, "endpoint_model": "named"})
    assert cli(*commands[0], tmp_path / "g", *named).status == 0
    ran = cli(
        *commands[2], tmp_path / "g", *named, *flags(for_fill(untrained)), "--max-requests", 1
    )
    assert ran.status == 0 and {body["model"] for _, body in api.calls} == {"named"}
    assert (len(api.calls), api.paths) == (13, {"/v1/chat/completions"})


def test_code_that_a_models_config_names_is_never_offered(models, tmp_path, monkeypatch):
    folder = shutil.copytree(models["gpt2"], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "theirs", "auto_map": {"AutoConfig": "theirs.Mine"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.setattr("builtins.input", lambda _: "y")
    with pytest.raises(mctg.MctgError):
        mctg.train("sample", "uncontrolled", options={"backbone": str(folder)})
    assert not (tmp_path / "ran").exists()
