"""The plots as PDF and SVG files, each as wide as a column of a paper."""

import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes

from mctg.core.errors import MctgError
from mctg.core.storage import atomic, check_new_file
from mctg.reporting.plots import Plot, add_legend, heat_maps, new_axes, plots, styled
from mctg.reporting.results import Results

_NO_DATE: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def write_plots(results: Results, folder: Path, overwrite: bool) -> list[Path]:
    with styled():
        heat = [
            Plot("", one["setting"], f"combinations {one['split']}", _heat_map(one))
            for one in heat_maps(results)
        ]
        files: dict[Path, Axes] = {}
        for plot in [*plots(results), *heat]:
            name = "-".join(re.findall(r"[^\W_]+", f"{plot.title} {plot.subject}".lower()))
            while folder / f"{name}.pdf" in files:
                name += "-2"
            files |= {folder / f"{name}.{ending}": plot.axes for ending in _NO_DATE}
        if not files:
            raise MctgError("This run has nothing to plot yet. Finish it with `mctg bench` first.")
        for path in files:
            check_new_file(path, overwrite)
        for path, axes in files.items():
            add_legend(axes)
            figure: Any = axes.figure
            with atomic(path) as scratch:
                figure.savefig(scratch, format=path.suffix[1:], metadata=_NO_DATE[path.suffix[1:]])
    return list(files)


def _heat_map(heat: Mapping[str, Any]) -> Axes:
    values = [
        [100 * fmean(cells.get(cell) or [float("nan")]) for cells in heat["methods"].values()]
        for _, cell in heat["rows"]
    ]
    names = [
        textwrap.fill(" / ".join(cell) + " *" * (side == "unseen"), 26)
        for side, cell in heat["rows"]
    ]
    methods = [textwrap.fill(method, 24) for method in heat["methods"]]
    lines = 1 + max(name.count("\n") for name in names)
    axes = new_axes(1.7 + len(names) * (0.05 + 0.11 * lines), "Accuracy, %; * is unseen", "")
    axes.pcolormesh(values, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks([x + 0.5 for x in range(len(methods))], methods, rotation=90, fontsize=7)
    axes.set_yticks([y + 0.5 for y in range(len(names))], names, fontsize=7)
    axes.invert_yaxis()
    axes.grid(False)
    for y, row in enumerate(values):
        for x, value in enumerate(row):
            look: Any = {
                "ha": "center",
                "va": "center",
                "color": "white" if value > 60 else "black",
            }
            axes.text(x + 0.5, y + 0.5, f"{value:.0f}".replace("nan", ""), fontsize=6, **look)
    return axes
