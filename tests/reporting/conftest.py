import pytest

import mctg
from tests.helpers import records_of, write_lines
from tests.reporting.helpers import NASTY, with_figures

PROTOCOLS = ["original", "hold-out", "acd", "few-shot"]


@pytest.fixture(scope="session")
def run(corpus, tiny, tmp_path_factory):
    """All four protocols for two methods, and ACD alone for texts whose names are markup."""
    folder = tmp_path_factory.mktemp("report")
    rows = [
        {
            k.replace("tense", NASTY): v.replace("hotels", NASTY) if k == "topic" else v
            for k, v in r.items()
        }
        for r in records_of(corpus)
    ]
    theirs = write_lines(folder / "theirs.jsonl", [row | {"text": NASTY} for row in rows[::17] * 2])
    options = tiny | {"generation.max_tokens": 80, "ctrl.generation.max_tokens": 12}
    arguments = {"out": folder / "run", "options": options, "max_splits": 1}
    mctg.bench(rows, ["ctrl", "meta-ctrl"], PROTOCOLS, **arguments)
    mctg.bench(rows, ["ctrl"], texts={NASTY: theirs}, **arguments)
    return folder / "run"


@pytest.fixture
def results(run):
    """The run with a figure for every measure. `meta-ctrl` is the most usable, the least accurate
    and the best of three drafts."""

    def figures(row):
        usable, accuracy = {"ctrl": (0.3, 0.9), "meta-ctrl": (0.6, 0.7)}.get(row["method"], (0, 1))
        return {
            "usable": usable,
            "usable_interval": [max(usable - 0.1, 0), usable + 0.1],
            "accuracy": accuracy,
            "accuracy_interval": [accuracy - 0.2, 1],
            "natural": 0.8,
            "natural_interval": [0.7, 0.9],
            "variety": 0.55,
            "worth": None if row["method"] == NASTY else -0.25,
            "worth_interval": None if row["method"] == NASTY else [-0.75, 0.25],
            "worth_reason": "too few texts" if row["method"] == NASTY else None,
            "best_of": 3 if row["method"] == "meta-ctrl" else 1,
            "judge_agreement": 0.85,
            "other_judges": {NASTY: {"accuracy": 0.5, "joint_accuracy": 0.25, "agreement": 0.85}},
            "politeness": 1.5,
        }

    return with_figures(mctg.report(run, "csv").results, figures, extra=["politeness"])
