"""`mctg.bench` and `mctg.demo`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from mctg.benchmark.cluster import Cluster
from mctg.benchmark.data_entry import listed
from mctg.benchmark.executors import Executor, InProcess, Workers, execute
from mctg.benchmark.joined import joined_rows
from mctg.benchmark.plan import Plan
from mctg.benchmark.suite_run import as_suite, suite_splits
from mctg.benchmark.variants import SplitSettings, sweep_rows
from mctg.chat.ledger import Ledger
from mctg.core.config import Config, Overrides
from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import match_name
from mctg.core.jobs import Caps, Job, in_order
from mctg.core.progress import log
from mctg.core.run_folder import RunFolder
from mctg.core.storage import PathLike, remove
from mctg.data.dataset import Dataset, as_dataset
from mctg.lm.device import pick_device
from mctg.protocols.api import dataset_splits
from mctg.protocols.builders import SplitOptions
from mctg.protocols.split import PROTOCOLS
from mctg.reporting.api import only_methods, write_page
from mctg.reporting.results import Results
from mctg.suites.suite import Suite

DEMO_METHODS = ("compose", "ctrl", "keywords", "nearest-seen", "real-text")


def bench(
    data: Any = None,
    methods: str | Sequence[str] = (),
    protocols: str | Sequence[str] | None = None,
    *,
    out: PathLike,
    suite: PathLike | None = None,
    preset: str | None = None,
    options: Overrides | None = None,
    max_splits: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    judge: PathLike | None = None,
    texts: Mapping[str, PathLike] | None = None,
    scorers: str | Sequence[str] = (),
    other_judges: Mapping[str, PathLike] | None = None,
    reader: PathLike | None = None,
    baseline: str | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    split_settings: Sequence[Mapping[str, Any]] = (),
    device: str = "auto",
    workers: int = 1,
    ray: str | None = None,
    ray_gpus: float | None = None,
    ray_cpus: int = 1,
    shard: str | None = None,
    dry_run: bool = False,
    checkpoint_seconds: float = 120,
    max_requests: int | None = None,
    max_total_tokens: int | None = None,
    **split_options: Any,
) -> Results:
    """Train, generate and score each method on each split of each protocol and data set.

    `data` is one data set or a list of them. Jobs that `out` already holds are reused. A job
    that fails is counted in `jobs["failed"]` and does not stop the others. `texts` adds rows from
    files that another tool generated, `scorers` adds measures, and `other_judges` puts judges
    beside the main one. `reader` is a chat model that reads a sample of each row, `baseline` the
    row that all others are compared with, and `sweep` gives the values of a setting that each make
    a row. `split_settings` is what `mctg.tune` chose for each split. docs/runs.md has the rest.

    The protocol is `acd` and the preset `small` by default. A `suite` fixes those, the data and the
    splits, and brings its baselines; `data` may then name some of its data sets.
    """
    require_at_least(1, max_splits=max_splits, seeds=seeds, workers=workers, ray_cpus=ray_cpus)
    require_at_least(0, ray_gpus=ray_gpus, checkpoint_seconds=checkpoint_seconds)
    require_at_least(1, max_requests=max_requests, max_total_tokens=max_total_tokens)
    if ray and workers > 1:
        raise MctgError("--ray and --workers are two ways to run the same jobs. Choose one.")
    pick_device(device)
    folder = RunFolder(
        Path(out).resolve(), checkpoint_seconds, Caps(max_requests, max_total_tokens)
    )
    folder.check()
    labels, imports = distinct(methods), {k: str(v) for k, v in (texts or {}).items()}
    if not labels and "model" in Config.of(options).overrides:
        labels = ["in-context"]
    if not labels and not imports and suite is None:
        raise MctgError("Name at least one method with --method; `mctg methods` lists them.")
    if twice := set(labels) & set(imports):
        raise MctgError(f"{min(twice)} names both a method and imported texts. Rename the texts.")
    how, fixed = SplitOptions.parse(split_options, "split"), None
    if suite is None:
        preset, names = preset or "small", protocol_names("acd" if protocols is None else protocols)
        datasets = [
            (d, [dataset_splits(d, p, how, max_splits) for p in names]) for d in as_datasets(data)
        ]
    else:
        fixed = Suite.find(suite)
        given = {"protocol": protocols, "preset": preset, "max_splits": max_splits}
        datasets = suite_splits(fixed, data, given | split_options)
        preset = fixed.about.preset

    labels, options, swept = sweep_rows(labels, sweep or {}, preset, options)
    config, repeats, stored = Config.load(preset, options), range(seed, seed + seeds), {}
    if fixed:
        config, taken = fixed.config(options), [*labels, *imports, *folder.labels(joined=False)]
        stored = joined_rows(fixed.baselines(), taken, {0, *repeats}, "stored")
    if baseline is not None:
        baseline = match_name("baseline", baseline, [*labels, *imports, *stored, *folder.labels()])
    plan = Plan(
        config,
        labels,
        imports,
        repeats,
        folder.revisions() | (fixed.about.revisions if fixed else {}),
        added_scorers=distinct(scorers),
        other_judges={label: str(source) for label, source in (other_judges or {}).items()},
        reader=None if reader is None else str(reader),
        swept=swept,
        per_split=[SplitSettings.parse(one, "split_settings") for one in split_settings],
        joined=stored,
    )
    for dataset, split_sets in datasets:
        plan.add(dataset, split_sets, judge)
    if not plan.trials:
        raise MctgError("This suite has no baselines for that data. Name a method with --method.")
    targets = _share([job for trial in plan.trials for job in trial.targets], shard)
    jobs = in_order(targets)
    pending = in_order(targets, done=[job.name for job in jobs if folder.is_done(job.name)])
    manifest = {"preset": preset, **plan.to_json()}
    if fixed:
        manifest = as_suite(manifest, fixed, plan, judge)
    waiting = {job.name for job in pending}
    shown = [{"job": j.name, "label": repr(j), "done": j.name not in waiting} for j in jobs]
    ran, failed, chatting = 0, 0, [job for job in pending if job.chats]
    if folder.caps != Caps() and not any(job.chats for job in jobs):
        raise MctgError(
            "--max-requests and --max-total-tokens limit a chat model, and this run has none."
        )
    if not dry_run:
        with _charged_checks(folder) if chatting else nullcontext():
            plan.check(pending, device)
        executor: Executor = InProcess(folder, device)
        if pending and ray:
            executor = Cluster(folder, ray, ray_gpus, ray_cpus)
        elif pending and workers > 1:
            executor = Workers(folder, device, workers)
        said = (n for t in plan.trials for n in (*t.warnings, t.about.get("unranked")))
        for note in dict.fromkeys(filter(None, said)):
            log.warning(note)
        folder.record(manifest)
        outcome = execute(pending, folder, executor)
        ran, failed = outcome.ran, len(outcome.failures)
        if baseline not in (None, *folder.labels()):
            log.warning(f"The baseline {baseline} cannot be compared with these rows. Run it too.")
            baseline = None
        write_page(folder, baseline)
        if baseline not in (None, *manifest["methods"]):
            manifest = only_methods(folder.manifest(), [str(baseline), *manifest["methods"]])
    reused = len(jobs) - (len(pending) if dry_run else ran + failed)
    counts = {"ran": ran, "reused": reused, "failed": failed}
    results = replace(Results.read(folder, manifest), jobs=counts, baseline=baseline)
    if not dry_run:
        return results
    return replace(results, plan=shown, estimate=_total([j.estimate(device) for j in chatting]))


@contextmanager
def _charged_checks(folder: RunFolder) -> Iterator[None]:
    """A check may send a request. If it is refused free of charge, no new folder is left."""
    new, paid = not folder.path.exists(), True
    try:
        with Ledger.open(folder) as ledger:
            try:
                yield
            except MctgError:
                paid = bool(ledger.usage()["tokens"])
                raise
    finally:
        if new and not paid:
            remove(folder.path)


def _total(estimates: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
    """A price is given only if every model's is known."""
    parts = {name: [one[name] for one in estimates] for one in estimates[:1] for name in one}
    return {name: None if None in each else sum(each) for name, each in parts.items()} or None


