import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mctg
from mctg.cli.options import Device, Json, Options, Overwrite, Seed, Trust, pairs, parse_options
from mctg.cli.output import print_json
from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.core.storage import json_lines


def command(
    generator: Annotated[str, Argument(help="A saved generator: folder or hub id.")],
    *,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="ASPECT=ATTRIBUTE", help="Repeatable.")
    ] = None,
    all_: Annotated[bool, Option("--all", help="Every combination.")] = False,
    n: Annotated[int, Option("-n", help="Texts for each combination.")] = 1,
    opening: Annotated[str, Option(help="How each text begins.")] = "",
    seed: Seed = 0,
    strength: Annotated[
        list[str] | None,
        Option(metavar="[ASPECT=]NUMBER", help="For all aspects, or for one. Repeatable."),
    ] = None,
    out: Annotated[Path | None, Option(help="A file; its ending picks the format.")] = None,
    overwrite: Overwrite = False,
    option: Options = None,
    device: Device = "auto",
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Write texts with a saved generator, as JSON lines."""
    if bool(set_) == all_:
        raise MctgError("Say what to write with either --set ASPECT=ATTRIBUTE or --all.")
    overall = [entry for entry in strength or () if "=" not in entry]
    by_aspect = pairs((entry for entry in strength or () if "=" in entry), "--strength", "tense=2")
    strengths = {"strength": overall[-1] if overall else None, "strengths": by_aspect or None}
    records = mctg.generate(
        generator,
        None if all_ else pairs(set_, "--set", "sentiment=negative"),
        n,
        opening=opening,
        seed=seed,
        options=strengths | parse_options(option),
        out=out,
        overwrite=overwrite,
        device=device,
        trust=trust,
    )
    if out:
        log.info(f"Wrote {len(records)} texts to {out}.")
    if as_json:
        print_json({"texts": records})
    elif not out:
        sys.stdout.buffer.write(json_lines(records).encode())
