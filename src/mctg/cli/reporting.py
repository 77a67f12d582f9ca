"""The commands `report`, `verify` and `rate`."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import mctg
from mctg.cli.options import Baseline, Device, FileFlags, Json, Options, Overwrite, SettingFlags
from mctg.cli.output import print_json, print_table, say
from mctg.core.progress import log
from mctg.reporting.table import ReportTable, number


def _local(help: str) -> Any:
    return Option(help=help, rich_help_panel="Scoring again")


@dataclass(frozen=True)
class LocalFlags:
    """What a run or a bundle had in local files."""

    data: Annotated[list[str] | None, _local("Your copy of its table. Repeatable.")] = None
    judge_model: Annotated[str | None, _local("Your copy of its judge's encoder.")] = None
    perplexity_model: Annotated[str | None, _local("Your copy of its perplexity model.")] = None
    option: Options = None
    device: Device = "auto"

    def arguments(self) -> dict[str, Any]:
        models = self.judge_model, self.perplexity_model
        options = SettingFlags(None, None, *models, self.option).overrides()
        return {"data": self.data, "options": options, "device": self.device}


def report(
    runs: Annotated[
        list[Path], Argument(help="Run folders and bundles. The first run's judge scores them all.")
    ],
    *,
    format: Annotated[
        str | None,
        Option(help="html, markdown, latex, latex-tables or csv; by default, as --out ends."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="Without it, HTML goes into the run folder and the rest is printed."),
    ] = None,
    method: Annotated[
        list[str] | None, Option(help="Show only this method's rows. Repeatable.")
    ] = None,
    baseline: Baseline = None,
    intervals: Annotated[
        bool, Option("--intervals", help="Add intervals to CompMCTG's tables in LaTeX.")
    ] = False,
    plots: Annotated[
        Path | None, Option(metavar="DIR", help="Write every plot here, as PDF and SVG.")
    ] = None,
    bundle: Annotated[
        Path | None, Option(metavar="FILE", help="Write the run's rows as one portable zip.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    local: LocalFlags,
) -> None:
    """Render runs and bundles as a page, as tables or as plots, or write a bundle."""
    report = mctg.report(
        runs,
        format,
        out=out,
        overwrite=overwrite,
        methods=method or (),
        baseline=baseline,
        intervals=intervals,
        plots=plots,
        bundle=bundle,
        **local.arguments(),
    )
    for path in filter(None, (*report.plots, report.path, report.bundle)):
        log.info(f"Wrote {path}.")
    if as_json:
        written = {"out": report.path and str(report.path), "plots": list(map(str, report.plots))}
        written |= {"bundle": str(report.bundle)} if report.bundle else {}
        print_json({**written, **report.results.to_json()})
    elif not report.path and (format or not bundle):
        sys.stdout.buffer.write(report.text.encode())


def verify(
    bundle: Annotated[Path, Argument(help="A file from `report --bundle`.")],
    *,
    tolerance: Annotated[
        float, Option(help="How far a share may be off; for perplexity, as a part of it.")
    ] = 0.03,
    judge: Annotated[str | None, _local("Your copy of its saved judge.")] = None,
    as_json: Json = False,
    local: LocalFlags,
) -> None:
    """Score a bundle again, and say whether its figures hold. The exit status is 1 if not."""
    found = mctg.verify(bundle, tolerance=tolerance, judge=judge, **local.arguments())
    if as_json:
        print_json(asdict(found))
    else:
        names = ["dataset", "method", "protocol", "side", "measure"]
        rows = [
            [
                *(one[name] for name in names),
                *(number(one[name], 3) for name in ("stated", "found")),
                "" if one["holds"] else "differs",
            ]
            for one in found.figures
        ]
        header = [*map(str.capitalize, names), "Stated", "Found", ""]
        print_table(ReportTable(bundle.name, header, rows, len(names), " ".join(found.notes)))
        off = sum(not one["holds"] for one in found.figures)
        within = f"within {tolerance:g}, or {tolerance:.0%} of a perplexity"
        if found.holds:
            say(f"\nThe bundle holds: all {len(rows)} figures are {within}.")
        else:
            say(f"\nThe bundle does not hold. Of {len(rows)} figures, {off} are not {within}.")
    if not found.holds:
        raise Exit(1)


def _export(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Export a sheet", **more)


def _read(help: str, **more: Any) -> Any:
    return Option(help=help, rich_help_panel="Read sheets back", **more)


def _named(entry: str) -> str | tuple[str, str]:
    name, equals, file = entry.partition("=")
    return (name, file) if equals and not Path(entry).exists() else entry


def rate(
    run: Annotated[Path, Argument(help="A run folder.")],
    *,
    out: Annotated[Path | None, _export("A .csv or .xlsx file (RUN/rating-sheet.csv).")] = None,
    per_method: Annotated[int | None, _export("Texts a method (40).", "--per-method", "-n")] = None,
    method: Annotated[list[str] | None, _export("Only this method. Repeatable.")] = None,
    side: Annotated[str | None, _export("Only seen, or only unseen.")] = None,
    dataset: Annotated[str | None, _export("The data set, if the run has several.")] = None,
    seed: Annotated[int | None, _export("The same seed gives the same sheet (0).")] = None,
    read: Annotated[
        list[str] | None, _read("One rater's filled sheet. Repeatable.", metavar="[NAME=]FILE")
    ] = None,
    drop: Annotated[str | None, _read("Take a rater out of the report.", metavar="NAME")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the --out file, or a rater's earlier answers.")
    ] = False,
    as_json: Json = False,
    reading: FileFlags,
) -> None:
    """Export a blind sheet of a run's texts for people to rate, or read filled sheets back."""
    from mctg.reporting.run_tables import rating_tables
    from mctg.scoring.questions import WHAT_SENSE_IS

    rating = mctg.rate(
        run,
        out=out,
        per_method=per_method,
        methods=method or (),
        side=side,
        dataset=dataset,
        seed=seed,
        read=[_named(entry) for entry in read] if read else None,
        drop=drop,
        overwrite=overwrite,
        **asdict(reading),
    )
    if as_json:
        written = rating.sheet and str(rating.sheet)
        print_json({"out": written, "texts": rating.texts, "ratings": rating.results.rated})
    elif rating.sheet:
        say(f"Wrote {rating.texts} texts to {rating.sheet}. Give each rater a copy of it alone.")
        say(f"Tell them this about the first question: {WHAT_SENSE_IS}")
        say(f"Then read the filled copies back: mctg rate {run} --read NAME=FILE")
    else:
        for table in rating_tables(rating.results):
            print_table(table)
        log.info(f"\nUpdated {run / 'report.html'}.")
