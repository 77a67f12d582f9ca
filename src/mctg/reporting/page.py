"""The report as one HTML page that needs no other file and no network."""

import json
import math
from collections import defaultdict
from importlib.metadata import version
from statistics import fmean
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mctg.protocols.split import MODES
from mctg.reporting import plots, tables
from mctg.reporting.results import SIDES, Results

_BROWSED_TEXTS = 8000


def html(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader("mctg.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["pretty"] = lambda value: json.dumps(value, indent=2, ensure_ascii=False)
    return environment.get_template("report.html").render(
        results=results,
        manifest=results.manifest,
        version=version("mctg"),
        tables=tables,
        plots=plots.plots(results),
        marks=plots.marks(results),
        heat_maps=_heat_maps(results),
        browser=_browser(results),
    )


def _heat_maps(results: Results) -> list[dict[str, Any]]:
    """For each split, every method's accuracy on every combination, with seeds pooled."""
    maps: dict[tuple[str, str], dict[str, Any]] = {}
    for (dataset, method, protocol), runs in results.runs.items():
        for run in runs:
            empty: dict[str, Any] = {
                "title": f"{dataset}, {MODES[protocol]} split {run.split['index']}",
                "rows": [
                    (side, tuple(named.values())) for side in SIDES for named in run.split[side]
                ],
                "methods": {},
            }
            methods = maps.setdefault((empty["title"], run.key[0]), empty)["methods"]
            cells = methods.setdefault(method, defaultdict(list))
            for text in (text for side in run.sides.values() for text in side):
                cells[tuple(text.attributes.values())].append(fmean(text.hits.values()))
    return list(maps.values())


def _browser(results: Results) -> dict[str, Any]:
    """Every text, or in a large run every nth, so that the page stays light."""
    texts = [
        (key, side, text)
        for key, runs in results.runs.items()
        for run in runs
        for side in SIDES
        for text in run.sides.get(side, ())
    ]
    step = max(1, math.ceil(len(texts) / _BROWSED_TEXTS))
    rows = [
        [
            f"{dataset}, {MODES[protocol]}",
            method,
            side,
            list(t.attributes.values()),
            [t.verdict[a] for a in t.attributes],
            t.text,
        ]
        for (dataset, method, protocol), side, t in texts[::step]
    ]
    return {"rows": rows, "total": len(texts)}
