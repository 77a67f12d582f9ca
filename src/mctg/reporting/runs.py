"""The finished runs in a run folder, read with all their scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mctg.core.hashing import digest
from mctg.core.jobs import job_result
from mctg.core.own_code import changed
from mctg.core.run_folder import READER, SCORES, RunFolder, read_values
from mctg.core.storage import DamagedFileError, read_json_lines
from mctg.data.generated_texts import same_texts
from mctg.protocols.split import PROTOCOLS
from mctg.scoring.intervals import RunKey
from mctg.scoring.measures import ScoredText

SIDES = ("seen", "unseen")
TEXT_FIELDS = {"natural": "natural", "duplicates": "duplicate", READER: "reading"}
"""The scorers whose verdicts become fields of a scored text, and those fields."""

Key = tuple[str, str, str]
"""(data set, method, protocol)."""


@dataclass(frozen=True)
class Run:
    """One method on one split with one seed."""

    split: Mapping[str, Any]
    seed: int
    sides: Mapping[str, Sequence[ScoredText]]
    record: Mapping[str, Any]
    """What the jobs recorded: `judge`, and for a method `training` and `seconds_per_text`."""
    scores: Mapping[str, Mapping[str, Mapping[str, Any]]]
    """What further scorers found, by side, scorer and measure."""
    unscored: Mapping[str, str]
    """Why each planned scorer that is not among them has not finished."""
    unranked: str = ""
    """Why it cannot be compared with other runs, if so."""
    stale: bool = False
    """Whether its plug-in has been edited since."""
    repeated_by: tuple[int, ...] = ()
    """The other seeds that gave the same texts, which are no further evidence."""

    @property
    def key(self) -> RunKey:
        return digest(self.split["seen"]), self.seed

    @property
    def texts(self) -> list[str]:
        return [text.text for side in self.sides.values() for text in side]


def read_runs(
    folder: RunFolder, manifest: Mapping[str, Any]
) -> tuple[dict[Key, list[Run]], dict[Key, list[str]]]:
    """Each planned row's finished runs, and why each of its others is not."""
    runs: dict[Key, list[Run]] = {}
    missing = defaultdict(list)
    latest = {k: v for cell in manifest["cells"] for k, v in cell.get("code", {}).items()}
    # Several commands may have filled the folder, in any order.
    datasets, methods = list(manifest["datasets"]), list(manifest["methods"])
    for cell in sorted(
        manifest["cells"],
        key=lambda cell: (
            datasets.index(cell["dataset"]),
            PROTOCOLS.index(cell["split"]["protocol"]),
            methods.index(cell["method"]),
            cell["split"]["index"],
            cell["seed"],
        ),
    ):
        key = (cell["dataset"], cell["method"], cell["split"]["protocol"])
        finished = runs.setdefault(key, [])
        if not folder.job_path(cell["job"]).exists():
            missing[key].append(folder.failure(cell["job"]) or "not run yet")
            continue
        try:
            run = _read_run(folder, cell)
        except DamagedFileError as error:
            missing[key].append(error.fault)
            continue
        if edited := ", ".join(changed(cell.get("code", {}), latest)):
            reason = f"It is stale, since {edited} has changed. Run it again."
            run = replace(run, stale=True, unranked=reason)
        _add_once(run, finished)
    return runs, dict(missing)


def _add_once(run: Run, row: list[Run]) -> None:
    for place, earlier in enumerate(row):
        if earlier.split == run.split and same_texts(earlier.texts, run.texts):
            row[place] = replace(earlier, repeated_by=(*earlier.repeated_by, run.seed))
            return
    row.append(run)


def _read_run(folder: RunFolder, cell: Mapping[str, Any]) -> Run:
    path = folder.job_path(cell["job"])
    record = job_result(path)
    side_of = {tuple(named.values()): side for side in SIDES for named in cell["split"][side]}
    values, unscored = {}, {}
    for label, job in cell["scorers"].items():
        if folder.is_done(job):
            values[label] = read_values(folder.job_path(job))
        else:
            unscored[label] = folder.failure(job) or "not run yet"
    texts, rows = [], defaultdict(list)
    for row, line in enumerate(read_json_lines(path / SCORES)):
        for label, name in TEXT_FIELDS.items():
            if label in values and name in values[label]["per_text"]:
                line[name] = values[label]["per_text"][name][row]
        line["attributes"] = {a: line["attributes"][a] for a in cell["split"]["seen"][0]}
        texts.append(ScoredText(**line))
        rows[side_of[tuple(line["attributes"].values())]].append(row)
    scores = {
        side: {
            label: found["per_side"].get(side, {})
            | {name: [column[row] for row in own] for name, column in found["per_text"].items()}
            for label, found in values.items()
        }
        for side, own in rows.items()
    }
    sides = {side: [texts[row] for row in own] for side, own in rows.items()}
    return Run(
        cell["split"], cell["seed"], sides, record, scores, unscored, cell.get("unranked", "")
    )
