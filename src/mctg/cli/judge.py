from pathlib import Path
from typing import Annotated

from typer import Option

import mctg
from mctg.cli.options import Data, Device, Json, PresetName, Reading, Seed, Tuning
from mctg.cli.output import print_json, say


def command(
    data: Data,
    *,
    out: Annotated[Path, Option(help="A new folder for the judge.")],
    preset: PresetName = "small",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    reading: Reading,
    tuning: Tuning,
) -> None:
    """Train the classifier that scores generated text, and report its own accuracy."""
    dataset, options = reading.load(data), tuning.overrides()
    about = mctg.judge(dataset, out, preset=preset, options=options, seed=seed, device=device).about
    held_out = about["held_out"]
    if as_json:
        print_json({"out": str(out), **about, **held_out})
        return
    aspects = ", ".join(f"{aspect} {value:.1%}" for aspect, value in held_out["per_aspect"].items())
    say(f"Saved judge {about['fingerprint']} in {out}.")
    say(f"Accuracy on {held_out['texts']} held-out texts: {held_out['accuracy']:.1%} ({aspects}).")
