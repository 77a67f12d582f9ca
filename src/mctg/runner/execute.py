"""Run jobs after those they need. A failure stops only the jobs that depend on it."""

import traceback
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Protocol

from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.runner.folder import RunFolder
from mctg.runner.job import Job


class Executor(Protocol):
    slots: int
    """How many jobs may be in hand at once."""

    def submit(self, job: Job) -> "Future[bool]":
        """Start `RunFolder.produce` for the job."""

    def close(self) -> None:
        """Stop at once whatever is still running."""


@dataclass
class InProcess:
    folder: RunFolder
    device: str
    slots: int = 1

    def submit(self, job: Job) -> "Future[bool]":
        future: Future[bool] = Future()
        try:
            future.set_result(self.folder.produce(job, self.device))
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They would keep the job's models alive.
            future.set_exception(error)
        return future

    def close(self) -> None:
        pass


@dataclass
class Outcome:
    ran: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by job name, for jobs that failed and those that needed them."""


def execute(pending: Sequence[Job], folder: RunFolder, executor: Executor) -> Outcome:
    outcome, waiting = Outcome(), list(pending)
    unfinished = {job.name for job in pending}
    running: dict[Future[bool], Job] = {}

    def fail(job: Job, cause: str, details: str = "") -> None:
        outcome.failures[job.name] = cause
        folder.record_failure(job, cause, details)
        unfinished.remove(job.name)

    try:
        while waiting or running:
            for job in list(waiting):
                needs = {need.name for need in job.needs.values()}
                if failed := sorted(needs & outcome.failures.keys()):
                    waiting.remove(job)
                    fail(job, outcome.failures[failed[0]])
                elif len(running) < executor.slots and not needs & unfinished:
                    waiting.remove(job)
                    log.info(f"[{len(pending) - len(waiting)}/{len(pending)}] {job}")
                    running[executor.submit(job)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                if (error := future.exception()) is None:
                    outcome.ran += future.result()
                    unfinished.remove(job.name)
                    continue
                kind = "" if isinstance(error, MctgError) else f"{type(error).__name__}: "
                cause = " ".join(f"{kind}{error}".split())
                log.error(f"Failed: {job}: {cause}")
                fail(job, cause, "".join(traceback.format_exception(error)))
    finally:
        executor.close()
    return outcome
