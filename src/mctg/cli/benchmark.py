"""The commands `bench`, `demo` and `tune`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import mctg
from mctg.chat.ledger import in_words
from mctg.cli.options import (
    PRESET_NAMES,
    Baseline,
    DataFlags,
    Device,
    Json,
    MaxRequests,
    MaxTotalTokens,
    SettingFlags,
    SplitFlags,
    SuiteName,
    pairs,
    parse_options,
)
from mctg.cli.output import cell_name, print_json, print_table, say
from mctg.core.config import merge_overrides
from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.reporting.table import ReportTable, percent

if TYPE_CHECKING:
    from mctg.benchmark.tuning import TuneResult


def _scale(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Scale", **more)


@dataclass(frozen=True)
class PlanFlags:
    """What a benchmark runs. `tune` takes the same flags."""

    protocol: Annotated[
        list[str] | None,
        Option(help="original, hold-out, acd (the default) or few-shot. Repeatable."),
    ] = None
    preset: Annotated[str | None, Option(help=f"{PRESET_NAMES}; small is the default.")] = None
    max_splits: Annotated[int | None, Option(help="Run only each protocol's first N.")] = None
    seed: Annotated[int | None, Option(help="The first training seed (0).")] = None
    seeds: Annotated[int | None, Option(help="Repeat training with N seeds (1).")] = None
    judge: Annotated[str | None, Option(help="A saved judge, or paper for the authors' own.")] = (
        None
    )
    texts: Annotated[
        list[str] | None, Option(metavar="LABEL=FILE", help="A row of another tool's texts.")
    ] = None
    scorer: Annotated[
        list[str] | None, Option(help="A further scorer, such as file.py:Class. Repeatable.")
    ] = None
    other_judge: Annotated[
        list[str] | None,
        Option(
            metavar="LABEL=SOURCE",
            help="A further judge: a saved one, an encoder to train, or a chat model. Repeatable.",
        ),
    ] = None
    reader: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="A chat model to read a sample of each row: PROVIDER/NAME, URL or hub id.",
        ),
    ] = None
    baseline: Baseline = None

    def arguments(
        self,
        data: list[str],
        methods: list[str] | None,
        out: Path | None,
        reading: DataFlags,
        splitting: SplitFlags,
        tuning: SettingFlags,
        suite: str | None = None,
    ) -> dict[str, Any]:
        """The arguments of `mctg.bench`: the flags, over those of any config file."""
        if any(name.endswith(".toml") for name in data):
            if len(data) > 1 or reading != DataFlags():
                raise MctgError("A config file names its own data and columns. Give it alone.")
            from mctg.benchmark.config_file import config_options

            arguments = mctg.read_config(data[0])
            arguments["options"] = config_options(arguments, methods, tuning.overrides())
        elif suite:
            if reading != DataFlags():
                raise MctgError("A suite names its own data and columns. Leave those flags out.")
            arguments = {"data": data}
        else:
            arguments = {"data": [reading.load(name) for name in data]}
        flags = {
            "methods": methods or None,
            "protocols": self.protocol or None,
            "out": out,
            "suite": suite,
            "preset": self.preset,
            "max_splits": self.max_splits,
            "seed": self.seed,
            "seeds": self.seeds,
            "judge": self.judge,
            "texts": pairs(self.texts, "--texts", "mine=texts.jsonl") or None,
            "scorers": self.scorer or None,
            "other_judges": pairs(self.other_judge, "--other-judge", "big=roberta-base") or None,
            "reader": self.reader,
            "baseline": self.baseline,
            "options": merge_overrides(arguments.get("options"), tuning.overrides()),
        }
        return arguments | {k: v for k, v in flags.items() if v is not None} | splitting.given()


@dataclass(frozen=True)
class ScaleFlags:
    dry_run: Annotated[bool, _scale("List the jobs, and run none.", "--dry-run")] = False
    workers: Annotated[int, _scale("Worker processes, one a device.")] = 1
    shard: Annotated[
        str | None, _scale("Run one share of the jobs; I starts at 0.", metavar="I/N")
    ] = None
    ray: Annotated[str | None, _scale("Run the jobs on this Ray cluster.", metavar="ADDRESS")] = (
        None
    )
    ray_gpus: Annotated[float | None, _scale("GPUs a job (1 if the cluster has any).")] = None
    ray_cpus: Annotated[int, _scale("CPUs a job.")] = 1
    checkpoint_seconds: Annotated[float, _scale("Time between training checkpoints.")] = 120
    max_requests: MaxRequests = None
    max_total_tokens: MaxTotalTokens = None


def bench(
    data: Annotated[list[str] | None, Argument(help="Data sets, or one CONFIG.toml.")] = None,
    *,
    suite: SuiteName = None,
    method: Annotated[
        list[str] | None, Option(help="A method or reference row. Repeatable.")
    ] = None,
    out: Annotated[Path | None, Option(help="The run folder.")] = None,
    sweep: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,C", help="A row for each value of a setting. Repeatable."),
    ] = None,
    planning: PlanFlags,
    device: Device = "auto",
    as_json: Json = False,
    scale: ScaleFlags,
    reading: DataFlags,
    splitting: SplitFlags,
    tuning: SettingFlags,
) -> None:
    """Compare methods on seen and unseen combinations. The same command resumes."""
    arguments = planning.arguments(data or [], method, out, reading, splitting, tuning, suite)
    if "out" not in arguments:
        raise MctgError("Name the run folder with --out.")
    if sweep:
        arguments["sweep"] = _values(sweep, "--sweep")
    results = mctg.bench(**arguments, device=device, **asdict(scale))
    if scale.dry_run and not as_json:
        show_plan(results.plan, results.jobs)
        if results.estimate:
            say(f"Chat models would take about {in_words(results.estimate)}.")
        return
    show(results, as_json)
    if not scale.dry_run:
        finish(results, Path(arguments["out"]))


def show_plan(plan: Sequence[Mapping[str, Any]], counts: Mapping[str, int]) -> None:
    for job in plan:
        say(f"{'done ' if job['done'] else 'to do'}  {job['job']:<25}  {job['label']}")
    say(f"{len(plan)} jobs, {counts['reused']} done.")


def show(results: "mctg.Results", as_json: bool) -> None:
    from mctg.reporting.headline_tables import headline_tables
    from mctg.reporting.run_tables import main_table

    if as_json:
        print_json(results.to_json())
        return
    for table in headline_tables(results):
        print_table(table)
    if any(results.averages(name).summary()["A_avg"] for name in results.manifest["methods"]):
        print_table(main_table(results))
    say("\n" + "\n".join(results.notes))


def finish(results: "mctg.Results", out: Path) -> None:
    counts = ", ".join(f"{count} {name}" for name, count in results.jobs.items())
    log.info(f"\nJobs: {counts}. Open {out / 'report.html'} for the full report.")
    if blank := sum(row["failed_texts"] for row in results.rows):
        log.warning(f"{blank} text(s) failed, and count as wrong.")
    if results.jobs["failed"]:
        log.error(f"The causes are in {out / 'failures'}. The same command tries those jobs again.")
        raise Exit(1)


def demo(
    *,
    out: Annotated[Path, Option(help="The run folder.")] = Path("runs/demo"),
    device: Device = "auto",
    as_json: Json = False,
    tuning: SettingFlags,
) -> None:
    """Benchmark the sample corpus on one split, in a few minutes."""
    results = mctg.demo(out, options=tuning.overrides(), device=device)
    show(results, as_json)
    for (_, method, _), runs in {} if as_json else results.runs.items():
        if runs and "training" in runs[0].record:
            say(f"\nThe first text of {method} for each combination that it never saw:")
            firsts = {cell_name(t.attributes): t for t in reversed(runs[0].sides["unseen"])}
            for name, text in reversed(firsts.items()):
                verdict = "" if all(text.hits.values()) else f" (judged {cell_name(text.verdict)})"
                say(f"  {name}: {' '.join(text.text.split())}{verdict}")
    finish(results, out)


def tune(
    data: Annotated[list[str], Argument(help="Data sets, or one CONFIG.toml.")],
    *,
    method: Annotated[list[str] | None, Option(help="The method to tune.")] = None,
    try_: Annotated[
        list[str] | None,
        Option("--try", metavar="KEY=A,B", help="A setting and its values. Repeatable."),
    ] = None,
    out: Annotated[Path, Option(help="A folder for the candidates' run and the config.")],
    folds: Annotated[int, Option(help="Hold combinations out in N ways.")] = 1,
    per_split: Annotated[
        bool, Option("--per-split", help="Tune each split on its own seen side.")
    ] = False,
    planning: PlanFlags,
    device: Device = "auto",
    as_json: Json = False,
    scale: ScaleFlags,
    reading: DataFlags,
    splitting: SplitFlags,
    tuning: SettingFlags,
) -> None:
    """Choose a method's settings on seen text alone, and write a config for `bench`."""
    tries = _values(try_, "--try")
    arguments = planning.arguments(data, method, out, reading, splitting, tuning)
    if len(methods := set(arguments.pop("methods", ()))) != 1:
        raise MctgError("Name one method with --method; `mctg methods` lists them.")
    arguments |= {"tries": tries, "folds": folds, "per_split": per_split}
    tuned = mctg.tune(**arguments, method=methods.pop(), device=device, **asdict(scale))
    if as_json:
        print_json(asdict(tuned))
    elif scale.dry_run:
        show_plan(tuned.plan, tuned.jobs)
    else:
        _show_candidates(tuned)
    if tuned.jobs["failed"]:
        failures = out / ("splits/*" if per_split else "candidates") / "failures"
        log.error(f"The causes are in {failures}. The same command tries those jobs again.")
        raise Exit(1)


