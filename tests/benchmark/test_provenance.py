"""What a run may read: which revision of a model, and which texts for its judge."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest

import mctg
from mctg.data.corpus import canonical
from mctg.lm.models import ModelRef
from mctg.scoring.judge import text_mark
from tests.helpers import records_of, write_lines


@pytest.fixture
def hub(models, tmp_path, monkeypatch):
    """A stand-in hub, whose models' latest revision is `hub["main"]`."""
    state, load = {"main": "a" * 40, "loaded": set()}, ModelRef.load

    def from_folder(ref, *arguments, **options):
        if ref.on_hub:
            state["loaded"].add(ref.revision)
            ref = type(ref)(models[Path(ref.name).name], "")
        return load(ref, *arguments, **options)

    monkeypatch.setattr(ModelRef, "load", from_folder)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, file: f"{state['main']}/{file}"
    )
    return state


@pytest.mark.parametrize("version", [1, 2])
def test_a_resumed_run_keeps_the_revisions_that_it_began_with(hub, table, tiny, tmp_path, version):
    names = {"backbone": "lab/llama", "judge.model": "lab/bert", "perplexity.model": "lab/gpt2"}

    def run(out, *methods):
        return mctg.bench(table, methods, out=out, options=tiny | names, max_splits=1)

    first = run(tmp_path / "run", "ctrl", "real-text")
    assert first.manifest["revisions"] == dict.fromkeys(names.values(), "a" * 40)
    if version == 1:
        manifest = {k: v for k, v in first.manifest.items() if k != "revisions"}
        stamp = {"format_version": 1, "kind": "run"}
        (tmp_path / "run" / "manifest.json").write_text(json.dumps(stamp | manifest))
    hub["main"] = "b" * 40
    assert run(tmp_path / "run", "ctrl", "real-text").jobs["ran"] == 0
    run(tmp_path / "run", "dcg")
    assert hub["loaded"] == {"a" * 40}
    assert set(run(tmp_path / "new", "dcg").manifest["revisions"].values()) == {"b" * 40}


@pytest.fixture
def folder(corpus, tmp_path):
    """Five of the generator's texts are in the judge's file too, in other case and spacing."""
    generator, judge = map(records_of, corpus.divide(0.5))
    shared = [row | {"text": row["text"].upper().replace(" ", "  ")} for row in generator[:5]]
    write_lines(tmp_path / "data" / "cls.jsonl", judge + shared)
    return write_lines(tmp_path / "data" / "gen.jsonl", generator).parent


def test_texts_in_both_files_are_counted_first_and_kept_from_the_judge(
    folder, tiny, tmp_path, caplog
):
    caplog.set_level("INFO", "mctg")
    results = mctg.bench(folder, "ctrl", out=tmp_path / "run", options=tiny, max_splits=1)
    warning = "data: 5 of the 101 texts in cls.jsonl are also in gen.jsonl."
    assert caplog.text.index(warning) < caplog.text.index("[1/")
    assert any(note.startswith(warning) for note in results.notes)
    [stored] = (tmp_path / "run").glob("jobs/judge-*/judge/manifest.json")
    dataset = mctg.load(folder)
    trained_on = set(json.loads(stored.read_text())["trained_on"])
    assert trained_on and not trained_on & set(map(text_mark, dataset.corpus.texts))
    assert len(set(map(canonical, dataset.judge_text.texts))) == 96


def test_the_judge_command_warns_too_and_identical_files_are_refused(
    folder, tiny, tmp_path, caplog
):
    options = {k: v for k, v in tiny.items() if k.startswith("judge")}
    mctg.judge(folder, tmp_path / "judge", options=options)
    assert "5 of the 101 texts" in caplog.text
    shutil.copy(folder / "gen.jsonl", folder / "cls.jsonl")
    with pytest.raises(mctg.MctgError, match="No text is left for the judge"):
        mctg.bench(folder, "ctrl", out=tmp_path / "run", options=tiny)


def test_a_given_judge_that_trained_on_the_generators_text_is_pointed_out(
    folder, tiny, tmp_path, caplog
):
    options = {k: v for k, v in tiny.items() if k.startswith("judge")}
    mctg.judge(folder / "gen.jsonl", tmp_path / "judge", options=options)
    mctg.bench(
        folder, "ctrl", out=tmp_path / "run", options=tiny, max_splits=1, judge=tmp_path / "judge"
    )
    assert "the given judge trained on" in caplog.text
