"""A run folder: a manifest of what was planned, and a subfolder for each finished job."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mctg.core.errors import MctgError
from mctg.core.hashing import digest
from mctg.core.manifests import (
    check_digests,
    digests_of,
    read_manifest,
    write_manifest,
)
from mctg.core.memory import release_garbage
from mctg.core.progress import log
from mctg.core.storage import (
    MANIFEST,
    DamagedFileError,
    atomic,
    check_writable,
    in_use,
    read_json_lines,
    remove,
    write_text,
)
from mctg.runner.job import Job, Place

Run = Callable[[Job, Place], dict[str, Any]]
SCORES, VALUES = "scores.jsonl", "values.json"
_TABLES = (("datasets", "dataset"), ("methods", "method"))


def job_result(folder: Path) -> dict[str, Any]:
    """What a finished job recorded, having checked that its files are whole."""
    if not (folder / MANIFEST).is_file():
        raise DamagedFileError(folder / MANIFEST)
    manifest = read_manifest(folder, "job")
    for name, size in manifest["files"].items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise DamagedFileError(folder / name)
    check_digests(folder, manifest.get("digests", {}))
    return dict(manifest["result"])


def read_values(folder: Path) -> dict[str, Any]:
    """What a scorer's finished job recorded: its values `per_text` and `per_side`."""
    job_result(folder)
    return read_json_lines(folder / VALUES)[0]


def _still_comparable(old: Mapping[str, Any], plan: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The cells of an earlier plan that a new one neither replaces nor contradicts."""

    def row(cell: Mapping[str, Any]) -> tuple[str, str, str]:
        return cell["dataset"], cell["method"], cell["split"]["protocol"]

    def split(cell: Mapping[str, Any]) -> tuple[str, str, int]:
        return cell["dataset"], cell["split"]["protocol"], cell["split"]["index"]

    def unchanged(table: str, name: str) -> bool:
        # A method's key leaves out settings at their defaults, which an older release lacked.
        entries = old[table][name], plan[table].get(name, old[table][name])
        return len({entry.get("key") or digest(entry) for entry in entries}) == 1

    if old["scoring"] != plan["scoring"]:
        return []
    rows = set(map(row, plan["cells"]))
    seen = {split(cell): cell["split"]["seen"] for cell in plan["cells"]}
    return [
        cell
        for cell in old["cells"]
        if row(cell) not in rows
        and seen.get(split(cell)) in (None, cell["split"]["seen"])
        and all(unchanged(table, cell[key]) for table, key in _TABLES)
    ]


@dataclass(frozen=True)
class RunFolder:
    """Any number of processes may share one: each job and the manifest have a lock."""

    path: Path
    checkpoint_seconds: float = 120

    def check(self) -> None:
        """Refuse a folder that is in use for something else."""
        if (self.path / MANIFEST).exists():
            self.manifest()
        elif in_use(self.path) and not (self.path / "locks").is_dir():
            raise MctgError(f"{self.path} exists and is not a run folder. Name a new folder.")
        check_writable(self.path / MANIFEST)

    def manifest(self) -> dict[str, Any]:
        manifest = read_manifest(self.path, "run")
        for cell in manifest["cells"]:
            aspects, split = manifest["datasets"][cell["dataset"]]["aspects"], cell["split"]
            for side in ("seen", "unseen"):
                split[side] = [{a: named[a] for a in aspects} for named in split[side]]
            labels, jobs = manifest.get("scorers", {}), cell.get("scorers", {})
            cell["scorers"] = {label: jobs[label] for label in labels if label in jobs}
        return manifest

    def revisions(self) -> dict[str, str]:
        """The revision at which this run first used each hub model."""
        if not (self.path / MANIFEST).exists():
            return {}
        manifest = self.manifest()
        if "revisions" in manifest:
            return dict(manifest["revisions"])
        # Format version 1 has them only where each model is used.
        refs = [manifest["scoring"]["perplexity_model"]]
        refs += [ref for m in manifest["methods"].values() for ref in m.get("models", {}).values()]
        for dataset in manifest["datasets"].values():
            judge = self.job_path(dataset["judge_job"]) / "judge"
            if judge.is_dir() and self.is_done(dataset["judge_job"], warn=False):
                refs.append(read_manifest(judge, "judge")["model"])
        return {ref["name"]: ref["revision"] for ref in refs if not Path(ref["name"]).is_absolute()}

    def record(self, plan: Mapping[str, Any]) -> None:
        """Write the manifest. Rows of earlier commands stay, if they can still be compared."""
        with self._lock("manifest"):
            old = self.manifest() if (self.path / MANIFEST).exists() else plan
            kept = _still_comparable(old, plan)
            merged = {
                table: {cell[key]: old[table][cell[key]] for cell in kept} | plan[table]
                for table, key in _TABLES
            }
            merged["scorers"] = old.get("scorers", {}) | plan["scorers"]
            for cell in kept:  # Scores under a scorer's earlier settings cannot be compared.
                cell["scorers"] = {
                    label: job
                    for label, job in cell.get("scorers", {}).items()
                    if old["scorers"][label] == merged["scorers"][label]
                }
            merged["revisions"] = old.get("revisions", {}) | plan["revisions"]
            write_manifest(self.path, "run", {**plan, **merged, "cells": kept + plan["cells"]})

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

    def produce(self, job: Job, device: str, run: Run | None = None) -> bool:
        """Run a job unless another process has; say whether this one did."""
        path, checkpoints = self.job_path(job.name), self.path / "checkpoints" / job.name
        with self._lock(job.name):
            if self.is_done(job.name, warn=False):
                return False
            # Whatever is here was left by a process that was killed, as no other holds the lock.
            for leftover in [path, *path.parent.glob(f".{job.name}.*"), *checkpoints.glob(".*")]:
                remove(leftover)
            with atomic(path) as out:
                out.mkdir()
                inputs = {role: self.job_path(need.name) for role, need in job.needs.items()}
                place = Place(out, inputs, checkpoints, self.checkpoint_seconds, device)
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
            release_garbage()
            remove(checkpoints)
            remove(self._failure_path(job.name))
        return True

    def _failure_path(self, name: str) -> Path:
        return self.path / "failures" / f"{name}.txt"

    @contextmanager
    def _lock(self, name: str) -> Iterator[None]:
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
