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
_SECONDS_BETWEEN_LINES = 120


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, shown when the `mctg` logger is at INFO.

    Work that is over in a moment gets no bar. A log file shows a bar only when it is full, so long
    work writes a line to it now and then.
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
    started = written = time.monotonic()

    def advance(steps: int) -> None:
        nonlocal written
        bar.advance(task, steps)
        now, count = time.monotonic(), int(bar.tasks[0].completed)
        if now - started > 0.5 and log.isEnabledFor(logging.INFO):
            bar.start()
        due = now - written >= _SECONDS_BETWEEN_LINES
        if due and done < count < total and not stderr.is_terminal:
            left = timedelta(seconds=round((now - started) / (count - done) * (total - count)))
            log.info(f"  {label}: {count}/{total}, about {left} left")
            written = now

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


class ProgressOfEach:
    """Logs a line for each part of a job that moves, and the time that the rest should take."""

    def __init__(self, totals: Mapping[str, int]) -> None:
        self._totals, self._done = totals, dict.fromkeys(totals, 0)
        self._seconds, self._steps = 0.0, 0

    @contextmanager
    def timed(self, steps: int) -> Iterator[None]:
        """The work that sets the pace. Training is done once, so it stays outside."""
        started = time.monotonic()
        yield
        self._seconds += time.monotonic() - started
        self._steps += steps

    def show(self, done: Mapping[str, int], steps_left: int) -> None:
        before, totals = self._done, self._totals
        self._done = {name: min(done[name], total) for name, total in totals.items()}
        for name in (name for name in totals if self._done[name] != before[name]):
            log.info(f"  {name}: {self._done[name]}/{totals[name]} good candidates")
        left = timedelta(seconds=round(self._seconds / self._steps * steps_left))
        count, total = sum(self._done.values()), sum(totals.values())
        log.info(f"  {count}/{total} in all, about {left} left")
