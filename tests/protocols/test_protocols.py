import contextlib
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mctg
from mctg.core.grid import Grid
from mctg.protocols import diagnostics, space
from mctg.protocols.builders import SplitOptions, build_splits
from mctg.protocols.space import Space
from tests.helpers import REAL_DATA, needs_real_data, read_lines, records_of, write_lines


def by_definition(split, alpha=0.1):
    p, q = (
        Counter(pair for c in side for pair in combinations(enumerate(c), 2))
        for side in (split.seen, split.unseen)
    )
    return 1 - sum((p[k] / p.total()) ** alpha * (q[k] / q.total()) ** (1 - alpha) for k in p)


def eligible(seen, grid):
    return {pair for c in seen for pair in zip(grid.aspects, c)} == set(grid.attributes())


@pytest.mark.parametrize(
    ("shape", "protocol", "value", "optimal"),
    [
        ("2x2x2", "acd", "0.5000", True),
        ("2x2x2", "few-shot", "0.6280", True),
        ("2x2x2", "hold-out", "0.1768", True),
        ("2x2x5x2", "hold-out", "0.1813", True),
        ("2x2x5x2", "acd", "0.331", False),
        ("2x2x5x2", "few-shot", "0.5414", True),
        ("2x2x3", "acd", "0.503453", True),
        ("2x2x2x2", "acd", "0.274500", True),
        ("4x4x4x4", "acd", "0.401456", False),
    ],
)
def test_the_known_divergences_are_reached(shape, protocol, value, optimal):
    splits = mctg.splits(shape=shape, protocol=protocol, count=10)
    assert len({split.seen for split in splits}) == len(splits) >= (10 if not optimal else 4)
    for split in splits:
        assert (f"{split.divergence:.{len(value) - 2}f}", split.optimal) == (value, optimal)
        assert split.divergence == pytest.approx(by_definition(split))
        assert eligible(split.seen, split.grid)


def test_an_odd_grid_sees_the_smaller_half_and_a_large_one_is_searched():
    [split] = mctg.splits(shape="5x5x5x5", count=1)
    assert len(split.seen) == 312
    assert by_definition(split) >= 0.4381


@pytest.mark.parametrize(
    ("shape", "size", "total", "best"),
    [
        ("2x2x2", 4, 64, 32),
        ("2x2x2", 2, 4, 4),
        ("2x2x3", 6, 836, 120),
        ("2x2x2x2", 8, 12862, 288),
        ("2x2x5x2", 5, 27000, 40),
        ("2x6", 6, 62, 62),
        ("2x4", 4, 14, 14),
    ],
)
def test_enumeration_finds_the_known_counts(shape, size, total, best):
    grid = Grid.from_shape(shape)
    full = Space(grid, grid.combinations())
    values = full.divergences(full.enumerate(size))
    assert (len(values), np.isclose(values, values.max()).sum()) == (total, best)


def test_alpha_can_be_set():
    [split] = mctg.splits(shape="2x2x2", protocol="few-shot", alpha=0.5, count=1)
    assert round(split.divergence, 4) == 0.4226


@pytest.mark.parametrize(
    ("shape", "protocol", "k"),
    [("2x2x3", "acd", None), ("2x2x5x2", "acd", None), ("4x4x4", "hold-out", 9)],
)
def test_a_split_depends_on_the_seed_and_not_on_the_count(shape, protocol, k):
    def build(count, seed):
        return mctg.splits(shape=shape, protocol=protocol, k=k, count=count, split_seed=seed)

    assert build(12, 3)[:2] == build(2, 3) != build(2, 4)


def test_hold_out_takes_each_in_turn_or_a_sample():
    splits = mctg.splits(shape="2x3", protocol="hold-out")
    assert [split.unseen[0] for split in splits] == splits[0].grid.combinations()
    assert len(mctg.splits(shape="2x2x2", protocol="hold-out", k=2)) == 28
    sampled = mctg.splits(shape="4x4x4", protocol="hold-out", k=59, count=15)
    assert len({split.seen for split in sampled}) == 15
    assert all(eligible(s.seen, s.grid) and len(s.unseen) == 59 and not s.optimal for s in sampled)


def test_minimum_random_and_target_divergence():
    assert [s.divergence for s in mctg.splits(shape="2x2x2", divergence="min")] == [0, 0]
    assert len({s.divergence for s in mctg.splits(shape="2x2x3", divergence="random")}) > 1
    for split in mctg.splits(shape="2x2x5x2", divergence=0.2):
        assert by_definition(split) == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize("protocol", ["acd", "few-shot"])
def test_each_attribute_can_be_seen_a_least_number_of_times(protocol):
    for split in mctg.splits(shape="2x2x5x2", protocol=protocol, min_seen=3, count=3):
        counts = Counter(attribute for c in split.seen for attribute in c)
        assert (len(counts), min(counts.values())) == (11, 3)


GRID = Grid.from_shape("2x3x3")
WITH_HOLES = st.sets(st.sampled_from(GRID.combinations()), min_size=6, max_size=11).map(sorted)


@given(WITH_HOLES.filter(lambda cells: eligible(cells, GRID)))
def test_few_shot_with_holes_is_the_most_divergent_smallest_cover(cells):
    covers = [
        [seen for seen in combinations(cells, size) if eligible(seen, GRID)] for size in range(7)
    ]
    smallest = next(filter(None, covers))
    if len(smallest[0]) < len(cells):
        split = build_splits(GRID, cells, "few-shot", SplitOptions()).splits[0]
        rivals = [
            mctg.Split(GRID, "", 0, s, tuple(set(cells) - set(s)), 0, False) for s in smallest
        ]
        assert split.seen in smallest
        assert split.divergence == pytest.approx(max(map(by_definition, rivals)))


