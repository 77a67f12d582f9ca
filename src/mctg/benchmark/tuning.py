"""`mctg.tune`: choose a method's settings on the seen side of a benchmark."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mctg.benchmark.api import as_datasets, bench, distinct, protocol_names
from mctg.benchmark.config_file import (
    anchored_judges,
    check_replaceable,
    config_text,
    with_anchored_method,
    with_anchored_scorers,
    write_config,
)
from mctg.benchmark.seen_sides import Scope, SeenSide, tuning_scope, unspared
from mctg.benchmark.variants import Candidate, SplitSettings, as_rows, candidates
from mctg.core.config import Overrides, merge_overrides
from mctg.core.errors import MctgError, require_at_least
from mctg.core.progress import log
from mctg.core.run_folder import READER
from mctg.core.storage import PathLike, check_new_folder
from mctg.data.named.catalogue import PAPER, named
from mctg.protocols.api import dataset_splits
from mctg.protocols.builders import SplitOptions
from mctg.reporting.results import Results
from mctg.scoring.measures import whole_mean

SCORE, TIE_BREAK = "usable", "natural"
_SCORERS = {"natural.enabled": True, "duplicates.enabled": True, "worth.enabled": False}
CONFIG, RUN, SPLIT_RUNS = "bench.toml", "candidates", "splits"


@dataclass(frozen=True)
class TuneResult:
    """What `mctg.tune` returns. Its fields are the keys of `--json`."""

    candidates: list[dict[str, Any]] = field(repr=False)
    """In the order tried, each with its `settings`, its `score` and the `rows` behind that."""
    best: dict[str, Any] | None
    """The winner's settings; None after a dry run, or while other shards are unfinished.
    With `per_split`, it has each split's under a name such as `yelp acd:0`, as candidates do."""
    config: str | None
    """The path of the config that runs the winner."""
    held_out: list[dict[str, Any]] = field(repr=False)
    notes: list[str] = field(repr=False)
    jobs: dict[str, int]
    plan: list[Mapping[str, Any]] = field(repr=False)


@dataclass(frozen=True)
class _Contest:
    """The seen sides on which one winner is chosen, and the split that it is for, if only one."""

    sides: Sequence[SeenSide]
    place: Mapping[str, str]

    @property
    def name(self) -> str:
        return "{dataset} {split}".format_map(self.place) if self.place else ""


def tune(
    data: Any,
    method: str,
    tries: Mapping[str, Sequence[Any]],
    protocols: str | Sequence[str] = ("acd",),
    *,
    out: PathLike,
    folds: int = 1,
    per_split: bool = False,
    preset: str = "small",
    options: Overrides | None = None,
    max_splits: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    judge: PathLike | None = None,
    texts: Mapping[str, PathLike] | None = None,
    other_judges: Mapping[str, PathLike] | None = None,
    reader: str | None = None,
    baseline: str | None = None,
    **more: Any,
) -> TuneResult:
    """Score each way to take one value of every setting in `tries`, and write a config with which
    `mctg.bench` runs the best.

    The other arguments are those of `mctg.bench`. Each of `folds` holds some combinations out of
    the seen side of its splits, and no unseen combination's text is read. With `per_split`, each
    split gets its own winner. `judge`, `texts` and `other_judges` may have met unseen text, and the
    `reader` is to rank the result, so they only pass into the config.
    """
    require_at_least(1, folds=folds, max_splits=max_splits)
    folder, options = Path(out).resolve(), merge_overrides(options)
    if not (folder / RUN).is_dir() and not (folder / SPLIT_RUNS).is_dir():
        check_new_folder(folder)
    check_replaceable(folder / CONFIG)
    if more.pop("suite", None):
        raise MctgError("`tune` takes data sets, and not a suite. Name those of the suite.")
    if judge is not None and not (Path(judge).is_dir() or judge == PAPER or named(judge)):
        raise MctgError(f"{judge} is not a judge's folder. Check the path, or leave --judge out.")
    if more.pop("sweep", None) or more.pop("split_settings", None):
        raise MctgError("`tune` chooses the settings itself. Give their values with --try alone.")
    tried = candidates(method, tries, preset, options)
    splitting = {name: more.pop(name) for name in SplitOptions.model_fields if name in more}
    how, datasets = SplitOptions.parse(splitting, "split"), as_datasets(data)
    names = protocol_names(protocols)
    if per_split:
        contests = [
            _Contest([SeenSide.of(d, split.seen)], SplitSettings.place(d.name, split))
            for d in datasets
            for protocol in names
            for split in dataset_splits(d, protocol, how, max_splits).splits
        ]
        sides = [contest.sides[0] for contest in contests]
        scope = Scope(sides, names, max_splits, list(dict.fromkeys(unspared(sides))))
    else:
        scope = tuning_scope(datasets, names, how, max_splits)
        contests = [_Contest(scope.sides, {})]
    notes = list(scope.notes)
    if judge is not None:
        notes.append("The given judge may know unseen text, so only the config uses it.")
    shared: dict[str, Any] = {"preset": preset, "seed": seed, "seeds": seeds}
    scorers = distinct(more.get("scorers", ()))
    final = {
        "data": datasets,
        "methods": [method],
        "protocols": scope.protocols,
        "max_splits": scope.max_splits,
        **how.model_dump(exclude_defaults=True),
        **shared,
        "judge": judge and anchored_judges({"": judge})[""],
        "out": folder / "bench",
        "texts": {label: Path(file).absolute() for label, file in (texts or {}).items()} or None,
        "other_judges": anchored_judges(other_judges or {}) or None,
        "scorers": scorers or None,
        "reader": reader and anchored_judges({READER: reader})[READER],
        "baseline": baseline,
    }
    anchored = with_anchored_scorers(scorers, with_anchored_method(method, options))

    def config(winners: Sequence[Candidate]) -> str:
        if not per_split:
            chosen = merge_overrides(anchored, {method: winners[0].table})
            return config_text(final | {"options": chosen}, folder)
        each = [
            {"method": method, **c.place, "options": w.table} for c, w in zip(contests, winners)
        ]
        return config_text(final | {"options": anchored, "split_settings": each}, folder)

    for candidate in tried:  # A setting that no config can hold is refused before any work.
        config([candidate])
    for note in notes:
        log.warning(note)

    own = {k: v for k, v in options.items() if k not in (READER, *(other_judges or {}))}
    for cap in filter(more.get, ("max_requests", "max_total_tokens")):
        more[cap] //= len(contests)  # Each has a run folder of its own, which counts alone.
    labels, rows = [c.label for c in tried], as_rows(method, tried, merge_overrides(own, _SCORERS))
    shared |= {"options": rows, "max_splits": folds, **more}
    outcomes = _run(
        contests, folder / (SPLIT_RUNS if per_split else RUN), labels, how.split_seed, shared
    )
    runs = [run for outcome in outcomes for run in outcome]
    scored = [
        [_scored(candidate, contest, outcome) for candidate in tried]
        for contest, outcome in zip(contests, outcomes)
    ]
    waiting = more.get("dry_run") or (more.get("shard") and any(run.missing for run in runs))
    places = [place for place in map(_best, scored) if place is not None]
    best = None
    if not waiting and len(places) == len(contests):
        write_config(folder / CONFIG, config([tried[place] for place in places]), datasets)
        best = {contest.name: tried[place].settings for contest, place in zip(contests, places)}
        for contest, each, place in zip(contests, scored, places):
            for doubt in _doubts(each[place], each):
                notes.append(f"{contest.name}: {doubt}" if per_split else doubt)
                log.warning(notes[-1])
    jobs: Counter[str] = Counter()
    for run in runs:
        jobs.update(run.jobs)
    return TuneResult(
        candidates=[one for each in scored for one in each],
        best=best if per_split else best and best[""],
        config=str(folder / CONFIG) if best else None,
        held_out=_held_out(runs, labels[0], seed),
        notes=notes,
        jobs=dict(jobs),
        plan=[job for run in runs for job in run.plan],
    )


