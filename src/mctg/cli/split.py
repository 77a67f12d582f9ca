from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mctg
from mctg.cli.options import Json, Overwrite, PresetName, Reading, Splitting
from mctg.cli.output import print_json, say

_LISTED = 8
_RANKED = ("acd", "few-shot")  # The other protocols do not seek a divergence.


def command(
    data: Annotated[str | None, Argument(help="A data set; or give --shape.")] = None,
    *,
    shape: Annotated[str | None, Option(help="A full grid, such as 2x2x5x2.")] = None,
    protocol: Annotated[str, Option(help="original, hold-out, acd or few-shot.")] = "acd",
    count: Annotated[int | None, Option(help="How many splits.")] = None,
    seed: Annotated[int | None, Option(help="The same as --split-seed.")] = None,
    out: Annotated[Path | None, Option(help="Write them as an unseen.jsonl.")] = None,
    overwrite: Overwrite = False,
    export: Annotated[
        Path | None, Option(help="Write each one's seen rows and requests here.")
    ] = None,
    preset: PresetName = "small",
    as_json: Json = False,
    reading: Reading,
    splitting: Splitting,
) -> None:
    """Divide combinations into seen and unseen: up to 5,000, or 1,500 for the ACD search."""
    splits = mctg.splits(
        None if data is None else reading.load(data),
        protocol,
        shape=shape,
        count=count,
        out=out,
        overwrite=overwrite,
        export=export,
        preset=preset,
        **{"split_seed": seed} | splitting.given(),
    )
    if as_json:
        print_json({"splits": [split.to_json() for split in splits]})
        return
    for split in splits:
        best = split.optimal and split.protocol in _RANKED
        say(f"{split.name}  divergence {split.divergence:.4f}{', optimal' * best}")
        for side, combinations in split.sides().items():
            names = ", ".join("/".join(combination) for combination in combinations[:_LISTED])
            say(f"  {len(combinations)} {side}: {names}{' ...' * (len(combinations) > _LISTED)}")
