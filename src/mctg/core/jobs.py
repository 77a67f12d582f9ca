"""Jobs, each named after everything that changes its output, and the store of finished ones."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock, Timeout

from mctg.core.hashing import digest
from mctg.core.manifests import check_digests, digests_of, read_manifest, write_manifest
from mctg.core.memory import release_garbage
from mctg.core.progress import log
from mctg.core.storage import MANIFEST, DamagedFileError, atomic, remove, unfinished_for, write_text


@dataclass(frozen=True)
class Caps:
    """The most that a store's jobs may ask of chat models, over every command that uses it."""

    requests: int | None = None
    tokens: int | None = None


@dataclass(frozen=True)
class Workspace:
    """Where a job runs. None of this changes what it computes."""

    out: Path
    inputs: Mapping[str, Path]
    """The finished folder of each job in `needs`."""
    checkpoints: Path
    device: str
    store: "JobStore"


@dataclass(frozen=True, eq=False, repr=False)
class Job(ABC):
    kind: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when a change to the code changes this kind of job's output."""

    holds_models: ClassVar[bool] = True

    label: str

    @property
    def needs(self) -> Mapping[str, "Job"]:
        return {}

    @property
    def chats(self) -> bool:
        """Whether it asks a chat model. It then runs where the key and the store are."""
        return False

    @property
    def named_after(self) -> Mapping[str, "Job"]:
        """The jobs whose names go into this one's."""
        return self.needs

    @abstractmethod
    def identity(self) -> list[object]:
        """All that changes the output, apart from the jobs in `needs`."""

    @abstractmethod
    def run(self, place: Workspace) -> dict[str, Any]:
        """Write files into `place.out`, and return what the job's manifest should record."""

    def check(self, device: str) -> None:  # noqa: B027
        """Refuse, before any job has started, what would make this one fail."""

    def estimate(self, device: str) -> dict[str, Any]:
        """The requests, tokens and price of a job that `chats`. Nothing is sent."""
        raise NotImplementedError

    @cached_property
    def name(self) -> str:
        needs = {role: job.name for role, job in self.named_after.items()}
        return f"{self.kind}-{digest(self.version, self.identity(), needs)}"

    def __repr__(self) -> str:
        return f"{self.kind} {self.label}"


@dataclass(frozen=True, eq=False, repr=False)
class StoredFiles(Job):
    """What a job gave elsewhere."""

    kind, holds_models = "score", False
    files: Mapping[str, str]
    result: Mapping[str, Any] = field(default_factory=dict)

    def identity(self) -> list[object]:
        return ["stored", self.files, self.result]

    def run(self, place: Workspace) -> dict[str, Any]:
        for name, text in self.files.items():
            write_text(place.out / name, text)
        return dict(self.result)


def in_order(targets: Iterable[Job], done: Iterable[str] = ()) -> list[Job]:
    """Each job that `targets` call for, once, after those it needs. A job whose name is in `done`
    is left out, with any that only it needs."""
    found: dict[str, Job] = {}
    skipped = set(done)

    def visit(job: Job) -> None:
        if job.name not in found and job.name not in skipped:
            for need in job.needs.values():
                visit(need)
            found[job.name] = job

    for target in targets:
        visit(target)
    return list(found.values())


JobRunner = Callable[[Job, Workspace], dict[str, Any]]


def job_result(folder: Path) -> dict[str, Any]:
    """What a finished job recorded, having checked that its files are whole."""
    if not (folder / MANIFEST).is_file():
        raise DamagedFileError(folder / MANIFEST)
    manifest = read_manifest(folder, "job")
    for name, size in manifest["files"].items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise DamagedFileError(folder / name)
    check_digests(folder, manifest["digests"])
    return dict(manifest["result"])


@dataclass(frozen=True)
class JobStore:
    """A folder of finished jobs. Any number of processes may share one, as each job has a lock."""

    path: Path
    checkpoint_seconds: float = 120
    caps: Caps = Caps()

    def job_path(self, name: str) -> Path:
        return self.path / "jobs" / name

    def is_done(self, name: str, warn: bool = True) -> bool:
        if not self.job_path(name).exists():
            return False
        try:
            job_result(self.job_path(name))
        except DamagedFileError as error:
            if warn:
                log.warning(f"{error.fault}, so its job is not done.")
            return False
        return True

    def failure(self, name: str) -> str | None:
        """The cause of the job's last failure, unless it has finished since."""
        path = self._failure_path(name)
        return path.read_text(encoding="utf-8").partition("\n")[0] if path.exists() else None

    def record_failure(self, job: Job, cause: str, details: str) -> None:
        try:
            write_text(self._failure_path(job.name), f"{job}: {cause}\n\n{details}")
        except OSError as error:  # A full disk may be the very cause.
            log.warning(f"Could not record that failure: {error}")

    def produce(self, job: Job, device: str, run: JobRunner | None = None) -> bool:
        """Run a job unless another process has; say whether this one did."""
        path, checkpoints = self.job_path(job.name), self.path / "checkpoints" / job.name
        with self.lock(job.name):
            if self.is_done(job.name, warn=False):
                return False
            # Whatever is here was left by a process that was killed, as no other holds the lock.
            for leftover in [path, *path.parent.glob(f".{job.name}.*"), *checkpoints.glob(".*")]:
                remove(leftover)
            with atomic(path) as out:
                out.mkdir()
                inputs = {role: self.job_path(need.name) for role, need in job.needs.items()}
                place = Workspace(out, inputs, checkpoints, device, self)
                result = run(job, place) if run else job.run(place)
                result["finished"] = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
                files = {
                    file.relative_to(out).as_posix(): file.stat().st_size
                    for file in sorted(out.rglob("*"))
                    if file.is_file()
                }
                # A generator or a judge in a subfolder has digests of its own.
                digests = digests_of(out, (name for name in files if "/" not in name))
                about = {"label": repr(job), "result": result, "files": files, "digests": digests}
                write_manifest(out, "job", about)
            if job.holds_models:
                release_garbage()
            remove(checkpoints)
            remove(self._failure_path(job.name))
        return True

    def finished(self, job: Job, device: str) -> Path:
        """The job's folder, once it has run, after all that it needs."""
        if not self.is_done(job.name):
            for need in job.needs.values():
                self.finished(need, device)
            self.produce(job, device)
        return self.job_path(job.name)

    def results(self, kind: str) -> list[dict[str, Any]]:
        """What each finished job of a kind recorded."""
        return [job_result(folder) for folder in (self.path / "jobs").glob(f"{kind}-*")]

    def _failure_path(self, name: str) -> Path:
        return self.path / "failures" / f"{name}.txt"

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        (self.path / "locks").mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / "locks" / name)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            log.info(f"  waiting for another process to finish {name}")
            lock.acquire(poll_interval=0.5)
        try:
            yield
        finally:
            lock.release()


@contextmanager
def job_store(path: Path | None, caps: Caps | None = None) -> Iterator[JobStore]:
    """With no path, the jobs last as long as the block."""
    with nullcontext(path) if path else tempfile.TemporaryDirectory() as folder:
        yield JobStore(Path(folder), caps=caps or Caps())


def produce_folder(job: Job, part: str, out: Path, device: str) -> None:
    """Make the new folder `out` from a part of a job's. Until then the job is kept in a hidden
    store there, so that an interrupted one goes on."""
    store = JobStore(unfinished_for(out, job.name))
    made = store.finished(job, device) / part
    with atomic(out) as scratch:
        shutil.copytree(made, scratch)
    remove(store.path)