@pytest.mark.parametrize("protocol", ["acd", "few-shot"])
def test_search_matches_enumeration_on_a_grid_with_holes(protocol, monkeypatch):
    cells = [c for i, c in enumerate(GRID.combinations()) if i not in (0, 4, 11)]
    exact = build_splits(GRID, cells, protocol, SplitOptions()).splits[0]
    monkeypatch.setattr(space, "_ENUMERATION_LIMIT", 0)
    found = build_splits(GRID, cells, protocol, SplitOptions()).splits[0]
    assert (found.divergence, found.optimal) == (exact.divergence, False)


def test_few_shot_stands_in_for_acd_only_where_it_sees_half(caplog):
    acd, few = (mctg.splits(shape="2x4", protocol=p) for p in ("acd", "few-shot"))
    assert [s.seen for s in acd] == [s.seen for s in few]
    assert "stand in" in caplog.text
    caplog.clear()
    assert {(len(s.seen), s.divergence) for s in mctg.splits(shape="3x3")} == {(4, 1)}
    assert "divergence 1" in caplog.text and "stand in" not in caplog.text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"shape": "5"}, "one aspect"),
        ({"shape": "2xx"}, "Cannot read the shape"),
        ({"shape": "2x2", "protocol": "hold-out", "k": 3}, "takes 2 to show"),
        ({"shape": "2x2x2", "min_seen": 5}, "only 4 combination"),
        ({"shape": "2x2x2", "min_seen": 3}, "would see 4 of 8"),
        ({"shape": "2x2x2", "divergence": 0.9}, "nearest has 0.500"),
        ({"shape": "2x2x2", "alpha": 1}, "alpha"),
        ({"shape": "2x2x2", "count": 0}, "at least 1"),
        ({"shape": "7x7x7x7"}, "up to 1,500 .* 2,401.*--divergence random"),
        ({"shape": "100x100"}, "up to 5,000"),
    ],
)
def test_an_impossible_request_gets_the_reason(options, reason):
    with pytest.raises(mctg.MctgError, match=reason):
        mctg.splits(**options)


def test_a_grid_too_large_for_the_acd_search_has_the_splits_that_the_refusal_offers():
    [half] = mctg.splits(shape="7x7x7x7", divergence="random", count=1)
    [one] = mctg.splits(shape="7x7x7x7", protocol="hold-out", count=1)
    assert (len(half.seen), len(one.unseen)) == (1200, 1)


def test_the_search_reports_each_restart(monkeypatch):
    totals, steps = [], []

    def progress(label, total):
        totals.append(total)
        return contextlib.nullcontext(steps.append)

    monkeypatch.setattr("mctg.protocols.search.progress", progress)
    mctg.splits(shape="3x3x3", count=1)
    assert totals == [sum(steps)] == [len(steps)]


def test_a_data_sets_own_file_is_used_unless_an_option_asks_otherwise(corpus, tmp_path):
    write_lines(tmp_path / "gen.jsonl", records_of(corpus, "review"))
    written = mctg.splits(tmp_path, divergence="min", count=2, out=tmp_path / "unseen.jsonl")
    assert [(r["mode"], r["idx"]) for r in read_lines(tmp_path / "unseen.jsonl")] == [
        ("ACD", "-0"),
        ("ACD", "-1"),
    ]
    assert [(s.seen, s.optimal) for s in mctg.splits(tmp_path)] == [
        (s.seen, False) for s in written
    ]
    assert mctg.splits(tmp_path, fresh_splits=True)[0].divergence > 0.5
    past = [corpus.grid.named(c) for c in corpus.cells if "past" in c]
    write_lines(tmp_path / "unseen.jsonl", [{"mode": "ACD", "unseen_combs": past}])
    with pytest.raises(mctg.MctgError, match=r"Line 1 .* not eligible.* tense=past"):
        mctg.splits(tmp_path)


def test_export_gives_another_trainer_only_seen_rows(table, tmp_path):
    [split] = mctg.splits(table, count=1, export=tmp_path / "out")
    rows = read_lines(tmp_path / "out" / "acd-0" / "train.jsonl")
    requests = read_lines(tmp_path / "out" / "acd-0" / "requests.jsonl")
    assert {tuple(row.values())[1:] for row in rows} == set(split.seen)
    assert sum(r["samples"] for r in requests if r["side"] == "unseen") == 402


@needs_real_data
def test_the_official_splits_have_their_recorded_divergence():
    assert [(s.divergence, s.optimal) for s in mctg.splits(REAL_DATA / "Yelp")] == [(0.5, True)] * 2


def test_confounded_aspects_leave_cells_undetermined():
    grid = Grid.from_shape("2x2")
    diagonal, rest = [("a0", "b0"), ("a1", "b1")], [("a0", "b1"), ("a1", "b0")]
    assert diagnostics.confounded_aspects(grid, diagonal) == [("a", "b")]
    assert diagnostics.undetermined(grid, diagonal, rest) == rest
    assert diagnostics.undetermined(grid, diagonal + rest[:1], rest[1:]) == []


@given(st.sets(st.sampled_from(GRID.combinations()), min_size=1, max_size=6).map(sorted))
def test_the_cells_worth_collecting_are_enough_and_none_is_spare(filled):
    empty = [c for c in GRID.combinations() if c not in filled]
    chosen = diagnostics.worth_collecting(GRID, filled, empty)
    rank = np.linalg.matrix_rank(space.attribute_matrix(GRID, filled))
    assert not diagnostics.undetermined(GRID, filled + chosen, empty)
    assert rank + len(chosen) == 1 + sum(n - 1 for n in GRID.shape)
