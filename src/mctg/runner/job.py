"""A job: a piece of work named after everything that changes its output."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from mctg.core.hashing import digest


@dataclass(frozen=True)
class Place:
    """Where a job runs. None of this changes what it computes."""

    out: Path
    inputs: Mapping[str, Path]
    """The finished folder of each job in `needs`."""
    checkpoints: Path
    checkpoint_seconds: float
    device: str


@dataclass(frozen=True, eq=False, repr=False)
class Job(ABC):
    kind: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when a change to the code changes this kind of job's output."""

    label: str

    @property
    def needs(self) -> Mapping[str, "Job"]:
        return {}

    @property
    def named_after(self) -> Mapping[str, "Job"]:
        """The jobs whose names go into this one's."""
        return self.needs

    @abstractmethod
    def identity(self) -> list[object]:
        """All that changes the output, apart from the jobs in `needs`."""

    @abstractmethod
    def run(self, place: Place) -> dict[str, Any]:
        """Write files into `place.out`, and return what the job's manifest should record."""

    def check(self, device: str) -> None:  # noqa: B027
        """Refuse, before any job has started, what would make this one fail."""

    @cached_property
    def name(self) -> str:
        needs = {role: job.name for role, job in self.named_after.items()}
        return f"{self.kind}-{digest(self.version, self.identity(), needs)}"

    def __repr__(self) -> str:
        return f"{self.kind} {self.label}"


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
