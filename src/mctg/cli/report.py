import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mctg
from mctg.cli.options import Json, Overwrite
from mctg.cli.output import print_json
from mctg.core.progress import log


def command(
    run: Annotated[Path, Argument(help="A run folder.")],
    *,
    format: Annotated[
        str | None,
        Option(help="html, markdown, latex, latex-tables or csv; by default, as --out ends."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="Without it, HTML goes into the run folder and the rest is printed."),
    ] = None,
    method: Annotated[
        list[str] | None, Option(help="Show only this method's rows. Repeatable.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Render a run folder as a page or as tables."""
    report = mctg.report(run, format, out=out, overwrite=overwrite, methods=method or ())
    if report.path:
        log.info(f"Wrote {report.path}.")
    if as_json:
        print_json({"out": report.path and str(report.path), **report.results.to_json()})
    elif not report.path:
        sys.stdout.buffer.write(report.text.encode())
