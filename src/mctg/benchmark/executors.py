"""Run jobs after those they need, here or in workers. A failure stops only its dependants."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from mctg.core.errors import MctgError
from mctg.core.jobs import Job
from mctg.core.memory import collecting_new_objects_only, tune_memory
from mctg.core.progress import log
from mctg.core.run_folder import RunFolder
from mctg.lm.device import available_devices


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
class Execution:
    ran: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """The cause, by job name, for jobs that failed and those that needed them."""


@collecting_new_objects_only()
def execute(pending: Sequence[Job], folder: RunFolder, executor: Executor) -> Execution:
    outcome, waiting = Execution(), list(pending)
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


class _Worker:
    """One process, in a pool of its own so that its death fails no other worker's job."""

    def __init__(self, device: str, threads: int) -> None:
        self.device, self.threads = device, threads
        self.job: Future[bool] | None = None
        self._start()

    def _start(self) -> None:
        context: Any = multiprocessing.get_context("spawn")
        if self.device == "cpu" and sys.platform == "linux":
            # The libraries are then imported once for all workers. A GPU's driver cannot be forked.
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["mctg.benchmark.api"])
        self.lifeline, self.held = context.Pipe(duplex=False)
        self.pool = ProcessPoolExecutor(
            1, context, _prepare, (self.threads, dict(os.environ), self.lifeline)
        )

    def submit(self, folder: RunFolder, job: Job) -> "Future[bool]":
        try:
            self.job = self.pool.submit(folder.produce, job, self.device)
        except BrokenProcessPool:
            self.close()
            self._start()
            self.job = self.pool.submit(folder.produce, job, self.device)
        return self.job

    def close(self) -> None:
        if self.job and not self.job.done():
            self.held.close()
        self.pool.shutdown()
        self.held.close()
        self.lifeline.close()


def _prepare(
    threads: int, environment: dict[str, str], lifeline: "multiprocessing.connection.Connection"
) -> None:
    """The worker ends as soon as the driver drops the lifeline, as it does even when killed."""

    def watch() -> None:
        try:
            lifeline.poll(None)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(threads)
    tune_memory()


class Workers:
    def __init__(self, folder: RunFolder, device: str, count: int) -> None:
        self.folder, self.slots = folder, count
        devices = available_devices() if device in ("auto", "cuda") else [device]
        threads = max(1, torch.get_num_threads() // count)
        self.workers = [
            _Worker(d, threads) for d in itertools.islice(itertools.cycle(devices), count)
        ]

    def submit(self, job: Job) -> "Future[bool]":
        idle = next(worker for worker in self.workers if not worker.job or worker.job.done())
        return idle.submit(self.folder, job)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
