"""The pages' examples run in order, in one folder as a reader's would, on tiny models."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import mctg
from mctg.core import config
from tests.api import made_up
from tests.helpers import ROOT, records_of, write_lines

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def tiny_presets(tiny, monkeypatch):
    read = config._read
    brief = {f"{name}.max_updates": 4 for name in ("ctrl", "dcg", "compose")}
    brief["fluent.best_of"] = 1  # A random model's drafts are all turned down.
    monkeypatch.setattr(
        config, "_read", lambda name: config.merge_overrides(read(name), tiny, brief)
    )


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("docs") / "examples").parent


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, tiny_presets, checkout, cli, api, monkeypatch):
    monkeypatch.chdir(checkout)
    monkeypatch.setenv("OPENAI_BASE_URL", api.url)
    api.answer = lambda body: json.dumps(made_up(body["seed"], 20))
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if file := re.match(r"# (\S+\.\w+)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                ran = cli(*arguments)
                assert (program, ran.status) == ("mctg", 0), f"{line}\n{ran.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_config_of_the_papers_matrix_can_be_planned(
    models, tiny, corpus, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = [
        {
            "review": r["text"],
            "sentiment": r["sentiment"],
            "topic_cged": r["topic"].replace("hotels", "opener"),
        }
        for r in records_of(corpus)
    ]
    for name in ("fyelp", "amazon", "yelp", "mixture"):
        write_lines(tmp_path / f"paper-{name}" / "gen.jsonl", rows)
    config = mctg.read_config(ROOT / "examples" / "paper.toml") | {"judge": None}
    results = mctg.bench(
        **config, options=tiny | {"encoder": models["bert"]}, max_splits=1, dry_run=True
    )
    assert len(results.manifest["cells"]) == 4 * 4 * 12
