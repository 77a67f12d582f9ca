"""Make a bundle of a run's rows, with no real text, no absolute path and no key."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from mctg.bundles.file import PERPLEXITY, Bundle, StoredTrial
from mctg.bundles.real_text import withheld
from mctg.core.errors import MctgError
from mctg.core.jobs import job_result
from mctg.core.own_code import versions
from mctg.core.run_folder import SCORES, RunFolder, read_values
from mctg.core.storage import read_json_lines
from mctg.data.dataset import Dataset

LOCAL = "local:"
"""It stands before the last part of what was an absolute path."""

_REAL_ROWS = ("real-text", "nearest-seen")
_PATH = re.compile(r"(^|^meta-|=)(?:[A-Za-z]:[\\/]|~?/|\\\\)(?:[^=]*[\\/])?")
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)
SECRET = re.compile(
    r"api.?key|secret|password|credential|authorization|(access|api|auth|hf).?token|^token$",
    re.IGNORECASE,
)


def own_rows(manifest: Mapping[str, Any]) -> list[str]:
    """Those that are neither real text nor from another bundle."""
    rows = manifest["methods"].items()
    return [k for k, about in rows if about["method"] not in _REAL_ROWS and "bundle" not in about]


def pack(folder: RunFolder, manifest: Mapping[str, Any], datasets: Mapping[str, Dataset]) -> Bundle:
    """Without a data set's rows, only the copies that the run found are known to be real text."""
    labels = own_rows(manifest)
    if not (cells := [cell for cell in manifest["cells"] if cell["method"] in labels]):
        raise MctgError(
            f"{folder.path} has no row of its own to share. Rows of real text, and rows from "
            "other bundles, are left out. Run `mctg bench` with a --method first."
        )
    trials = [
        _trial(folder, cell, f"texts/{number}.jsonl", datasets.get(cell["dataset"]))
        for number, cell in enumerate(cells)
    ]
    names = list(dict.fromkeys(cell["dataset"] for cell in cells))
    shared = ("preset", "suite", "scoring", "scorers", "revisions")
    about = portable({key: manifest[key] for key in shared if key in manifest})
    about["methods"] = portable({label: manifest["methods"][label] for label in labels})
    if len(about["methods"]) < len(labels):
        raise MctgError(
            "Two rows differ only in their folders, which a bundle leaves out. Give each a label, "
            "as in --method mine -O mine.method=FILE.py:Class."
        )
    about["datasets"] = {name: manifest["datasets"][name] for name in names}
    setups = manifest["setups"]
    about["setups"] = {name: _setup(setups[name]) for name in names if name in setups}
    return Bundle(folder.path.resolve().name, about | {"versions": versions()}, trials)


def portable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {portable(k): "" if SECRET.search(k) else portable(v) for k, v in value.items()}
    if isinstance(value, list):
        return list(map(portable, value))
    if isinstance(value, str):
        return _PATH.sub(rf"\1{LOCAL}", _URL.sub("(a server)", value))
    return value


def _setup(setup: Mapping[str, Any]) -> dict[str, Any]:
    """The names of columns and labels are not paths, whatever they look like."""
    path = portable({key: setup["data"][key] for key in setup["data"].keys() & {"path"}})
    return {**portable(setup), "data": setup["data"] | path}


def _trial(
    folder: RunFolder, cell: Mapping[str, Any], file: str, dataset: Dataset | None
) -> StoredTrial:
    if not folder.is_done(cell["job"]):
        raise MctgError(
            f"{cell['method']} has not finished on {cell['dataset']} in {folder.path}. Run its "
            "`mctg bench` command again, or choose other rows with --method."
        )
    path, jobs = folder.job_path(cell["job"]), cell["scorers"].items()
    values = {k: read_values(folder.job_path(job)) for k, job in jobs if folder.is_done(job)}
    columns = {portable(label): _wordless(found["per_text"]) for label, found in values.items()}
    lines = [
        line | {"scores": {k: {n: c[row] for n, c in own.items()} for k, own in columns.items()}}
        for row, line in enumerate(read_json_lines(path / SCORES))
    ]
    record = job_result(path)
    record |= {"chat": {"models": record["chat"].get("models", [])}} if "chat" in record else {}
    about = {
        **{key: cell[key] for key in ("dataset", "split", "seed")},
        "method": portable(cell["method"]),
        "job": file,
        "scorers": portable({k: cell.get("bases", {}).get(k, "") for k in (PERPLEXITY, *values)}),
        "code": {PureWindowsPath(name).name: mark for name, mark in cell.get("code", {}).items()},
        "unranked": "It has fewer texts than its run asked for." if cell.get("unranked") else "",
        "notes": [],
        "record": portable(record),
        "per_side": portable({label: found["per_side"] for label, found in values.items()}),
    }
    return StoredTrial(about, withheld(lines, dataset))


def _wordless(columns: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    """A plug-in's words about a text may quote a real one."""
    return {
        name: column
        for name, column in columns.items()
        if name in ("reading", "verdict")
        or not any(isinstance(v, str | dict | list) for v in column)
    }
