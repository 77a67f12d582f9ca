from pathlib import Path
from typing import Annotated

from typer import Option

import mctg
from mctg.cli.options import Data, Device, Json, PresetName, Reading, Seed, Splitting, Tuning
from mctg.cli.output import print_json, say


def command(
    data: Data,
    *,
    out: Annotated[Path, Option(help="A new folder for the generator.")],
    method: Annotated[
        str, Option(help="A name from `mctg methods`, or file.py:Class.")
    ] = "compose",
    split: Annotated[str | None, Option(help="Train on this split's seen side: acd:0.")] = None,
    preset: PresetName = "small",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    reading: Reading,
    splitting: Splitting,
    tuning: Tuning,
) -> None:
    """Fit a method and save it as a generator."""
    dataset = reading.load(data)  # A fault in it is named before torch is imported.
    generator = mctg.train(
        dataset,
        method,
        out=out,
        split=split,
        preset=preset,
        options=tuning.overrides(),
        seed=seed,
        device=device,
        **splitting.given(),
    )
    if as_json:
        print_json({"out": str(out), "method": method, "training": dict(generator.training)})
    else:
        numbers = (f"{k.replace('_', ' ')} {round(v, 3):g}" for k, v in generator.training.items())
        say(f"Saved {method} in {out}: {', '.join(numbers)}.")
