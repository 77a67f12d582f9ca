"""A bundle: a zip of a manifest and of a JSON-lines file for each trial."""

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, model_validator

from mctg.core.errors import MctgError
from mctg.core.jobs import StoredFiles
from mctg.core.manifests import Named, Stored, first_fault, manifest_text, read_stored
from mctg.core.manifests import StoredBundle as Schema
from mctg.core.run_folder import SCORES, VALUES, RunFolder
from mctg.core.storage import MANIFEST, DamagedFileError, atomic, json_lines
from mctg.data.formats.source import FileOptions, Source, read_bytes

KIND = "bundle"
PERPLEXITY = "perplexity"
LIKELIHOOD = ("nll", "tokens", "underflow")
_OF_THE_SCORE = ("text", "attributes", "verdict", *LIKELIHOOD, "copy")


class _RealText(Stored):
    digest: str
    length: int = Field(ge=1)


class _Line(Stored, extra="forbid", allow_inf_nan=False):
    text: str
    real: _RealText | None = None
    attributes: Named
    verdict: Named
    nll: float = Field(ge=0)
    tokens: int = Field(ge=0)
    underflow: bool
    copy_: bool | None = Field(alias="copy")
    scores: dict[str, dict[str, Any]]

    @model_validator(mode="after")
    def _judged(self) -> "_Line":
        if self.attributes.keys() - self.verdict.keys():
            raise ValueError("the field verdict lacks an aspect")
        return self


@dataclass(frozen=True)
class StoredTrial:
    """One method on one split with one seed. In `cell`, `job` names its file, and `scorers` has a
    name for all that each scorer's values depend on."""

    cell: Mapping[str, Any]
    lines: Sequence[Mapping[str, Any]]

    def values(self, label: str) -> StoredFiles:
        """The job that a scorer's would have been."""
        if label == PERPLEXITY:
            rows = [{name: line[name] for name in LIKELIHOOD} for line in self.lines]
        else:
            rows = [line["scores"].get(label, {}) for line in self.lines]
        per_text = {name: [row.get(name) for row in rows] for name in rows[0]}
        values = {"per_text": per_text, "per_side": self.cell["per_side"].get(label, {})}
        return StoredFiles(f"{self.cell['method']}: {label}", {VALUES: json_lines([values])})

    def score(self) -> StoredFiles:
        lines = ({name: line[name] for name in _OF_THE_SCORE} for line in self.lines)
        return StoredFiles(self.cell["method"], {SCORES: json_lines(lines)}, self.cell["record"])


@dataclass(frozen=True)
class Bundle:
    name: str
    manifest: Mapping[str, Any]
    """A run's, without its cells."""
    trials: Sequence[StoredTrial]

    @classmethod
    def read(cls, path: Path) -> "Bundle":
        raw = read_bytes(path)
        if not raw.startswith(b"PK"):
            raise MctgError(
                f"{path} is neither a run folder nor a bundle. Make a bundle with `mctg report RUN "
                "--bundle FILE`, or add a table of texts with `mctg bench --texts`."
            )
        try:
            with Source(str(path), FileOptions(), False).open_zip(raw) as archive:
                manifest = read_stored(path, KIND, Schema, archive.read(MANIFEST))
                cells = manifest.pop("cells")
                trials = [_trial(cell, manifest, archive.read(cell["job"])) for cell in cells]
        except ValidationError as error:
            raise DamagedFileError(path, first_fault(error)) from error
        except (KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise DamagedFileError(path, str(error).strip("'\"")) from error
        return cls(path.name, manifest, trials)

    def write(self, path: Path) -> None:
        cells = [trial.cell for trial in self.trials]
        files = {MANIFEST: manifest_text(KIND, {**self.manifest, "cells": cells})}
        files |= {trial.cell["job"]: json_lines(trial.lines) for trial in self.trials}
        with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
            for name, text in files.items():  # With no date, so that equal runs give equal files.
                archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED, 9)

    def unpack(self, folder: RunFolder) -> dict[str, Any]:
        """Put its scores into `folder` as they are, and return the manifest of a run of them."""
        cells = []
        for trial in self.trials:
            labels = [label for label in trial.cell["scorers"] if label != PERPLEXITY]
            score, jobs = trial.score(), {label: trial.values(label) for label in labels}
            for job in (score, *jobs.values()):
                folder.produce(job, "cpu")
            names = {"job": score.name, "scorers": {k: job.name for k, job in jobs.items()}}
            cells.append({**trial.cell, **names, "code": {}})
        return {**self.manifest, "cells": cells}


def _trial(cell: dict[str, Any], manifest: Mapping[str, Any], raw: bytes) -> StoredTrial:
    aspects, split = manifest["datasets"][cell["dataset"]]["aspects"], cell["split"]
    for side in ("seen", "unseen"):
        split[side] = [{aspect: named[aspect] for aspect in aspects} for named in split[side]]
    lines = [json.loads(line) for line in raw.splitlines()]
    if not lines:
        raise ValueError(f"{cell['job']} has no text")
    for line in lines:
        if _Line.model_validate(line).attributes not in (*split["seen"], *split["unseen"]):
            raise ValueError(f"a text in {cell['job']} is for a combination that its split lacks")
    return StoredTrial(cell, lines)
