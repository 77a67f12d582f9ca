"""Progress bars and messages. They go to standard error, so standard output can hold JSON."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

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


@contextmanager
def progress_of_each(
    totals: Mapping[str, int],
) -> Iterator[Callable[[Mapping[str, int], bool], None]]:
    """Yield a function that takes how much of each part is done, and logs a line for each part that
    moved, with the time left. Its second argument is false for work that an earlier run did, which
    says nothing of the pace."""
    started, before, inherited = time.monotonic(), dict.fromkeys(totals, 0), 0

    def show(done: Mapping[str, int], fresh: bool) -> None:
        nonlocal started, inherited
        done = {name: min(done[name], total) for name, total in totals.items()}
        if not fresh:
            started, inherited = time.monotonic(), sum(done.values())
        elif (made := sum(done.values()) - inherited) > 0:
            pace = (time.monotonic() - started) / made
            left = timedelta(seconds=round(pace * (sum(totals.values()) - sum(done.values()))))
            for name in (name for name in totals if done[name] != before[name]):
                log.info(f"  {name}: {done[name]}/{totals[name]} good candidates")
            log.info(f"  {sum(done.values())}/{sum(totals.values())} in all, about {left} left")
        before.update(done)

    yield show