def _run(
    contests: Sequence[_Contest],
    folder: Path,
    labels: Sequence[str],
    seed: int | None,
    arguments: Mapping[str, Any],
) -> list[list[Results]]:
    """The folds are Hold-Out splits of each seen side, which `bench` takes for a whole data set."""
    benches = []
    for contest in contests:
        alike = defaultdict(list)
        for side in contest.sides:
            alike[side.held_out].append(side.dataset)
        run = partial(bench, out=folder / re.sub("[ :]", "-", contest.name), split_seed=seed)
        benches.append(
            [
                partial(run, data, labels, "hold-out" if k else "original", k=k or None)
                for k, data in alike.items()
            ]
        )
    # A plan that cannot be met is refused before the first one runs.
    for later in [run for each in benches for run in each][1:]:
        later(**{**arguments, "dry_run": True})
    return [[run(**arguments) for run in each] for each in benches]


def _scored(candidate: Candidate, contest: _Contest, runs: Sequence[Results]) -> dict[str, Any]:
    """Its score is the mean over the data sets, and None unless all of its runs have finished."""
    sides = contest.sides
    wanted = {side.dataset.name: "unseen" if side.held_out else "seen" for side in sides}
    rows = [
        row
        for run in runs
        for row in run.rows
        if row["method"] == candidate.label and row["side"] == wanted[row["dataset"]]
    ]
    whole = len(rows) == len(sides) and not any(row["missing_runs"] for row in rows)
    score = whole_mean(row[SCORE] for row in rows) if whole else None
    return {
        **({"split": contest.name} if contest.name else {}),
        "settings": candidate.settings,
        "score": score and round(score, 4),
        "interval": rows[0].get(f"{SCORE}_interval") if whole and len(rows) == 1 else None,
        "rows": rows,
    }


def _best(scored: Sequence[Mapping[str, Any]]) -> int | None:
    """A tie goes to the more natural texts, never to accuracy, which junk can have."""
    ranks = {
        i: (one["score"], sum(row[TIE_BREAK] for row in one["rows"]))
        for i, one in enumerate(scored)
        if one["score"] is not None
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def _doubts(best: Mapping[str, Any], scored: Sequence[Mapping[str, Any]]) -> list[str]:
    rivals = [one["score"] for one in scored if one is not best]
    doubts = []
    if None in rivals:
        doubts.append(f"{rivals.count(None)} candidate(s) failed, and had no part in the choice.")
    if not best["score"]:
        doubts.append("No candidate wrote a usable text, so the choice means little. Try others.")
    elif best["interval"] and any(s is not None and s >= best["interval"][0] for s in rivals):
        doubts.append("Another candidate scores within the best one's interval.")
    return doubts


def _held_out(runs: Sequence[Results], label: str, seed: int) -> list[dict[str, Any]]:
    return [
        {"dataset": cell["dataset"], "combinations": cell["split"]["unseen"]}
        for run in runs
        for cell in run.manifest["cells"]
        if (cell["method"], cell["seed"]) == (label, seed)
    ]
