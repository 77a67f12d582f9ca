"""The report as one HTML page that needs no other file and no network."""

import itertools
import json
import math
import re
from collections import defaultdict
from importlib.metadata import version
from statistics import fmean
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mctg.protocols.split import MODES
from mctg.reporting import headline_tables, plots, run_tables
from mctg.reporting.results import SIDES, Results
from mctg.reporting.run_tables import rating_tables
from mctg.reporting.table import INTERVAL
from mctg.scoring.measures import ScoredText

_BROWSED_TEXTS = 16_000


def html(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader("mctg.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["pretty"] = lambda value: json.dumps(value, indent=2, ensure_ascii=False)
    environment.filters["around_intervals"] = re.compile(f" ({INTERVAL})").split
    return environment.get_template("report.html").render(
        results=results,
        manifest=results.manifest,
        version=version("mctg"),
        headlines=headline_tables,
        tables=run_tables,
        ratings=rating_tables(results),
        plots=plots.plots(results),
        marks=plots.marks(results),
        heat_maps=_heat_maps(results),
        browser=_browser(results),
    )


def _heat_maps(results: Results) -> list[dict[str, Any]]:
    """For each split, every method's accuracy on every combination, with seeds pooled."""
    maps: dict[tuple[str, int], dict[str, Any]] = {}
    for (dataset, method, protocol), runs in results.runs.items():
        for run in runs:
            empty: dict[str, Any] = {
                "setting": f"{dataset}, {MODES[protocol]}",
                "split": run.split["index"],
                "rows": [
                    (side, tuple(named.values())) for side in SIDES for named in run.split[side]
                ],
                "methods": {},
            }
            methods = maps.setdefault((empty["setting"], empty["split"]), empty)["methods"]
            cells = methods.setdefault(method, defaultdict(list))
            for text in (text for side in run.sides.values() for text in side):
                cells[tuple(text.attributes.values())].append(fmean(text.hits.values()))
    return list(maps.values())


def _browser(results: Results) -> dict[str, Any]:
    """Every text. A large run keeps every nth of each heat map cell, so that the page stays light
    and no cell leads to nothing."""
    cells = defaultdict(list)
    for (dataset, method, protocol), runs in results.runs.items():
        for run, side in itertools.product(runs, SIDES):
            source = (f"{dataset}, {MODES[protocol]}", str(run.split["index"]), method, side)
            for text in run.sides.get(side, ()):
                cells[source, tuple(text.attributes.values())].append(text)
    total = sum(map(len, cells.values()))
    step = max(1, math.ceil(total / _BROWSED_TEXTS))
    rows = [
        [*source, asked, [text.verdict[a] for a in text.attributes], text.text, _quality(text)]
        for (source, asked), texts in cells.items()
        for text in texts[::step]
    ]
    return {"rows": rows, "total": total, "quality": any(row[-1] for row in rows)}


def _quality(text: ScoredText) -> list[str]:
    """Words for what the scorers found; none if the run was scored without them."""
    if (natural := text.natural) is None:
        return []
    found = {
        "usable" if text.usable else "not usable": True,
        "natural" if natural else "not natural": True,
        "a copy": text.copy,
        "a near-duplicate": text.duplicate,
    }
    return [words for words, applies in found.items() if applies]
