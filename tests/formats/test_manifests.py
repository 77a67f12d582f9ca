"""No saved file silently changes its meaning."""

import json
import shutil

import pytest

import mctg
from mctg import MctgError
from mctg.core.manifests import read_manifest
from tests.helpers import write_lines

TEXTS = ["The room was fine.", "We love this film.", "Cold soup again."]


@pytest.fixture(scope="module")
def stored(corpus, tiny, tmp_path_factory):
    """A generator, a judge and a run whose aspects are not in alphabetical order."""
    home = tmp_path_factory.mktemp("stored")
    rows = [
        {"text": text, "tense": cell[2], "sentiment": cell[0]}
        for text, cell in zip(corpus.texts, corpus.combinations)
    ]
    for seed in (0, 1):
        mctg.train(rows, "dcg", out=home / f"generator-{seed}", options=tiny, seed=seed)
    methods = ["uncontrolled", "real-text"]
    options = tiny | {"max_updates": None, "precision": None}
    mctg.bench(rows, methods, out=home / "run-0", options=options, max_splits=1)
    shutil.copytree(next(home.glob("run-0/jobs/judge-*/judge")), home / "judge-0")
    return home


@pytest.fixture
def copy(stored, tmp_path):
    return lambda kind: shutil.copytree(stored / f"{kind}-0", tmp_path / kind)


MEANING = {
    "generator": lambda folder: [list(record.items()) for record in mctg.generate(folder)],
    "judge": lambda folder: [list(v.items()) for v in mctg.load_judge(folder).verdicts(TEXTS)],
    "run": lambda folder: [mctg.report(folder).results.rows, mctg.report(folder, "csv").text],
}


def rewrite(folder, change=lambda manifest: None, sort=False):
    path = folder / "manifest.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest, sort_keys=sort))


def as_version_1(manifest):
    manifest["format_version"] = 1
    for name in ("key_order", "digests"):
        manifest.pop(name, None)


@pytest.mark.parametrize("kind", MEANING)
def test_sorting_the_keys_changes_nothing(copy, kind):
    before = MEANING[kind](folder := copy(kind))
    for path in folder.rglob("manifest.json"):
        rewrite(path.parent, sort=True)
    assert MEANING[kind](folder) == before


@pytest.mark.parametrize("kind", ["generator", "judge"])
def test_a_sorted_manifest_of_version_1_is_refused_with_a_fix_that_works(copy, kind):
    (folder := copy(kind)).joinpath("filter.safetensors").unlink(missing_ok=True)
    rewrite(folder, as_version_1)
    before = MEANING[kind](folder)
    rewrite(folder, sort=True)
    with pytest.raises(MctgError, match='add "key_order"'):
        MEANING[kind](folder)
    rewrite(folder, lambda m: m.update(key_order={"aspects": ["tense", "sentiment"]}))
    assert MEANING[kind](folder) == before


def test_a_sorted_run_of_version_1_keeps_its_scores(copy):
    before = mctg.report(folder := copy("run")).results.rows
    rewrite(folder, as_version_1, sort=True)
    assert all(row in before for row in mctg.report(folder).results.rows)


@pytest.mark.parametrize("kind", MEANING)
def test_any_missing_or_wrong_field_is_named_in_one_line(copy, kind):
    path = copy(kind) / "manifest.json"
    whole = json.loads(path.read_text())
    for name in whole.keys() - {"method_version", "seed"}:
        for manifest in ({k: v for k, v in whole.items() if k != name}, whole | {name: 0.5}):
            path.write_text(json.dumps(manifest))
            with pytest.raises(MctgError, match=rf"^.*manifest\.json.* field {name} .*$"):
                read_manifest(path.parent, kind)


@pytest.mark.parametrize(
    ("kind", "change", "named"),
    [
        ("generator", lambda m: m["settings"].pop("end_token"), "settings: end_token"),
        ("generator", lambda m: m["generation"].update(top_k="many"), "generation.top_k"),
        ("generator", lambda m: m["seen"][0].update(tense="future"), "seen: .*future"),
        ("generator", lambda m: m["models"]["backbone"].pop("name"), "models.backbone.name"),
        ("generator", lambda m: m["aspects"].pop("tense"), "aspects"),
        ("judge", lambda m: m["aspects"]["tense"].append("future"), "aspects"),
        ("run", lambda m: m["cells"][0].update(method="gone"), "cells.0.method"),
        ("run", lambda m: m["cells"][1]["split"]["seen"][0].pop("tense"), "cells.1.split"),
    ],
)
def test_a_fault_within_a_field_is_named_too(copy, kind, change, named):
    rewrite(folder := copy(kind), change)
    with pytest.raises(MctgError, match=rf"manifest\.json.*{named}"):
        MEANING[kind](folder)


@pytest.mark.parametrize("name", ["weights.safetensors", "filter.safetensors"])
@pytest.mark.parametrize("fault", ["cut short", "altered", "gone"])
def test_changed_weights_are_refused(copy, name, fault):
    path = copy("generator") / name
    whole = path.read_bytes()
    path.write_bytes(whole[:-1] + (b"" if fault == "cut short" else bytes([whole[-1] ^ 1])))
    if fault == "gone":
        path.unlink()
    with pytest.raises(MctgError, match=f"{name} is damaged"):
        mctg.load_generator(path.parent)


def test_another_folders_weights_are_refused(copy, stored):
    shutil.copy(stored / "generator-1" / "weights.safetensors", folder := copy("generator"))
    with pytest.raises(MctgError, match="another folder"):
        mctg.load_generator(folder)


@pytest.mark.parametrize(
    ("line", "field"),
    [({"mode": "ACD"}, "unseen_combs"), ({"mode": 3, "unseen_combs": []}, "mode")],
)
def test_a_split_file_names_its_line_and_field(table, tmp_path, line, field):
    shutil.copy(table, tmp_path / "gen.jsonl")
    write_lines(tmp_path / "unseen.jsonl", [line])
    with pytest.raises(MctgError, match=f"Line 1 .* unseen.jsonl: the field {field} "):
        mctg.splits(tmp_path)
