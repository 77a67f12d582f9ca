import re
from pathlib import Path
from typing import Annotated

from typer import Option

import mctg
from mctg.cli.options import Data, Device, Json, Overwrite, PresetName, Reading, Seed, Tuning, pairs
from mctg.cli.output import cell_name, print_json, print_table, say
from mctg.core.progress import log
from mctg.reporting.table import Table, percent

_CELLS = "ASPECT=ATTRIBUTE[,...]"
_COUNTS = ("had", "tried", "rejected", "duplicates", "written", "shortfall")


def _patterns(entries: list[str] | None, flag: str) -> list[dict[str, str]]:
    """Only a comma that comes before `NAME=` separates, so an attribute may hold one."""
    example = "food=Negative,service=Positive"
    return [pairs(re.split(r",(?=[^,=]+=)", entry), flag, example) for entry in entries or ()]


def command(
    data: Data,
    *,
    per_cell: Annotated[int, Option(help="Bring each cell up to this many texts.")],
    out: Annotated[Path, Option(help="A file for the new rows; its ending picks the format.")],
    only: Annotated[list[str] | None, Option(metavar=_CELLS, help="Fill only such cells.")] = None,
    skip: Annotated[list[str] | None, Option(metavar=_CELLS, help="Leave such cells.")] = None,
    tries: Annotated[int, Option(help="Most candidates for each text that is needed.")] = 10,
    overwrite: Overwrite = False,
    preset: PresetName = "small",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    reading: Reading,
    tuning: Tuning,
) -> None:
    """Write texts for a table's empty and thin cells."""
    filled = mctg.fill(
        reading.load(data),
        per_cell,
        out=out,
        overwrite=overwrite,
        only=_patterns(only, "--only"),
        skip=_patterns(skip, "--skip"),
        tries=tries,
        preset=preset,
        options=tuning.overrides(),
        seed=seed,
        device=device,
    )
    if short := sum(cell["shortfall"] for cell in filled.cells):
        log.warning(f"{short} text(s) short. Raise --tries, or add a few real rows to those cells.")
    if as_json:
        print_json(
            {
                "out": str(out) if filled.rows else None,
                "rows": len(filled.rows),
                "cells": filled.cells,
            }
        )
    elif filled.cells:
        rows = [
            [
                cell_name(c["attributes"]),
                *(str(c[name]) for name in _COUNTS),
                percent(c["written"] / c["tried"]),
            ]
            for c in filled.cells
        ]
        caption = (
            "Yield is the share of candidates that the filter kept. It is not an accuracy: the "
            "filter makes mistakes too, so read some of the texts before you rely on them."
        )
        print_table(
            Table("Cells", ["Cell", *map(str.capitalize, _COUNTS), "Yield, %"], rows, 1, caption)
        )
        say(
            f"\nWrote {len(filled.rows)} model-written rows to {out}."
            if filled.rows
            else "\nNo file was written."
        )
