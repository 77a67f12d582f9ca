"""A run folder: a manifest of what was planned, and a subfolder for each finished job."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.hashing import digest
from mctg.core.jobs import JobStore, job_result
from mctg.core.manifests import read_manifest, write_manifest
from mctg.core.storage import MANIFEST, check_writable, in_use, read_json_lines

SCORES, VALUES = "scores.jsonl", "values.json"
READER = "reader"
"""The label of the reader among a run's scorers."""
_TABLES = (("datasets", "dataset"), ("methods", "method"))


def read_values(folder: Path) -> dict[str, Any]:
    """What a scorer's finished job recorded: its values `per_text` and `per_side`."""
    job_result(folder)
    return read_json_lines(folder / VALUES)[0]


def _row(cell: Mapping[str, Any]) -> tuple[str, str, str]:
    return cell["dataset"], cell["method"], cell["split"]["protocol"]


def _trial(cell: Mapping[str, Any]) -> tuple[object, ...]:
    return *_row(cell), cell["split"]["index"], cell["seed"]


def _still_comparable(old: Mapping[str, Any], plan: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The cells of an earlier plan that a new one neither replaces nor contradicts. A row keeps its
    other splits and seeds, unless they were made in another way than the new ones."""

    def split(cell: Mapping[str, Any]) -> tuple[str, str, int]:
        return cell["dataset"], cell["split"]["protocol"], cell["split"]["index"]

    def unchanged(table: str, name: str) -> bool:
        # A method's key leaves out the settings that do not count towards its jobs' names.
        entries = old[table][name], plan[table].get(name, old[table][name])
        return len({entry.get("key") or digest(entry) for entry in entries}) == 1

    if old["scoring"] != plan["scoring"]:
        return []
    seen = {split(cell): cell["split"]["seen"] for cell in plan["cells"]}
    jobs = {_trial(cell): cell["job"] for cell in plan["cells"]}
    code = {_row(cell): cell.get("code") for cell in plan["cells"]}
    remade = {
        _row(cell)
        for cell in old["cells"]
        if jobs.get(_trial(cell), cell["job"]) != cell["job"]
        or code.get(_row(cell), cell.get("code")) != cell.get("code")
    }
    return [
        cell
        for cell in old["cells"]
        if _trial(cell) not in jobs
        and _row(cell) not in remade
        and seen.get(split(cell)) in (None, cell["split"]["seen"])
        and all(unchanged(table, cell[key]) for table, key in _TABLES)
    ]


@dataclass(frozen=True)
class RunFolder(JobStore):
    """A store of jobs, with a manifest of the trials that they belong to."""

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
            jobs = cell["scorers"]
            cell["scorers"] = {label: jobs[label] for label in manifest["scorers"] if label in jobs}
        return manifest

    def labels(self, joined: bool = True) -> list[str]:
        """Without `joined`, rows that came from bundles are left out."""
        rows = self.manifest()["methods"] if (self.path / MANIFEST).exists() else {}
        return [label for label, about in rows.items() if joined or "bundle" not in about]

    def revisions(self) -> dict[str, str]:
        """The revision at which this run first used each hub model."""
        return self.manifest()["revisions"] if (self.path / MANIFEST).exists() else {}

    def record(self, plan: dict[str, Any]) -> None:
        """Write the manifest. Rows of earlier commands stay, if they can still be compared.
        `plan` gains the readings that its texts have had."""
        with self.lock("manifest"):
            old = self.manifest() if (self.path / MANIFEST).exists() else plan
            kept = _still_comparable(old, plan)
            merged = {
                table: {cell[key]: old[table][cell[key]] for cell in kept} | plan[table]
                for table, key in _TABLES
            }
            merged["scorers"] = old["scorers"] | plan["scorers"]
            for cell in kept:  # Scores under a scorer's earlier settings cannot be compared.
                cell["scorers"] = {
                    label: job
                    for label, job in cell["scorers"].items()
                    if old["scorers"][label]["key"] == merged["scorers"][label]["key"]
                }
            read = (
                {} if READER in plan["scorers"] else {c["job"]: c["scorers"] for c in old["cells"]}
            )
            bases = {cell["job"]: cell.get("bases", {}) for cell in old["cells"]}
            for cell in plan["cells"]:  # A reading is paid for, so it stays without --reader.
                if reading := read.get(cell["job"], {}).get(READER):
                    cell["scorers"][READER] = reading
                    cell["bases"] |= {READER: bases[cell["job"]].get(READER, "")}
            setups = old["setups"] | plan["setups"]
            merged["setups"] = {name: setups[name] for name in merged["datasets"] if name in setups}
            merged["revisions"] = old["revisions"] | plan["revisions"]
            write_manifest(self.path, "run", {**plan, **merged, "cells": kept + plan["cells"]})
            plan["scorers"] |= {k: v for k, v in merged["scorers"].items() if k == READER}
