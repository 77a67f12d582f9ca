import json
import math
from dataclasses import replace

import pytest

import mctg
from mctg.lm.sampler import Request
from mctg.methods.drafts import FILTER, DraftFilter, best_of
from mctg.methods.jobs import Generate, Train
from tests.helpers import flags, records_of, write_lines

PLUG_INS = """
import random
import mctg

class Guesser(mctg.Method):
    def write(self, requests, generation):
        words = ["great great great", "awful awful awful"]
        return [f"so {random.Random(r.key).choice(words)}" for r in requests]

class OwnSettings(mctg.MethodSettings):
    best_of: int = 2

class Own(mctg.Method):
    Settings = OwnSettings
    def write(self, requests, generation):
        return [f"{self.settings.best_of} of {r.seed}" for r in requests]
"""


@pytest.fixture
def plug_ins(tmp_path):
    (tmp_path / "lab.py").write_text(PLUG_INS)
    return tmp_path / "lab.py"


@pytest.fixture
def plain(tiny):
    """Options for a method that has no training loop."""
    return {k: v for k, v in tiny.items() if k not in ("max_updates", "precision")}


@pytest.fixture(scope="module")
def marked(corpus):
    """A corpus whose sentiment even a random model can read."""
    words = {"positive": "great great great", "negative": "awful awful awful"}
    texts = [f"{t.split()[1]} {words[c[0]]}" for t, c in zip(corpus.texts, corpus.combinations)]
    return replace(corpus, texts=tuple(texts))


def test_the_first_confident_draft_is_kept_or_else_the_best():
    chances, asked = {0: [0.95, 0.99, 0.99], 1: [0.2, 0.92, 0.99], 2: [0.2, 0.6, 0.3]}, []

    def draft(requests, number):
        asked.append(len(requests))
        return [(f"draft {number}", math.log(chances[r.sample][number])) for r in requests]

    requests = [Request(("a",), "", sample) for sample in chances]
    assert best_of(requests, draft, 3) == ["draft 0", "draft 1", "draft 1"]
    assert asked == [3, 2, 1]


def test_drafts_make_a_plug_in_that_guesses_right(plug_ins, marked, plain):
    data = mctg.load(records_of(marked), text="text", aspects=["sentiment"])
    generator = mctg.train(data, f"{plug_ins}:Guesser", options=plain | {"best_of": 8})

    def right(drafts):
        records = generator.generate(n=30, options={"best_of": drafts})
        return sum(("great" in r["text"]) == (r["sentiment"] == "positive") for r in records)

    assert right(1) < 40 < 58 < right(8)


def test_a_copy_or_a_blank_loses_to_a_wrong_text(recipe, marked):
    found = DraftFilter.fit(recipe("ctrl").filter_model(), marked, "cpu")
    cell = marked.combinations[0]
    wrong = "so awful awful awful" if cell[0] == "positive" else "so great great great"
    copy, blank, new = found.scores([marked.texts[0].upper(), "", wrong], [cell] * 3)
    assert max(copy, blank) < new


@pytest.mark.parametrize("method", ["ctrl", "meta-dcg"])
def test_a_saved_generator_takes_drafts_without_training_again(method, table, tiny, tmp_path, cli):
    trained = mctg.train(table, method, out=tmp_path / "g", options=tiny)
    option = f"{method.removeprefix('meta-')}.best_of=3"
    drafted = cli("generate", tmp_path / "g", "--all", "-O", option, "--json").json["texts"]
    assert drafted == trained.generate(options={"best_of": 3}) != trained.generate()
    assert drafted == mctg.train(table, method, options=tiny | {"best_of": 3}).generate()
    for record in drafted[::4]:
        asked = {aspect: record[aspect] for aspect in trained.grid.aspects}
        assert trained.generate(asked, options={"best_of": 3}) == [record]


def test_a_damaged_or_missing_filter_is_refused(table, tiny, tmp_path, cli):
    mctg.train(table, "ctrl", out=tmp_path / "g", options=tiny)
    (tmp_path / "g" / FILTER).write_bytes(b"cut")
    assert "damaged" in cli("generate", tmp_path / "g", "--all").err
    (tmp_path / "g" / FILTER).unlink()
    assert "missing" in cli("generate", tmp_path / "g", "--all").err


def test_a_generator_without_a_filter_says_how_to_get_one(table, tiny, tmp_path, cli):
    trained = mctg.train(table, "ctrl", options=tiny)
    replace(trained, draft_filter=None).save(tmp_path / "g")
    assert mctg.generate(tmp_path / "g") == trained.generate()
    ran = cli("generate", tmp_path / "g", "--all", "-O", "best_of=3")
    assert ran.status == 2
    assert "mctg train DATA --method ctrl -O best_of=3" in ran.err


def test_a_plug_in_keeps_its_own_best_of(plug_ins, table, plain, tmp_path):
    name, options = f"{plug_ins}:Own", plain | {"best_of": 5}
    generator = mctg.train(table, name, out=tmp_path / "g", options=options)
    assert {record["text"] for record in generator.generate()} == {"5 of 0"}
    assert not (tmp_path / "g" / FILTER).exists()
    assert generator.recipe.training_identity(None)[1]["best_of"] == 5


def test_one_draft_names_jobs_as_a_release_without_the_setting_did(recipe, corpus):
    def names(made):
        job = Generate("", Train("", corpus, made, 0), {})
        return job.train.name, job.name

    now = recipe("ctrl", best_of=1)
    before = replace(now, settings={k: v for k, v in now.settings.items() if k != "best_of"})
    assert names(now) == names(before)
    train, generate = names(recipe("ctrl", best_of=2))
    assert train == names(now)[0]
    assert generate != names(now)[1]


def test_bench_fits_one_filter_on_seen_text_and_reports_best_of(
    table, corpus, tiny, tmp_path, cli, monkeypatch
):
    fit, given = DraftFilter.fit, []
    monkeypatch.setattr(DraftFilter, "fit", lambda *a: given.append(a[1]) or fit(*a))
    theirs = write_lines(tmp_path / "theirs.jsonl", records_of(corpus))
    methods = ["ctrl", "dcg", "compose", "uncontrolled", "real-text"]
    command = ["bench", table, *(f"--method={m}" for m in methods), "--texts", f"theirs={theirs}"]
    command += ["--max-splits", 1, "--out", tmp_path / "run", "--json", *flags(tiny)]

    def drafts(*options):
        return [row["best_of"] for row in cli(*command, *options).json["rows"][::2]]

    assert drafts("-O", "dcg.best_of=2") == [1, 2, 4, 1, 1, None]
    trained = sorted((tmp_path / "run").glob("jobs/train-*"))
    assert drafts("-O", "best_of=3") == [3, 3, 3, 1, 1, None]
    assert sorted((tmp_path / "run").glob("jobs/train-*")) == trained
    [seen], dataset = given, mctg.load(table)
    assert seen == dataset.generator_text.only(mctg.splits(dataset, count=1)[0].seen)
    # A job's generator has no filter, so it must not ask for one.
    saved = [json.loads((job / "generator" / "manifest.json").read_text()) for job in trained]
    assert [m["settings"]["best_of"] for m in saved if m["method"] == "dcg"] == [1]
