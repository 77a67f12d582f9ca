"""Progress bars and messages. They go to standard error, so standard output can hold JSON."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("mctg")
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, shown when the `mctg` logger is at INFO."""
    with Progress(
        TextColumn("  {task.description}", markup=False),
        BarColumn(bar_width=30),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=stderr,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not log.isEnabledFor(logging.INFO),
    ) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda steps: bar.advance(task, steps)
