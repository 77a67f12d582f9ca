from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mctg
from mctg.cli.options import Host, Json, Overwrite, Reading
from mctg.cli.output import print_json, say
from mctg.core.errors import MctgError


def command(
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
    overwrite: Overwrite = False,
    host: Host = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 7861,
    as_json: Json = False,
    reading: Reading,
) -> None:
    """Keep, reject, edit or replace the rows that `fill` wrote, and export the kept ones."""
    describes_table = replace(reading, text=None) != Reading()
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
    elif counts["kept"]:
        say("To export the kept rows, run the same command with --out FILE.")
