"""Score the texts of bundles as a run scores its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mctg.benchmark.executors import InProcess, execute
from mctg.benchmark.joined import joined_rows
from mctg.benchmark.plan import Plan
from mctg.benchmark.sources import run_data
from mctg.bundles.file import Bundle
from mctg.bundles.packing import LOCAL
from mctg.core.config import SECTIONS, Config, Overrides, merge_overrides
from mctg.core.errors import MctgError
from mctg.core.jobs import in_order
from mctg.core.progress import log
from mctg.core.run_folder import RunFolder
from mctg.core.storage import PathLike
from mctg.data.dataset import Dataset
from mctg.data.named.catalogue import PAPER, named
from mctg.protocols.builders import SplitSet
from mctg.protocols.split import Split

_FLAGS = {
    "judge.model": "--judge-model FOLDER",
    "perplexity.model": "--perplexity-model FOLDER",
    "natural.sense_model": "-O natural.sense_model=FOLDER",
}


@dataclass(frozen=True)
class Means:
    """What the user has here in place of what a run or a bundle names."""

    data: Sequence[Any] = ()
    judge: PathLike | None = None
    options: Overrides = field(default_factory=dict)
    device: str = "auto"


def rescored(
    folder: RunFolder,
    host: Mapping[str, Any],
    bundles: Sequence[Bundle],
    means: Means,
    taken: Sequence[str] = (),
    reuse: bool = True,
) -> dict[str, Any]:
    """The `methods` and `cells` of the bundles' rows, scored in `folder` on the data and splits
    of the manifest `host`, and the `scoring` and `scorers` that they had."""
    Config.of(means.options).check_used([], [])
    rows, plans = joined_rows(bundles, taken), []
    for name, dataset in run_data(host, means.data).items():
        setup, cells = host["setups"][name], [c for c in host["cells"] if c["dataset"] == name]
        config, pins = _config(setup["options"], means.options), dict(host["revisions"])
        bases = {k: basis for cell in cells for k, basis in cell.get("bases", {}).items()}
        plan = Plan(config, [], {}, [], pins, joined=rows, reuse=reuse, lent=bases)
        judge = _judge(setup, means, own=bool(taken))
        plan.add(replace(dataset, name=name), _splits(dataset, cells), judge)
        if taken and plan.datasets[name]["judge_job"] != host["datasets"][name]["judge_job"]:
            raise MctgError(
                f"The judge of {name}, or its text, is no longer the one that scored the run. "
                "Run its `mctg bench` command again."
            )
        plans.append(plan)
    trials = [trial for plan in plans for trial in plan.trials]
    for label, row in rows.items():
        if not (count := sum(trial.method == label for trial in trials)):
            raise MctgError(
                f"{label} in {row.trials[0][0].name} was run on other rows, descriptions or splits "
                "than it is to be compared on. Use one split for both, as --suite does."
            )
        if count < len(row.trials):
            log.warning(
                f"{len(row.trials) - count} trial(s) of {label} are of other data or splits."
            )
    targets = [job for trial in trials for job in trial.targets]
    pending = in_order(targets, [job.name for job in in_order(targets) if folder.is_done(job.name)])
    for plan in plans:
        plan.check(pending, means.device)
    if failures := execute(pending, folder, InProcess(folder, means.device)).failures:
        raise MctgError(f"The texts could not be scored: {next(iter(failures.values()))}")
    planned = plans[0].to_json()
    return {
        **{key: planned[key] for key in ("scoring", "scorers")},
        "methods": {label: row.about for label, row in rows.items()},
        "cells": [trial.to_json() for trial in trials],
    }


def _config(stored: Overrides, given: Overrides) -> Config:
    """A bundle is a stranger's, so it may set the built-in scorers but never name another."""
    tables = {name: stored.get(name, {}) for name in SECTIONS}
    known = {name: {k: v for k, v in t.items() if k != "scorer"} for name, t in tables.items()}
    config = Config(known, merge_overrides(given))
    for setting, flag in _FLAGS.items():
        section, name = setting.split(".")
        if (model := str(config.section(section).get(name))).startswith(LOCAL):
            raise MctgError(
                f"These texts were scored with a model in the folder {model.removeprefix(LOCAL)} "
                f"of another machine. Name your copy of it with {flag}."
            )
    return config


def _judge(setup: Mapping[str, Any], means: Means, own: bool) -> PathLike | None:
    if (judge := means.judge or setup["judge"]) is None:
        return None
    if not (means.judge or own or judge == PAPER or named(judge)):
        raise MctgError("These texts were scored by a saved judge. Name your copy with --judge.")
    return judge


def _splits(dataset: Dataset, cells: Sequence[Mapping[str, Any]]) -> list[SplitSet]:
    stored = {(cell["split"]["protocol"], cell["split"]["index"]): cell["split"] for cell in cells}
    splits = [Split.from_json(dataset.grid, one) for one in stored.values()]
    return [SplitSet(split.protocol, [split], 1, origin="") for split in splits]
