"""Run jobs in worker processes on this machine, each with a device of its own."""

import itertools
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch

from mctg.core.memory import reuse_freed_memory
from mctg.lm.device import available_devices
from mctg.runner.folder import RunFolder
from mctg.runner.job import Job


class _Worker:
    """One process, in a pool of its own so that its death fails no other worker's job."""

    def __init__(self, device: str, threads: int) -> None:
        self.device, self.threads = device, threads
        self.job: Future[bool] | None = None
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.lifeline, self.held = context.Pipe(duplex=False)
        self.pool = ProcessPoolExecutor(1, context, _prepare, (self.threads, self.lifeline))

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


def _prepare(threads: int, lifeline: "multiprocessing.connection.Connection") -> None:
    """The worker ends as soon as the driver drops the lifeline, as it does even when killed."""

    def watch() -> None:
        try:
            lifeline.poll(None)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(threads)
    reuse_freed_memory()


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
