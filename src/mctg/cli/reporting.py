"""The commands `report` and `rate`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mctg
from mctg.cli.options import Baseline, FileFlags, Json, Overwrite
from mctg.cli.output import print_json, print_table, say
from mctg.core.progress import log


def report(
    run: Annotated[Path, Argument(help="A run folder.")],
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
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Render a run folder as a page, as tables or as plots."""
    report = mctg.report(
        run,
        format,
        out=out,
        overwrite=overwrite,
        methods=method or (),
        baseline=baseline,
        intervals=intervals,
        plots=plots,
    )
    for plot in report.plots:
        log.info(f"Wrote {plot}.")
    if report.path:
        log.info(f"Wrote {report.path}.")
    if as_json:
        written = {"out": report.path and str(report.path), "plots": list(map(str, report.plots))}
        print_json({**written, **report.results.to_json()})
    elif not report.path:
        sys.stdout.buffer.write(report.text.encode())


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
