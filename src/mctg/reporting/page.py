"""The report as one HTML page that needs no other file and no network."""

import itertools
import json
import math
import re
from collections import defaultdict
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mctg.protocols.split import MODES
from mctg.reporting import comparison_tables, headline_tables, plots, run_tables
from mctg.reporting.results import Results
from mctg.reporting.run_tables import rating_tables
from mctg.reporting.runs import SIDES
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
        comparisons=comparison_tables,
        ratings=rating_tables(results),
        plots=plots.for_the_page(results),
        marks=plots.marks(results),
        heat_maps=plots.heat_maps(results),
        browser=_browser(results),
    )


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
        "kept by the reader": text.kept,
        "not kept by the reader": text.kept is False,
        "a copy": text.copy,
        "a near-duplicate": text.duplicate,
    }
    return [words for words, applies in found.items() if applies]
