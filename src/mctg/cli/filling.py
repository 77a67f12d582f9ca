"""The commands `fill` and `review`."""

import math
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import mctg
from mctg.chat.ledger import in_words
from mctg.cli.options import (
    Data,
    DataFlags,
    DefaultedPreset,
    Device,
    Host,
    Json,
    MaxRequests,
    MaxTotalTokens,
    Seed,
    SettingFlags,
    Trust,
    pairs,
)
from mctg.cli.output import cell_name, print_json, print_table, say
from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.reporting.table import ReportTable, percent

if TYPE_CHECKING:
    from mctg.filling.result import FillResult

_CELLS = "ASPECT=ATTRIBUTE[,...]"
_COUNTS = ("had", "candidates", "rejected", "duplicates", "spares", "written", "shortfall")


def _patterns(entries: list[str] | None, flag: str) -> list[dict[str, str]]:
    """Only a comma that comes before `NAME=` separates, so an attribute may hold one."""
    example = "food=Negative,service=Positive"
    return [pairs(re.split(r",(?=[^,=]+=)", entry), flag, example) for entry in entries or ()]


def _new_attributes(entries: list[str], reading: DataFlags) -> tuple[dict[str, Any], DataFlags]:
    """A new attribute's words may come from --describe, which the table must then not be given."""
    new: dict[str, dict[str, str]] = {}
    described = list(reading.describe or ())
    for entry in entries:
        label, _, words = entry.partition(":")
        [(aspect, attribute)] = pairs([label], "--new", "topic=trains:train journeys").items()
        for own in [d for d in described if d.casefold().startswith(f"{label}:".casefold())]:
            described.remove(own)
            words = own.partition(":")[2]
        new.setdefault(aspect, {})[attribute] = words
    return new, replace(reading, describe=described)


def _chat(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="With a chat model")


