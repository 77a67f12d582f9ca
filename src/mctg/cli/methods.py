"""The commands `methods`, `train`, `generate` and `serve`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mctg
from mctg.cli.options import (
    Data,
    DataFlags,
    Device,
    Host,
    Json,
    Options,
    Overwrite,
    PresetName,
    Seed,
    SettingFlags,
    SplitFlags,
    Trust,
    pairs,
    parse_options,
)
from mctg.cli.output import print_json, print_table, say
from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.core.storage import json_lines
from mctg.reporting.table import ReportTable


def methods(
    name: Annotated[str | None, Argument(help="Explain this method's settings.")] = None,
    *,
    check: Annotated[bool, Option("--check", help="Hold it to the method contract.")] = False,
    preset: PresetName = "small",
    option: Options = None,
    as_json: Json = False,
) -> None:
    """List the methods and their settings."""
    if check and not name:
        raise MctgError("Name the method to check, as in: mctg methods file.py:Class --check")
    listed = mctg.list_methods(preset, name=name)
    checked = mctg.check_method(name, parse_options(option)) if check and name else []
    if as_json:
        print_json({"methods": listed, "checked": checked})
    elif checked:
        say("\n".join(f"{what}: meets the contract" for what in checked))
    elif name:
        [method] = listed
        rows = [[k, str(v), method["descriptions"][k]] for k, v in method["settings"].items()]
        print_table(ReportTable(method["summary"], ["Setting", preset, "Meaning"], rows, 3))
    else:
        for method in listed:
            say(f"{method['name']:<24} {method['summary']}")
        say("\n`mctg methods NAME` shows a method's settings; --option NAME=VALUE changes one.")


def train(
    data: Data,
    *,
    out: Annotated[Path, Option(help="A new folder for the generator.")],
    method: Annotated[
        str | None, Option(help="A name from `mctg methods` (compose), or file.py:Class.")
    ] = None,
    split: Annotated[str | None, Option(help="Train on this split's seen side: acd:0.")] = None,
    preset: PresetName = "small",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    reading: DataFlags,
    splitting: SplitFlags,
    tuning: SettingFlags,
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


def generate(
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


def serve(
    generator: Annotated[str, Argument(help="A saved generator: folder or hub id.")],
    *,
    judge: Annotated[Path | None, Option(help="Show this judge's verdicts.")] = None,
    host: Host = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 7860,
    device: Device = "auto",
    trust: Trust = False,
) -> None:
    """Open a playground and an HTTP API for a saved generator."""
    mctg.serve(generator, judge, host=host, port=port, device=device, trust=trust)
