"""`mctg.report` and `mctg.verify`: runs and bundles, alone or side by side."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mctg.benchmark.data_entry import listed
from mctg.benchmark.sources import data_at_hand
from mctg.bundles.file import Bundle
from mctg.bundles.packing import pack
from mctg.core.config import Overrides
from mctg.core.errors import MctgError, require_at_least
from mctg.core.run_folder import RunFolder
from mctg.core.storage import PathLike, check_new_file
from mctg.reporting.api import PAGE, Layout, Report, only_methods
from mctg.reporting.results import Results

TOLERANCE = 0.03
_VERIFIED = (
    *("accuracy", "joint_accuracy", "natural", "usable", "worth"),
    *("copy_rate", "duplicate_rate", "perplexity", "corpus_perplexity"),
)


def report(
    run: PathLike | Sequence[PathLike],
    format: str | None = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    methods: str | Sequence[str] = (),
    baseline: str | None = None,
    intervals: bool = False,
    plots: PathLike | None = None,
    bundle: PathLike | None = None,
    data: Any = None,
    options: Overrides | None = None,
    device: str = "auto",
) -> Report:
    """Render run folders and bundles as `html`, `markdown`, `latex`, `latex-tables` or `csv`.

    Without `format`, the ending of `out` decides. Without `out`, HTML replaces the run's own page.
    `methods` names the rows to show, and by default there are all of them. Each is compared with
    the `baseline`, if one is named. `intervals` adds those to CompMCTG's tables in LaTeX, the
    folder `plots` gets every plot as PDF and SVG, and the file `bundle` gets the run's own rows.

    The first run's judge scores the texts of all the other sources again. That needs its data;
    `data` and `options` say where that and any model folder are, if they have moved.
    """
    layout = Layout.checked(format, out, overwrite, intervals, plots)
    sources = [Path(run)] if isinstance(run, str | os.PathLike) else list(map(Path, run))
    sources = list({source.resolve(): source for source in sources}.values())
    if not sources:
        raise MctgError("Name at least one run folder or bundle.")
    if absent := [source for source in sources if not source.exists()]:
        raise MctgError(f"There is no run folder or bundle {absent[0]}. Check the path.")
    first, *others = sorted(sources, key=Path.is_file)
    if layout.format == "html" and not out and (format or not bundle):
        page = first / PAGE if first.is_dir() else first.with_name(f"{first.stem}.html")
        layout = replace(layout, path=page)
        if first.is_file():
            check_new_file(page, overwrite)
    if bundle is not None:
        if others or first.is_file():
            raise MctgError("--bundle takes the rows of one run folder. Name that alone.")
        if out and Path(out).resolve() == Path(bundle).resolve():
            raise MctgError("--bundle and --out name the same file. Change one of them.")
        check_new_file(Path(bundle), overwrite)

    given = listed(data)
    with _folder(first if first.is_dir() else None) as folder:
        guests = [_as_bundle(source, given) for source in others]
        if first.is_dir():
            manifest = folder.manifest()
        elif guests:
            guests.insert(0, Bundle.read(first))
            manifest = _stage(guests)
        else:
            manifest = Bundle.read(first).unpack(folder)
        if guests:
            from mctg.benchmark.rescoring import Means, rescored  # It imports torch.

            means = Means(given, None, options or {}, device)
            added = rescored(folder, manifest, guests, means, list(manifest["methods"]))
            manifest["methods"] = manifest["methods"] | added["methods"]
            manifest["cells"] = manifest["cells"] * first.is_dir() + added["cells"]
        manifest = only_methods(manifest, methods) if methods else manifest
        packed = bundle and pack(folder, manifest, data_at_hand(manifest, given))
        done = layout.render(Results.read(folder, manifest), baseline)
    if packed and bundle:
        packed.write(Path(bundle))
    return replace(done, bundle=Path(bundle)) if bundle else done


@dataclass(frozen=True)
class Verification:
    """What `mctg.verify` returns. Its fields are the keys of `--json`."""

    holds: bool
    tolerance: float
    figures: list[dict[str, Any]]
    """Each with its row, its `measure`, what was `stated` and `found`, and whether it `holds`."""
    notes: list[str]


def verify(
    bundle: PathLike,
    *,
    tolerance: float = TOLERANCE,
    data: Any = None,
    judge: PathLike | None = None,
    options: Overrides | None = None,
    device: str = "auto",
) -> Verification:
    """Score a bundle's texts from scratch, with a new judge, and compare the figures.

    A figure holds if it is within `tolerance` of the stated one, or within that share of it if it
    is over 1. `data`, `judge` and `options` name what the bundle's maker had in local files.
    """
    from mctg.benchmark.rescoring import Means, rescored

    require_at_least(0, tolerance=tolerance)
    if Path(bundle).is_dir():
        raise MctgError(
            f"{bundle} is a folder. Make a bundle of a run with `mctg report --bundle`."
        )
    opened, means = Bundle.read(Path(bundle)), Means(listed(data), judge, options or {}, device)
    with _folder(None) as folder:
        stated = Results.read(folder, opened.unpack(folder))
        again = rescored(folder, _stage([opened]), [opened], means, reuse=False)
        found = Results.read(folder, {**opened.manifest, **again})
    figures = []
    for row in stated.rows:
        names = {name: row[name] for name in ("dataset", "method", "protocol", "side")}
        other = found.row((row["dataset"], row["method"], row["protocol"]), row["side"]) or {}
        for measure in (m for m in _VERIFIED if row[m] is not None):
            first, second = row[measure], other.get(measure)
            holds = second is not None and abs(first - second) <= tolerance * max(1, first) + 1e-9
            figures.append({**names, "measure": measure, "stated": first, "found": second})
            figures[-1]["holds"] = holds
    faults = [f"{', '.join(k)}: {why}" for k in found.runs if (why := found.unranked(k))]
    unchecked = [*stated.extra_measures, *(["kept"] if stated.reader else [])]
    notes = [f"Not checked, as that needs a chat model or a plug-in: {', '.join(unchecked)}."]
    holds = all(figure["holds"] for figure in figures) and not faults
    return Verification(holds, tolerance, figures, faults + notes * bool(unchecked))


@contextmanager
def _folder(path: Path | None) -> Iterator[RunFolder]:
    """With no path, it lasts as long as the block."""
    if path:
        yield RunFolder(path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield RunFolder(Path(scratch))


def _as_bundle(source: Path, given: Sequence[Any]) -> Bundle:
    if source.is_file():
        return Bundle.read(source)
    folder = RunFolder(source)
    return pack(folder, folder.manifest(), data_at_hand(folder.manifest(), given))


def _stage(bundles: Sequence[Bundle]) -> dict[str, Any]:
    """A run with no rows yet. Each data set, split and judge is that of the first to have it."""
    stage = {**bundles[0].manifest, "methods": {}, "cells": []}
    for bundle in reversed(bundles):
        for table in ("datasets", "setups", "revisions"):
            stage[table] = stage[table] | bundle.manifest[table]
        stage["cells"] += [trial.cell for trial in bundle.trials]
    return stage