def fill(
    data: Data,
    *,
    per_cell: Annotated[
        str | None, Option(metavar="N|median|max", help="Bring each cell up to this many rows.")
    ] = None,
    add: Annotated[int | None, Option(help="Or spread N rows over the thinnest cells.")] = None,
    out: Annotated[
        Path | None,
        Option(help="A file for the new rows, in any table format, or one to top up."),
    ] = None,
    method: Annotated[
        str | None,
        Option(help="The writer: a method (fluent by default), file.py:Class or a generator."),
    ] = None,
    only: Annotated[list[str] | None, Option(metavar=_CELLS, help="Fill only such cells.")] = None,
    skip: Annotated[list[str] | None, Option(metavar=_CELLS, help="Leave such cells.")] = None,
    new: Annotated[
        list[str] | None,
        Option(metavar="ASPECT=ATTRIBUTE[:WORDS]", help="An attribute that has no rows yet."),
    ] = None,
    cross: Annotated[
        bool, Option("--cross", help="Fill every cell, even where one aspect nests in another.")
    ] = False,
    tries: Annotated[
        int | None,
        Option(
            help="Most candidates for each text needed: by default 10, or 80 with fluent. A cell "
            "may always try 32."
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the cells, a prompt and the cost, and stop.")
    ] = False,
    rehearse: Annotated[
        bool, Option("--rehearse", help="Measure the writer on cells that the table has.")
    ] = False,
    instructions: Annotated[str, _chat("Your own words on what to write.")] = "",
    plan: Annotated[Path | None, _chat("The plan's file, if not OUT.plan.toml.")] = None,
    plan_only: Annotated[
        bool, _chat("Write the plan for you to edit, and stop.", "--plan-only")
    ] = False,
    no_plan: Annotated[bool, _chat("Write without a plan.", "--no-plan")] = False,
    no_critic: Annotated[
        bool, _chat("Save the requests that check labels.", "--no-critic")
    ] = False,
    max_requests: MaxRequests = None,
    max_total_tokens: MaxTotalTokens = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the --out file, but for its reviewed rows.")
    ] = False,
    preset: DefaultedPreset = None,
    seed: Seed = 0,
    device: Device = "auto",
    trust: Trust = False,
    as_json: Json = False,
    reading: DataFlags,
    tuning: SettingFlags,
) -> None:
    """Write texts for a table's empty and thin cells."""
    if plan and no_plan:
        raise MctgError("--plan and --no-plan contradict each other. Leave one out.")
    if out is None and not (dry_run or rehearse or plan_only):
        raise MctgError("Name a file for the new rows with --out, as in --out new.csv.")
    attributes, reading = _new_attributes(new or [], reading)
    dataset = reading.load(data)  # A fault in it is named before torch is imported.
    filled = mctg.fill(
        dataset,
        per_cell,
        add=add,
        instructions=instructions,
        plan=plan or not no_plan,
        plan_only=plan_only,
        critic=not no_critic,
        out=out,
        overwrite=overwrite,
        only=_patterns(only, "--only"),
        skip=_patterns(skip, "--skip"),
        tries=tries,
        preset=preset,
        options=tuning.overrides(),
        seed=seed,
        device=device,
        method=method,
        new=attributes,
        dry_run=dry_run,
        rehearse=rehearse,
        max_requests=max_requests,
        max_total_tokens=max_total_tokens,
        trust=trust,
        cross=cross,
    )
    if not (dry_run or plan_only) and (short := sum(cell["shortfall"] for cell in filled.cells)):
        spent = max(c["tried"] // (c["written"] + c["shortfall"]) for c in filled.cells)
        fix = "The cap was reached. Raise it" if filled.capped else f"Raise --tries above {spent}"
        again = ", which goes on from here" if out else ""
        log.warning(f"{short} text(s) short. {fix} and run the command again{again}.")
    if as_json:
        names = ("cells", "method", "usage", "estimate", "dropped", "plan")
        found = {name: getattr(filled, name) for name in names}
        written = {"out": str(out) if filled.rows else None, "rows": len(filled.rows)}
        print_json(written | found | (filled.rehearsal or {}))
    elif filled.estimate:
        _print_estimate(filled.cells, filled.estimate)
    elif filled.plan and plan_only:
        say(f"The plan has {len(filled.plan['cells'])} cell(s). Edit it, and then fill.")
    elif filled.cells:
        _print_outcome(filled, out)


def _print_estimate(cells: list[dict[str, Any]], estimate: dict[str, Any]) -> None:
    rows = [[cell_name(c["attributes"]), str(c["had"]), str(c["shortfall"])] for c in cells]
    print_table(ReportTable("Cells", ["Cell", "Has", "Needs"], rows, 1))
    if estimate["prompt"]:
        say(f"\nA sample prompt:\n\n{estimate['prompt'].rstrip()}")
    else:
        say("\nThis method has no prompt in words. It is given each cell's attributes.")
    if "seconds" in estimate:
        cost = f"{math.ceil(estimate['seconds'] / 60):,} minute(s) on this machine"
    else:
        cost = in_words(estimate)
    say(f"\nA rough estimate is {cost}. Nothing was trained, sent or written.")


def _print_outcome(filled: "FillResult", out: Path | None) -> None:
    cells = [cell | {"candidates": cell["tried"] + cell["spares"]} for cell in filled.cells]
    rows = [
        [
            cell_name(c["attributes"]),
            *(str(c[name]) for name in _COUNTS),
            percent((c["written"] + c["spares"]) / c["candidates"] if c["candidates"] else None),
        ]
        for c in cells
    ]
    caption = (
        "Yield is the share of candidates that passed the checks; spares passed, but were not "
        "needed. It is not an accuracy: the checks make mistakes too, so read some of the texts."
    )
    header = ["Cell", *map(str.capitalize, _COUNTS), "Yield, %"]
    print_table(
        ReportTable("Hidden cells" if filled.rehearsal else "Cells", header, rows, 1, caption)
    )
    say()
    if filled.usage:
        say(f"Used {in_words(filled.usage)}.")
    if found := filled.rehearsal:
        if found["worth"] is not None:
            low, high = found["worth_interval"]
            say(
                f"The rows' worth is {found['worth']:.2f}, with a 95% interval from {low:.2f} to "
                f"{high:.2f}. Real rows have 1, and oversampling {found['oversampling_worth']:.2f}."
            )
        say(found["verdict"])
    elif filled.rows:
        say(f"Wrote {len(filled.rows)} model-written rows to {out}.")
        say(f"Read them with: mctg review {shlex.quote(str(out))}")
    else:
        say("No file was written.")


def review(
    file: Annotated[Path, Argument(help="The rows that `mctg fill` wrote.")],
    *,
    data: Annotated[
        str | None, Option(metavar="TABLE", help="The table that was filled, if it is not found.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Open no page, and export the kept rows to this file.")
    ] = None,
    merged: Annotated[
        bool, Option("--merged", help="Export the whole table with the kept rows.")
    ] = False,
    keep_all: Annotated[
        bool, Option("--keep-all", help="Keep every undecided row, and export.")
    ] = False,
    workbook: Annotated[
        Path | None, Option(metavar="FILE.xlsx", help="Write the rows for a colleague to review.")
    ] = None,
    read: Annotated[
        Path | None, Option(metavar="FILE.xlsx", help="Take back that workbook, filled in.")
    ] = None,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Replace the file, or let --read overrule later decisions."),
    ] = False,
    host: Host = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 7861,
    as_json: Json = False,
    reading: DataFlags,
) -> None:
    """Review the rows that `fill` wrote, cell by cell, and export the kept ones."""
    describes_table = replace(reading, text=None) != DataFlags()
    if describes_table and data is None:
        raise MctgError(
            "The flags for reading data describe the table that was filled. Add --data TABLE "
            "after the file that `mctg fill` wrote."
        )
    counts = mctg.review(
        file,
        reading.load(data) if data and describes_table else data,
        text=reading.text,
        out=out,
        merged=merged,
        keep_all=keep_all,
        workbook=workbook,
        read=read,
        overwrite=overwrite,
        host=host,
        port=port,
    )
    if as_json:
        print_json({"out": out and str(out), **counts})
        return
    say("{kept} kept, {rejected} rejected, {undecided} undecided.".format_map(counts))
    if out:
        say(f"Wrote {counts['exported']} row(s) to {out}.")
    elif workbook:
        say(
            f"Wrote {counts['exported']} row(s) to {workbook}. Take it back with --read {workbook}."
        )
    elif counts["kept"]:
        say("To export the kept rows, run `mctg review` with --out FILE.")