def _values(entries: list[str] | None, flag: str) -> dict[str, list[Any]]:
    tries = {}
    for key, listed in pairs(entries, flag, "epochs=1,2").items():
        if listed.startswith(("[", "{")):  # Lists and tables have commas of their own.
            tries[key] = parse_options([f"{key}=[{listed}]"])[key]
        else:
            tries[key] = [value.strip() for value in listed.split(",")]
        if "" in tries[key]:
            raise MctgError(f"{flag} {key}={listed} has an empty value. Write it as in {key}=A,B.")
    return tries


def _show_candidates(tuned: "TuneResult") -> None:
    from mctg.benchmark.variants import shown

    keys = list(tuned.candidates[0]["settings"])
    by_split = ["split"] if "split" in tuned.candidates[0] else []
    best: Mapping[Any, Any] = (tuned.best or {}) if by_split else {None: tuned.best}
    rows = [
        [
            *(one[name] for name in by_split),
            *map(shown, one["settings"].values()),
            percent(one["score"], one["interval"]),
            "best" if one["settings"] == best.get(one.get("split")) else "",
        ]
        for one in tuned.candidates
    ]
    held = dict.fromkeys(cell_name(c) for fold in tuned.held_out for c in fold["combinations"])
    caption = f"Held out of the seen side: {', '.join(held) or 'nothing'}."
    names = [*by_split, *keys]
    print_table(ReportTable("Candidates", [*names, "Usable", ""], rows, len(names), caption))
    if tuned.config:
        say(f"\nRun the best with: mctg bench {tuned.config}")
    elif not tuned.jobs["failed"]:
        say("\nThe config is written once every shard has finished.")
