"""Run jobs on a Ray cluster. Files travel through Ray, so no disk needs to be shared."""

import getpass
import logging
import os
import socket
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from mctg.benchmark.executors import InProcess
from mctg.core.errors import MctgError, import_extra
from mctg.core.jobs import Job, Workspace
from mctg.core.memory import release_garbage, tune_memory
from mctg.core.progress import log
from mctg.core.run_folder import RunFolder
from mctg.core.storage import remove
from mctg.methods.saved import remember_as_own

Files = dict[str, bytes]

_RETRIES = 3
_MOST_NEW_NODES = 32  # For a cluster that does not say how far it can grow.


def _pack(folder: Path) -> Files:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _unpack(files: Files, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def _run_on_worker(
    job: Job, place: Workspace, inputs: Mapping[str, Files]
) -> tuple[dict[str, Any], Files]:
    tune_memory()
    # Checkpoints outlive the task, so that a retry on the same node goes on from them.
    checkpoints = Path(tempfile.gettempdir(), f"mctg-{getpass.getuser()}", job.name)
    with tempfile.TemporaryDirectory() as scratch:
        here = replace(
            place,
            out=_unpack({}, Path(scratch, "out")),
            inputs={role: _unpack(files, Path(scratch, role)) for role, files in inputs.items()},
            checkpoints=checkpoints,
        )
        result = job.run(here)
        release_garbage()
        remove(checkpoints)
        return result, _pack(here.out)


class Cluster:
    """`gpus` is what each job asks for: by default one if the cluster has any."""

    def __init__(self, folder: RunFolder, address: str, gpus: float | None, cpus: int) -> None:
        self.folder, self.ray = folder, import_extra("ray", "ray")
        self._ours = not self.ray.is_initialized()
        if self._ours:
            self._connect(address)
        nodes = [node["Resources"] for node in self.ray.nodes() if node["Alive"]]
        nodes += self._nodes_on_demand()
        if gpus is None:
            gpus = 1 if any(node.get("GPU") for node in nodes) else 0
        self.slots = sum(
            int(min(node.get("CPU", 0) / cpus, node.get("GPU", 0) / gpus if gpus else 1e9))
            for node in nodes
        )
        if not any(node.get("CPU") for node in nodes):
            log.warning(
                f"The cluster has no worker yet. Each job waits for one with {cpus} CPU(s) and "
                f"{gpus:g} GPU(s); change that with --ray-cpus and --ray-gpus."
            )
            self.slots = _MOST_NEW_NODES
        self._threads = ThreadPoolExecutor(max(1, self.slots))
        self._closed = threading.Event()
        if not self.slots:
            self.close()
            raise MctgError(
                f"No node of the cluster has {cpus} CPU(s) and {gpus:g} GPU(s) for a job. Add one, "
                "or lower --ray-cpus and --ray-gpus."
            )
        self._device = "cuda" if gpus else "cpu"
        # Ray retries a task whose worker or node died. It starts a fresh worker for each task that
        # uses a GPU, which frees that memory, and keeps its workers otherwise.
        options = {"num_cpus": cpus, "num_gpus": gpus, "max_retries": _RETRIES}
        self._task = self.ray.remote(**options)(_run_on_worker)

    def submit(self, job: Job) -> "Future[bool]":
        if job.chats:
            return InProcess(self.folder, "auto").submit(job)
        return self._threads.submit(self.folder.produce, job, self._device, self._run)

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)
        if self._ours:
            self.ray.shutdown()

    def _nodes_on_demand(self) -> list[Mapping[str, float]]:
        """The resources of each node that an autoscaler may start."""
        try:
            groups = self.ray._private.state.state.get_cluster_config().node_group_configs
        except (AttributeError, self.ray.exceptions.RayError):  # None is known, as to a client.
            return []
        return [
            dict(group.resources)
            for group in groups
            for _ in range(_MOST_NEW_NODES if group.max_count < 0 else group.max_count)
        ]

    def _connect(self, address: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        host, _, port = address.removeprefix("ray://").rpartition(":")
        try:
            if port.isdecimal():  # Ray itself would go on trying a closed port for minutes.
                socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
            self.ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except RuntimeError as error:  # It names the versions of Ray and Python that differ.
            raise MctgError(
                f"Cannot join the Ray cluster at {address}: {' '.join(str(error).split())} Install "
                "the same Ray and Python here as on the cluster."
            ) from error
        except (OSError, ValueError, OverflowError) as error:
            raise MctgError(
                f"Cannot reach a Ray cluster at {address}: {error}. Start one with `ray start "
                "--head`, and give the address that it prints."
            ) from error

    def _run(self, job: Job, place: Workspace) -> dict[str, Any]:
        inputs = {role: _pack(folder) for role, folder in place.inputs.items()}
        task = self._task.remote(job, place, inputs)
        while not self.ray.wait([task], timeout=0.5)[0]:
            if self._closed.is_set():
                self.ray.cancel(task, force=True)
                raise InterruptedError
        try:
            result, files = self.ray.get(task)
        except self.ray.exceptions.RayTaskError as error:
            raise error.cause from error
        _unpack(files, place.out)
        if (place.out / "generator").is_dir():  # The worker has recorded it only on its own node.
            remember_as_own(place.out / "generator")
        return dict(result)
