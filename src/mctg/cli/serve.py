from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mctg
from mctg.cli.options import Device, Host, Trust


def command(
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
