from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mctg
from mctg.cli.options import FileReading, Json
from mctg.cli.output import print_json, print_table, say
from mctg.core.progress import log


def _export(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Export a sheet", **more)


def _read(help: str, **more: Any) -> Any:
    return Option(help=help, rich_help_panel="Read sheets back", **more)


def _named(entry: str) -> str | tuple[str, str]:
    name, equals, file = entry.partition("=")
    return (name, file) if equals and not Path(entry).exists() else entry


def command(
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
    reading: FileReading,
) -> None:
    """Export a blind sheet of a run's texts for people to rate, or read filled sheets back."""
    from mctg.reporting.rating.tables import rating_tables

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
        say(f"Then read the filled copies back: mctg rate {run} --read NAME=FILE")
    else:
        for table in rating_tables(rating.results):
            print_table(table)
        log.info(f"\nUpdated {run / 'report.html'}.")
