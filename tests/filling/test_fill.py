import random

import datasets
import pandas
import pytest
import torch

import mctg
from mctg.filling.cells import Verdict
from mctg.filling.result import FillResult
from mctg.training.classifier import Classifier
from tests.helpers import flags

WORDS = {
    "Good": "good great fine nice",
    "Bad": "bad awful poor cold",
    1: "room hotel bed pool",
    2: "film plot cast score",
}
FILLER = "very quite so rather always never often truly".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def frame():
    """Bad/2 is empty and Good/2 is thin."""
    rng = random.Random(0)

    def text(*attributes):
        return " ".join(
            [*(rng.choice(WORDS[a].split()) for a in attributes), *rng.sample(FILLER, 3)]
        )

    rows = [
        {"Mood": mood, "Comment": text(kind, mood), "Kind": kind}
        for mood, kind, count in (("Good", 1, 80), ("Bad", 1, 80), ("Good", 2, 38))
        for _ in range(count)
    ]
    return pandas.DataFrame(rows).reset_index(names="row_id")


@pytest.fixture(scope="module")
def options(tiny):
    learning = {
        "max_updates": 300,
        "sparsity": 0.3,
        "plausible": 0.03,
        "epochs": 60,
        "learning_rate": 0.01,
        "generation.max_tokens": 24,
        "max_tokens": 24,
    }
    return (
        tiny | learning | {"judge.max_updates": 60, "judge.epochs": 10, "judge.learning_rate": 0.01}
    )


def test_fill_writes_only_new_rows_in_the_users_own_columns(frame, options, cli, tmp_path):
    frame.to_excel(tmp_path / "in.xlsx", index=False)
    before = (tmp_path / "in.xlsx").read_bytes()
    ran = cli(
        "fill",
        tmp_path / "in.xlsx",
        "--method",
        "compose",
        "--per-cell",
        40,
        "--out",
        tmp_path / "new.parquet",
        *flags(options),
        "--json",
    )
    new = pandas.read_parquet(tmp_path / "new.parquet")
    assert list(new.columns) == [*frame.columns, "generated"] and new["generated"].all()
    assert new.groupby(["Mood", "Kind"]).size().to_dict() == {("Bad", 2): 40, ("Good", 2): 2}
    assert new["Comment"].is_unique and not set(new["Comment"]) & set(frame["Comment"])
    for cell in ran.json["cells"]:
        assert cell["tried"] == cell["written"] + cell["rejected"] + cell["duplicates"]
        assert "accuracy" not in cell
    assert (tmp_path / "in.xlsx").read_bytes() == before


def test_the_printed_counts_and_the_yield_include_the_spares(cli, table, monkeypatch):
    counts = {"had": 0, "tried": 30, "rejected": 25, "duplicates": 1, "written": 4, "spares": 10}
    cell = {"attributes": {"mood": "bad"}, "shortfall": 0, **counts}
    monkeypatch.setattr(mctg, "fill", lambda *_, **__: FillResult([{}] * 4, [cell]))
    out = cli("fill", table, "--per-cell", 4, "--out", "new rows.csv").out
    assert "bad 0 40 25 1 10 4 0 35.0" in " ".join(out.split())
    assert "mctg review 'new rows.csv'" in out


def test_a_shortfall_is_reported_and_skipped_cells_are_left(
    frame, tiny, cli, tmp_path, monkeypatch
):
    sure_of_good_1 = [torch.tensor([[0.0, 9.0]]), torch.tensor([[9.0, 0.0]])]
    monkeypatch.setattr(
        Classifier, "logits", lambda _, t: [x.expand(len(t), 2) for x in sure_of_good_1]
    )
    frame.to_csv(tmp_path / "in.csv", index=False)
    cells = ["--only", "kind=2", "--skip", "Mood=good,Kind=2"]
    ran = cli(
        "fill",
        tmp_path / "in.csv",
        "--per-cell",
        81,
        "--tries",
        1,
        "--out",
        tmp_path / "new.csv",
        *cells,
        *flags(tiny),
    )
    assert "81 text(s) short" in ran.err and "not an accuracy" in " ".join(ran.out.split())
    assert "Bad/2" in ran.out and "Good/" not in ran.out
    assert not (tmp_path / "new.csv").exists()


def test_nothing_is_overwritten_unasked_and_the_input_never(frame, tmp_path):
    for name in ("in.csv", "other.csv"):
        frame.to_csv(tmp_path / name, index=False)
    (tmp_path / "link.csv").symlink_to(tmp_path / "in.csv")
    with pytest.raises(mctg.MctgError, match="already exists"):
        mctg.fill(tmp_path / "in.csv", 50, out=tmp_path / "other.csv")
    with pytest.raises(mctg.MctgError, match="is the input"):
        mctg.fill(tmp_path / "in.csv", 50, out=tmp_path / "link.csv", overwrite=True)


def test_a_hub_data_set_is_read_and_full_cells_need_no_work(frame):
    assert mctg.fill(datasets.Dataset.from_pandas(frame), 80, only=[{"Kind": 1}]).cells == []
    with pytest.raises(mctg.MctgError, match="leave no cell"):
        mctg.fill(frame, 80, only=[{"Kind": 1}], skip=[{"Kind": 1}])


def test_a_second_command_on_the_same_output_is_refused(frame, tiny, tmp_path, monkeypatch):
    out, met = tmp_path / "new.csv", []

    def collect(cells, *_):
        with pytest.raises(mctg.MctgError, match="Another mctg command is writing"):
            mctg.fill(frame, 1, out=out, overwrite=True, options=tiny)
        for cell in cells.values():
            cell.passed, cell.verdicts = ["A new row."], {"A new row.": Verdict(1)}
        if met:
            out.write_text("another program's")
        met.append(cells)

    monkeypatch.setattr("mctg.filling.api.collect", collect)
    mctg.fill(frame, 1, out=out, options=tiny)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "new.csv.fill.json"]
    out.unlink()
    out.with_name("new.csv.fill.json").unlink()
    with pytest.raises(mctg.MctgError, match="already exists"):
        mctg.fill(frame, 1, out=out, options=tiny)
    assert out.read_text() == "another program's"


def test_only_the_cells_that_can_exist_are_filled(tiny, caplog):
    stops = {"quay": "ferry", "pier": "ferry", "mall": "bus", "zoo": "bus"}
    rows = [{"text": f"Off at the {s} now.", "stop": s, "line": line} for s, line in stops.items()]

    def cells(**more):
        found = mctg.fill(rows, 3, options=tiny, dry_run=True, **more).cells
        return {tuple(cell["attributes"].values()) for cell in found}

    rows = mctg.load(rows, aspects=["stop", "line"])
    assert cells() == set(stops.items()) and "Each stop in the table has just one" in caplog.text
    assert cells(only=[{"line": "bus"}]) == {("mall", "bus"), ("zoo", "bus")}
    assert cells(only=[{"line": "bus", "stop": "quay"}]) == {("quay", "bus")}
    assert len(cells(cross=True)) == 8
    found = mctg.inspect(rows)
    assert (found["nested"], found["worth_collecting"]) == ([["stop", "line"]], [])
    rows = mctg.load(rows.corpus.records()[1:3], aspects=["stop", "line"])
    assert (len(cells()), len(cells(cross=True))) == (2, 4)
