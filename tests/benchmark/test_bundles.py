import json
import shutil
import zipfile
from pathlib import Path

import pytest

import mctg
from mctg.bundles.file import Bundle
from mctg.bundles.packing import portable
from mctg.scoring.natural.scorer import Natural
from mctg.scoring.perplexity import Perplexity
from tests.helpers import ROOT, flags, read_lines, scores, write_lines

PLUG_IN = f"{ROOT / 'examples' / 'summed_prompt.py'}:SummedPrompt"


@pytest.fixture(scope="module")
def options(tiny, every_scorer):
    return tiny | every_scorer


@pytest.fixture(scope="module")
def theirs(table, options, tmp_path_factory):
    """A run of a plug-in and of real text, with its bundle beside it."""
    run = tmp_path_factory.mktemp("theirs") / "run"
    named = options | {"mine.method": PLUG_IN}
    mctg.bench(table, ["mine", "real-text"], out=run, options=named, max_splits=1)
    mctg.report(run, bundle=run.with_name("lab.zip"))
    return run


@pytest.fixture
def bundle(theirs, tmp_path):
    return Path(shutil.copy(theirs.with_name("lab.zip"), tmp_path))


@pytest.fixture
def local(table, models):
    """What a stranger must name, since these runs have their data and models in folders."""
    copies = {"judge.model": models["bert"], "perplexity.model": models["gpt2"]}
    return {"data": table, "options": copies}


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def edit(path, name, change):
    files = contents(path)
    if name.endswith(".jsonl"):
        lines = [json.loads(line) for line in files[name].splitlines()]
        change(lines)
        files[name] = "".join(json.dumps(line) + "\n" for line in lines)
    else:
        change(manifest := json.loads(files[name]))
        files[name] = json.dumps(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for one, text in files.items():
            archive.writestr(one, text)


def test_a_bundle_has_the_rows_and_their_origin_but_no_path_or_real_text(theirs, bundle, corpus):
    whole = "".join(contents(bundle).values())
    assert not [
        word for word in (str(ROOT), str(theirs.parents[1]), *corpus.texts) if word in whole
    ]
    opened = Bundle.read(bundle)
    [trial] = opened.trials
    assert list(trial.cell["code"]) == ["summed_prompt.py"]
    assert {"torch", "mctg_code"} <= trial.cell["record"]["versions"].keys()
    assert opened.manifest["methods"]["mine"]["models"]["backbone"]["revision"]
    shown = mctg.report(bundle)
    assert shown.path == bundle.with_suffix(".html")
    assert shown.results.rows == mctg.report(theirs, "csv", methods="mine").results.rows


def test_paths_servers_and_secrets_are_left_out_and_other_values_are_not():
    given = {
        "meta-/home/a b/m.py:M": {
            "encoder": r"C:\\models\\bert",
            "endpoint": "https://u:k@host/v1",
        },
        "ctrl, backbone=/data/m": {"parameters": {"api_key": "k", "max_tokens": 3}, "p": "a / b/"},
    }
    assert portable(given) == {
        "meta-local:m.py:M": {"encoder": "local:bert", "endpoint": "(a server)"},
        "ctrl, backbone=local:m": {"parameters": {"api_key": "", "max_tokens": 3}, "p": "a / b/"},
    }


def test_the_hosts_judge_scores_a_bundle_and_its_other_scores_are_reused(
    theirs, bundle, bench, options, tmp_path, monkeypatch
):
    other = options | {"judge.learning_rate": 0.05, "mine.method": "ctrl"}
    own = bench("mine", options=other)
    for scorer in (Natural, Perplexity):
        monkeypatch.setattr(scorer, "score", None)
    joined = mctg.report([bundle, tmp_path / "run"]).results
    assert [row["method"] for row in joined.rows] == ["mine"] * 2 + ["mine (lab)"] * 2
    assert joined.rows[:2] == own.rows
    [judge] = (tmp_path / "run" / "jobs").glob("judge-*/judge")
    [run] = joined.runs["reviews", "mine (lab)", "acd"]
    texts = [text for side in run.sides.values() for text in side]
    assert [t.verdict for t in texts] == mctg.load_judge(judge).verdicts([t.text for t in texts])
    assert (
        run.record["judge"]
        == own.judges["reviews"]
        != Bundle.read(bundle).trials[0].cell["record"]["judge"]
    )
    assert "mine (lab)" in (tmp_path / "run" / "report.html").read_text()
    assert len(mctg.report(tmp_path / "run").results.rows) == 2
    both = mctg.report([tmp_path / "run", theirs], "csv").results
    assert [row | {"method": ""} for row in both.rows] == [r | {"method": ""} for r in joined.rows]


def test_a_score_with_another_basis_is_computed_again(bundle, bench, options, models, tmp_path):
    stated = mctg.report(bundle, "csv").results.rows[0]
    bench(options=options | {"perplexity.model": models["llama"]})
    row = mctg.report([tmp_path / "run", bundle], "csv", methods="mine").results.rows[0]
    assert row["corpus_perplexity"] != stated["corpus_perplexity"]
    assert row["natural"] == stated["natural"]


@pytest.mark.parametrize(
    "setting", [{"generation.max_tokens": 8}, {"generation.texts_per_side": 18}]
)
def test_texts_of_another_length_or_too_few_are_not_ranked(setting, bundle, bench, tmp_path):
    bench("keywords", options=setting)
    rows = mctg.report([tmp_path / "run", bundle], "csv").results.rows
    assert [row["ranked"] for row in rows] == [True, True, False, False]


def test_a_bundle_of_another_split_is_refused(bundle, bench, tmp_path):
    bench("keywords", protocols="few-shot")
    with pytest.raises(mctg.MctgError, match=r"mine in lab\.zip was run on other rows"):
        mctg.report([tmp_path / "run", bundle])


def test_bundles_alone_are_scored_by_one_judge(bundle, local, tmp_path):
    twin = shutil.copy(bundle, tmp_path / "twin.zip")
    rows = scores(mctg.report([bundle, twin], "csv", **local).results)
    assert [row.pop("method") for row in rows] == ["mine"] * 2 + ["mine (twin)"] * 2
    assert rows[:2] == rows[2:]


def test_a_copy_of_a_real_text_travels_as_a_digest(bench, options, table, local, tmp_path):
    mctg.splits(table, count=1, export=tmp_path / "s", options={"generation.texts_per_side": 12})
    real = read_lines(tmp_path / "s" / "acd-0" / "train.jsonl")
    short = min(real, key=lambda row: len(row["text"]))["text"]
    asked = [line["attributes"] for line in read_lines(tmp_path / "s" / "acd-0" / "requests.jsonl")]
    rows = [{"text": text, **one} for one in asked for text in (short, f"{one} is new")]
    file = write_lines(tmp_path / "texts.jsonl", rows)
    bench((), texts={"copier": file}, options={"generation.max_tokens": 60})
    mctg.report(tmp_path / "run", bundle=tmp_path / "b.zip")
    assert short not in "".join(contents(tmp_path / "b.zip").values())
    joined = mctg.report([tmp_path / "run", tmp_path / "b.zip"], "csv").results
    own, again = (runs[0] for runs in joined.runs.values())
    assert (own.texts, joined.rows[2]["copy_rate"]) == (again.texts, 0.5)


def test_verify_accepts_true_figures_and_finds_forged_ones(bundle, local, cli):
    arguments = ["verify", bundle, "--data", local["data"], *flags(local["options"])]
    found = cli(*arguments, "--tolerance", 0, "--json").json
    assert found["holds"] and {"usable", "accuracy"} <= {f["measure"] for f in found["figures"]}
    edit(bundle, "texts/0.jsonl", lambda lines: [x.update(verdict=x["attributes"]) for x in lines])
    ran = cli(*arguments)
    assert (ran.status, "does not hold" in ran.out, "differs" in ran.out) == (1, True, True)


def test_verify_says_what_it_lacks(bundle, local):
    with pytest.raises(mctg.MctgError, match=r"reviews\.jsonl .* --data"):
        mctg.verify(bundle)
    with pytest.raises(mctg.MctgError, match=r"folder bert .* --judge-model"):
        mctg.verify(bundle, data=local["data"])


def test_a_bundle_runs_no_code_and_names_no_path(bundle, local, tmp_path):
    trap = tmp_path / "trap.py"
    trap.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")

    def arm(manifest):
        manifest["methods"]["mine"]["method"] = f"{trap}:Trap"
        manifest["setups"]["reviews"]["options"]["natural"]["scorer"] = f"{trap}:Trap"
        manifest["cells"][0]["scorers"]["../../outside"] = ""

    edit(bundle, "manifest.json", arm)
    assert mctg.verify(bundle, **local).holds
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lab.zip", "trap.py"]


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("manifest.json", lambda m: m.update(format_version=99), "Upgrade mctg"),
        ("manifest.json", lambda m: m["cells"][0].pop("record"), "record is missing"),
        ("manifest.json", lambda m: m["cells"][0].update(job="gone"), "no item named"),
        ("texts/0.jsonl", lambda lines: lines[0].update(nll="low"), "field nll"),
        ("texts/0.jsonl", lambda lines: lines[0].update(verdict={}), "lacks an aspect"),
        ("texts/0.jsonl", lambda lines: lines.clear(), "has no text"),
    ],
)
def test_a_damaged_bundle_is_named(name, change, said, bundle):
    edit(bundle, name, change)
    with pytest.raises(mctg.MctgError, match=said):
        mctg.report(bundle, "csv")


def test_nothing_is_overwritten_or_misread(theirs, bundle, table, cli):
    before = bundle.read_bytes()
    assert "already exists" in cli("report", theirs, "--bundle", bundle).err
    assert "neither a run folder nor a bundle" in cli("report", theirs, table).err
    assert (
        "no row of its own"
        in cli("report", theirs, "--method", "real-text", "--bundle", bundle, "--overwrite").err
    )
    assert bundle.read_bytes() == before
    bundle.write_bytes(before[:-50])
    assert "truncated" in cli("report", bundle).err
