from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import mctg
from mctg.cli.bench import Planning, Scale, show_plan
from mctg.cli.options import Device, Json, Reading, Splitting, Tuning, pairs, parse_options
from mctg.cli.output import cell_name, print_json, print_table, say
from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.reporting.table import Table, percent

if TYPE_CHECKING:
    from mctg.workflows.tuning import Tuned


def command(
    data: Annotated[list[str], Argument(help="Data sets, or one CONFIG.toml.")],
    *,
    method: Annotated[list[str] | None, Option(help="The method to tune.")] = None,
    try_: Annotated[
        list[str] | None,
        Option("--try", metavar="KEY=A,B", help="A setting and its values. Repeatable."),
    ] = None,
    out: Annotated[Path, Option(help="A folder for the candidates' run and the config.")],
    folds: Annotated[int, Option(help="Hold combinations out in N ways.")] = 1,
    planning: Planning,
    device: Device = "auto",
    as_json: Json = False,
    scale: Scale,
    reading: Reading,
    splitting: Splitting,
    tuning: Tuning,
) -> None:
    """Choose a method's settings on seen text alone, and write a config for `bench`."""
    tries = _tries(try_)
    arguments = planning.arguments(data, method, out, reading, splitting, tuning)
    if len(methods := set(arguments.pop("methods", ()))) != 1:
        raise MctgError("Name one method with --method; `mctg methods` lists them.")
    tuned = mctg.tune(
        **arguments, method=methods.pop(), tries=tries, folds=folds, device=device, **asdict(scale)
    )
    if as_json:
        print_json(asdict(tuned))
    elif scale.dry_run:
        show_plan(tuned.plan, tuned.jobs)
    else:
        _show(tuned)
    if tuned.jobs["failed"]:
        failures = out / "candidates" / "failures"
        log.error(f"The causes are in {failures}. The same command tries those jobs again.")
        raise Exit(1)


def _tries(entries: list[str] | None) -> dict[str, list[Any]]:
    tries = {}
    for key, listed in pairs(entries, "--try", "epochs=1,2").items():
        if listed.startswith(("[", "{")):  # Lists and tables have commas of their own.
            tries[key] = parse_options([f"{key}=[{listed}]"])[key]
        else:
            tries[key] = [value.strip() for value in listed.split(",")]
        if "" in tries[key]:
            raise MctgError(f"--try {key}={listed} has an empty value. Write it as in {key}=A,B.")
    return tries


def _show(tuned: "Tuned") -> None:
    from mctg.workflows.candidates import shown

    keys = list(tuned.candidates[0]["settings"])
    rows = [
        [
            *map(shown, one["settings"].values()),
            percent(one["score"], one["interval"]),
            "best" if one["settings"] == tuned.best else "",
        ]
        for one in tuned.candidates
    ]
    held = dict.fromkeys(cell_name(c) for fold in tuned.held_out for c in fold["combinations"])
    caption = f"Held out of the seen side: {', '.join(held) or 'nothing'}."
    print_table(Table("Candidates", [*keys, "Usable", ""], rows, len(keys), caption))
    if tuned.config:
        say(f"\nRun the best with: mctg bench {tuned.config}")
    elif not tuned.jobs["failed"]:
        say("\nThe config is written once every shard has finished.")
