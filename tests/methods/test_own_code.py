"""Editing a plug-in, or any file of the user's that it runs."""

from pathlib import Path

import pytest

import mctg
from mctg.methods.registry import MethodRef
from mctg.reporting.headline_tables import headline_tables

FILES = {
    "mine.py": """
import torch
from own_parent import Parent

class Mine(Parent):
    def prefix(self, combinations):
        return self.backbone.soft_prefix(self.prompts[self.attribute_ids(combinations)])
""",
    "own_parent.py": """
import torch, mctg
from own_tools import sizes

class Parent(mctg.JointMethod):
    def build(self):
        shape = (len(self.grid.attributes()), self.backbone.width)
        self.prompts = torch.nn.Parameter(sizes.SCALE * torch.randn(shape))
""",
    "own_tools/__init__.py": "",
    "own_tools/sizes.py": "from .base import SCALE\n",
    "own_tools/base.py": "SCALE = 0.1\n",
    "own_tools/unused.py": "",
}


@pytest.fixture
def mine(tmp_path):
    for name, source in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    return f"{tmp_path / 'mine.py'}:Mine"


def edit(tmp_path):
    (tmp_path / "own_tools" / "base.py").write_text("SCALE = 0.5\n")


def test_the_users_files_are_recorded_and_an_edit_takes_effect(mine, tmp_path):
    before = MethodRef.resolve(mine)
    names = {Path(path).relative_to(tmp_path).as_posix() for path in before.code}
    assert names == FILES.keys() - {"own_tools/unused.py"}
    edit(tmp_path)
    after = MethodRef.resolve(mine)
    assert after.load().build.__globals__["sizes"].SCALE == 0.5
    assert after.identity() != before.identity()


def test_a_row_of_older_code_is_marked_and_not_ranked(mine, bench, tmp_path):
    options = {"a.method": mine, "b.method": mine}
    bench(["a", "b"], options=options)
    edit(tmp_path)
    assert bench(["b"], options={"b.method": mine}).jobs["ran"] > 0
    for _ in ("with the files", "and without"):
        results = mctg.report(tmp_path / "run", "csv").results
        assert [row[0] for row in headline_tables(results)[0].rows] == ["b", "a (stale)"]
        assert not results.comparisons and "base.py has changed" in " ".join(results.notes)
        (tmp_path / "own_tools" / "base.py").unlink(missing_ok=True)


def test_old_weights_are_not_run_through_new_code(mine, table, tiny, tmp_path, caplog):
    mctg.train(table, mine, out=tmp_path / "saved", options=tiny)
    assert len(mctg.generate(tmp_path / "saved")) == 12
    edit(tmp_path)
    with pytest.raises(mctg.MctgError, match=r"base\.py has changed since"):
        mctg.generate(tmp_path / "saved")
    assert mctg.generate(tmp_path / "saved", trust=True) and "may be wrong" in caplog.text


BASE = """
import torch, mctg

class Broken(mctg.JointMethod):
    class Settings(mctg.JointSettings):
        scale: float = 1.0

    decoding_settings = ("scale",)

    def build(self):
        shape = (len(self.grid.attributes()), self.backbone.width)
        self.prompts, self.more = (torch.nn.Parameter(torch.randn(shape)) for _ in range(2))

    def prefix(self, combinations):
        return self.backbone.soft_prefix(({})[self.attribute_ids(combinations)])
"""


@pytest.mark.parametrize(
    ("prompts", "breach"),
    [
        ("self.settings.scale * self.prompts + self.more", "scale is in `decoding_settings`"),
        ("self.prompts + self.more.detach()", "parameter more never trains"),
        ("self.prompts + 0 * self.more", "parameter more never trains"),
    ],
)
def test_the_check_finds_what_would_mislead(prompts, breach, tmp_path):
    (tmp_path / "broken.py").write_text(BASE.format(prompts))
    with pytest.raises(mctg.MctgError, match=breach):
        mctg.check_method(f"{tmp_path / 'broken.py'}:Broken")