def demo(
    out: PathLike = "runs/demo", *, options: Overrides | None = None, device: str = "auto"
) -> Results:
    """Benchmark the sample corpus on one ACD split, at the preset `demo`."""
    return bench(
        "sample", DEMO_METHODS, out=out, preset="demo", options=options, max_splits=1, device=device
    )


def distinct(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def protocol_names(protocols: str | Sequence[str]) -> list[str]:
    names = distinct([match_name("protocol", name, PROTOCOLS) for name in distinct(protocols)])
    if not names:
        raise MctgError(f"Name at least one protocol: {', '.join(PROTOCOLS)}.")
    return names


def as_datasets(data: Any) -> list[Dataset]:
    datasets = [as_dataset(one) for one in listed(data)]
    names = [dataset.name for dataset in datasets]
    if not names or len(set(names)) < len(names):
        raise MctgError("Give a --suite, or one or more data sets whose names differ.")
    return datasets


def _share(targets: Sequence[Job], shard: str | None) -> Sequence[Job]:
    """Every Nth chain of jobs. Chains that start from the same training stay together."""
    if shard is None:
        return targets
    found = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not found or int(found[1]) >= int(found[2]):
        raise MctgError(
            f"Cannot read --shard {shard}. Write I/N with I from 0 to N - 1, as in 0/4."
        )
    starts = [in_order([target.needs["texts"]])[0].name for target in targets]
    ours = set(list(dict.fromkeys(starts))[int(found[1]) :: int(found[2])])
    return [target for target, start in zip(targets, starts) if start in ours]
