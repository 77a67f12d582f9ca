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
    """Yield a function that advances a bar, shown when the `mctg` logger is at INFO.

    Work that is over in a moment gets no bar.
    """
    bar = Progress(
        TextColumn("  {task.description}", markup=False),
        BarColumn(bar_width=30),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=stderr,
        redirect_stdout=False,
        refresh_per_second=2,
    )
    task = bar.add_task(label, total=total, completed=done)

    def advance(steps: int) -> None:
        bar.advance(task, steps)
        if (bar.tasks[0].elapsed or 0) > 0.5 and log.isEnabledFor(logging.INFO):
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
