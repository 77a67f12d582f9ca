"""The `mctg` command. A user's mistake gives one message and exit status 2."""

import atexit
import gc
import io
import logging
import sys
from typing import Annotated

import typer

import mctg
from mctg.cli import benchmark, data, filling, methods, reporting, scoring
from mctg.cli.options import with_groups
from mctg.cli.output import plain
from mctg.core.errors import MctgError
from mctg.core.memory import tune_memory
from mctg.core.progress import log, stderr
from mctg.core.python_terms import IN_A_COMMAND

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    *(benchmark.demo, data.data, data.inspect, data.split),
    *(methods.methods, methods.train, methods.generate),
    *(scoring.judge, scoring.score, benchmark.bench, benchmark.tune, reporting.report),
    *(reporting.verify, reporting.rate, filling.fill, filling.review, methods.serve),
):
    app.command()(with_groups(command))


def _version(asked: bool) -> None:
    if asked:
        print(f"mctg {mctg.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Multi-aspect controllable text generation: benchmark methods, and fill a table's holes."""


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = {logging.WARNING: "yellow", logging.ERROR: "red"}.get(record.levelno)
        stderr.print(plain(record.getMessage()), style=style, soft_wrap=True)


def main(arguments: list[str] | None = None) -> None:
    tune_memory()
    atexit.register(gc.freeze)  # A last collection over all that torch imports takes a second.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may not take every script.
        sys.stdout.reconfigure(errors="replace")
    handler, level = _ToStderr(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    mode = IN_A_COMMAND.set(True)
    try:
        app(arguments, prog_name="mctg")
    except MctgError as error:
        log.error(f"Error: {error}")
        sys.exit(2)
    except OSError as error:
        log.error(f"Error: {error}. Fix that and run the same command again.")
        sys.exit(2 if isinstance(error, PermissionError | NotADirectoryError) else 1)
    finally:
        IN_A_COMMAND.reset(mode)
        log.removeHandler(handler)
        log.setLevel(level)
