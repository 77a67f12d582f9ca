import json
import shutil
import subprocess
import sys

import huggingface_hub
import pytest

import mctg
from tests.helpers import ROOT, flags, read_lines

ASKED = ["--set", "sentiment=Negative", "--set", "topic=hotels", "--set", "tense=past"]


@pytest.fixture(scope="module")
def generator(table, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "generator"
    mctg.train(table, "dcg", out=folder, split="acd:0", options=tiny)
    return folder


def test_help_split_and_inspect_do_not_import_torch():
    code = """
import contextlib, sys
from mctg.cli.main import main
for arguments in (["--help"], ["bench", "--help"], ["split", "sample"], ["inspect", "sample"]):
    try:
        main(arguments)
    except SystemExit as stop:
        assert stop.code == 0
assert not {"torch", "transformers"} & set(sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr


def test_every_public_name_exists_and_no_function_is_named_like_a_subpackage():
    assert all(callable(getattr(mctg, name)) for name in mctg.__all__)
    assert not set(mctg.__all__) & {path.name for path in (ROOT / "src" / "mctg").iterdir()}


def test_inspect_split_and_methods_keep_their_json_contract(cli, table):
    found = cli("inspect", table, "--aspect", "topic", "--aspect", "tense", "--json").json
    assert (found["rows"], found["text_column"], found["missing"]) == (204, "text", [])
    assert found["cells"][0] == {"attributes": {"topic": "hotels", "tense": "past"}, "count": 34}
    [split] = cli("split", "--shape", "2x2", "--protocol", "hold-out", "--count", 1, "--json").json[
        "splits"
    ]
    assert split.keys() == {"protocol", "index", "seen", "unseen", "divergence", "optimal"}
    assert split["unseen"] == [{"a": "a0", "b": "b0"}]
    assert {"ctrl", "meta-dcg", "real-text"} <= {
        m["name"] for m in cli("methods", "--json").json["methods"]
    }
    assert "meta_weight" in cli("methods", "meta-ctrl").out


def test_only_a_split_that_was_ranked_is_called_optimal(cli):
    assert "optimal" in cli("split", "--shape", "2x2x2", "--protocol", "acd").out
    assert "optimal" not in cli("split", "--shape", "2x2x2", "--protocol", "hold-out").out


def test_train_generate_judge_and_score_work_together(cli, table, tiny, tmp_path):
    assert (
        cli(
            "train", table, "--method", "ctrl", "--out", tmp_path / "g", *flags(tiny), "--json"
        ).json["training"]["texts"]
        == 204
    )
    assert (
        cli(
            "generate",
            tmp_path / "g",
            "--all",
            "-n",
            2,
            "--opening",
            "The ",
            "--out",
            tmp_path / "t.jsonl",
        ).status
        == 0
    )
    records = read_lines(tmp_path / "t.jsonl")
    one = json.loads(cli("generate", tmp_path / "g", *ASKED, "--opening", "The ").out)
    assert (len(records), one) == (24, records[0])
    assert list(one) == ["text", "sentiment", "topic", "tense"] and one["text"].startswith("The")
    judged = cli(
        "judge", table, "--out", tmp_path / "j", "--judge-model", tiny["judge.model"], "--json"
    ).json
    scored = cli(
        "score",
        tmp_path / "t.jsonl",
        "--judge",
        tmp_path / "j",
        "--perplexity-model",
        tiny["backbone"],
    )
    assert "24 texts" in scored.out and f"{100 * judged['accuracy']:.1f}" in scored.out


def test_the_demo_shows_a_table_and_texts_for_unseen_combinations(cli, tiny, tmp_path):
    ran = cli("demo", "--out", tmp_path, *flags(tiny))
    assert ran.status == 0, ran.err
    assert all(word in ran.out for word in ("Accuracy", "Joint", "Gap", "Dist-3", "never saw"))
    assert cli("demo", "--out", tmp_path, *flags(tiny), "--json").json["jobs"]["ran"] == 0


def test_a_config_file_describes_a_run_and_flags_override_it(cli, table, tiny, tmp_path):
    (tmp_path / "run.toml").write_text(
        f"""
data = [{{ path = "{table}", aspects = ["sentiment", "tense"] }}]
methods = ["ctrl", "slow"]
protocols = ["original"]
out = "{tmp_path / "run"}"
options.slow = {{ method = "ctrl", learning_rate = 1e-6 }}
"""
    )
    ran = cli("bench", tmp_path / "run.toml", "--protocol", "hold-out", *flags(tiny), "--dry-run")
    assert "49 jobs, 0 done." in ran.out and "slow on hold-out:3" in ran.out
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "absent.csv"], "no file absent.csv"),
        (["inspect", "sample", "--describe", "topic"], "ASPECT=ATTRIBUTE:WORDS"),
        (["split"], "either a data set or --shape"),
        (["split", "sample", "--out", "{G}/manifest.json"], "already exists"),
        (["train", "sample", "--out", "{G}"], "already exists"),
        (["train", "sample", "--out", "{G}/manifest.json/x"], "not a writable folder"),
        (["train", "sample", "--out", "{G}/new", "--split", "acd:999"], "no split acd:999"),
        (["train", "sample", "--out", "{G}/new", "--method", "real-text"], "reference row"),
        (["generate", "{G}"], "--set"),
        (["generate", "{G}", "--set", "topic=hotels"], "No attribute given for sentiment"),
        (["generate", "{G}", "--set", "topic=hotel"], "Did you mean 'hotels'"),
        (["generate", "{G}", "--all", "-n", "0"], "at least 1"),
        (["generate", "{G}", "--all", "-O", "epochs=3"], "Unknown decoding setting"),
        (["generate", "{G}", "--all", "--out", "x.doc"], "Cannot tell a format"),
        (["generate", "{G}/absent", "--all"], "not a generator folder"),
        (["bench", "sample", "--method", "ctrl"], "--out"),
        (["bench", "sample", "--method", "ctrl", "--out", "{G}"], "holds a generator"),
        (["bench", "{G}/absent.toml"], "no file"),
    ],
)
def test_a_mistake_gives_one_message_and_status_two(cli, generator, arguments, message):
    ran = cli(*(argument.format(G=generator) for argument in arguments))
    assert (ran.status, ran.out) == (2, "")
    assert ran.err.startswith("Error: ") and message in ran.err and ran.err.count("\n") == 1


def test_a_generator_holds_only_what_was_trained_and_names_a_truncated_file(generator, tmp_path):
    assert sorted(p.name for p in generator.iterdir()) == [
        "README.md",
        "filter.safetensors",
        "manifest.json",
        "weights.safetensors",
    ]
    assert set(mctg.load_generator(generator).method.trained_tensors()) == {
        "map.weight",
        "map.bias",
        "shared",
    }
    weights = shutil.copytree(generator, tmp_path / "copy") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(mctg.MctgError, match=r"weights\.safetensors is damaged.*cut short"):
        mctg.load_generator(tmp_path / "copy")


def test_a_hub_generator_loads_but_runs_a_plug_in_only_on_trust(generator, tmp_path, monkeypatch):
    copy = shutil.copytree(generator, tmp_path / "copy")
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, **_: {"lab/model": copy}[name]
    )
    assert mctg.generate("lab/model") == mctg.generate(generator)
    manifest = json.loads((copy / "manifest.json").read_text())
    (copy / "manifest.json").write_text(json.dumps(manifest | {"method": "mctg.methods.dcg:Dcg"}))
    with pytest.raises(mctg.MctgError, match="--trust"):
        mctg.load_generator("lab/model")
    assert mctg.generate("lab/model", trust=True) == mctg.generate(generator)
