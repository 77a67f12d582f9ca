"""`mctg.tune`: choose a method's settings on the seen side of a benchmark."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mctg.benchmark.api import as_datasets, bench, distinct, protocol_names
from mctg.benchmark.candidates import Candidate, SeenSide, as_rows, candidates, tuning_scope
from mctg.benchmark.config_file import (
    anchored_judges,
    check_replaceable,
    config_text,
    with_anchored_method,
    with_anchored_scorers,
    write_config,
)
from mctg.core.config import Overrides, merge_overrides
from mctg.core.errors import MctgError, require_at_least
from mctg.core.progress import log
from mctg.core.storage import PathLike, check_new_folder
from mctg.protocols.builders import SplitOptions
from mctg.reporting.results import Results
from mctg.scoring.measures import whole_mean

SCORE, TIE_BREAK = "usable", "natural"
_SCORERS = {"natural.enabled": True, "duplicates.enabled": True, "worth.enabled": False}
CONFIG, RUN = "bench.toml", "candidates"


@dataclass(frozen=True)
class TuneResult:
    """What `mctg.tune` returns. Its fields are the keys of `--json`."""

    candidates: list[dict[str, Any]] = field(repr=False)
    """In the order tried, each with its `settings`, its `score` and the `rows` behind that."""
    best: dict[str, Any] | None
    """The winner's settings; None after a dry run, or while other shards are unfinished."""
    config: str | None
    """The path of the config that runs the winner."""
    held_out: list[dict[str, Any]] = field(repr=False)
    notes: list[str] = field(repr=False)
    jobs: dict[str, int]
    plan: list[Mapping[str, Any]] = field(repr=False)


def tune(
    data: Any,
    method: str,
    tries: Mapping[str, Sequence[Any]],
    protocols: str | Sequence[str] = ("acd",),
    *,
    out: PathLike,
    folds: int = 1,
    preset: str = "small",
    options: Overrides | None = None,
    max_splits: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    judge: PathLike | None = None,
    texts: Mapping[str, PathLike] | None = None,
    other_judges: Mapping[str, PathLike] | None = None,
    **more: Any,
) -> TuneResult:
    """Score each way to take one value of every setting in `tries`, and write a config with which
    `mctg.bench` runs the best.

    The other arguments are those of `mctg.bench`. Each of `folds` holds some combinations out of
    the seen side of its splits, and no unseen combination's text is read. `judge`, `texts` and
    `other_judges` may have met such text, so they only pass into the config.
    """
    require_at_least(1, folds=folds, max_splits=max_splits)
    folder, options = Path(out).resolve(), merge_overrides(options)
    if not (folder / RUN).is_dir():
        check_new_folder(folder)
    check_replaceable(folder / CONFIG)
    if judge is not None and not Path(judge).is_dir():
        raise MctgError(f"{judge} is not a judge's folder. Check the path, or leave --judge out.")
    tried = candidates(method, tries, preset, options)
    splitting = {name: more.pop(name) for name in SplitOptions.model_fields if name in more}
    how, datasets = SplitOptions.parse(splitting, "split"), as_datasets(data)
    scope = tuning_scope(datasets, protocol_names(protocols), how, max_splits)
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
        "judge": judge and Path(judge).resolve(),
        "out": folder / "bench",
        "texts": {label: Path(file).absolute() for label, file in (texts or {}).items()} or None,
        "other_judges": anchored_judges(other_judges or {}) or None,
        "scorers": scorers or None,
    }
    anchored = with_anchored_scorers(scorers, with_anchored_method(method, options))
    configs = [
        config_text(final | {"options": merge_overrides(anchored, {method: c.table})}, folder)
        for c in tried
    ]
    for note in notes:
        log.warning(note)

    own = {name: value for name, value in options.items() if name not in (other_judges or {})}
    labels, rows = [c.label for c in tried], as_rows(method, tried, merge_overrides(own, _SCORERS))
    shared |= {"out": folder / RUN, "options": rows, "max_splits": folds, **more}
    runs = _run(scope.sides, labels, how.split_seed, shared)
    scored = [_scored(candidate, scope.sides, runs) for candidate in tried]
    waiting = more.get("dry_run") or (more.get("shard") and any(run.missing for run in runs))
    best = None if waiting else _best(scored)
    if best is not None:
        write_config(folder / CONFIG, configs[best], datasets)
        notes += (doubts := _doubts(scored[best], scored))
        for note in doubts:
            log.warning(note)
    jobs: Counter[str] = Counter()
    for run in runs:
        jobs.update(run.jobs)
    return TuneResult(
        candidates=scored,
        best=None if best is None else tried[best].settings,
        config=None if best is None else str(folder / CONFIG),
        held_out=_held_out(runs, labels[0], seed),
        notes=notes,
        jobs=dict(jobs),
        plan=[job for run in runs for job in run.plan],
    )


def _run(
    sides: Sequence[SeenSide], labels: Sequence[str], seed: int | None, arguments: Mapping[str, Any]
) -> list[Results]:
    """The folds are Hold-Out splits of each seen side, which `bench` takes for a whole data set."""
    alike = defaultdict(list)
    for side in sides:
        alike[side.held_out].append(side.dataset)
    benches = [
        partial(bench, data, labels, "hold-out" if k else "original", k=k or None, split_seed=seed)
        for k, data in alike.items()
    ]
    for later in benches[1:]:  # A plan that cannot be met is refused before the first one runs.
        later(**{**arguments, "dry_run": True})
    return [run(**arguments) for run in benches]


def _scored(
    candidate: Candidate, sides: Sequence[SeenSide], runs: Sequence[Results]
) -> dict[str, Any]:
    """Its score is the mean over the data sets, and None unless all of its runs have finished."""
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
