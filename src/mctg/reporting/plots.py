"""The report's plots, as SVG."""

import io
import itertools
import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from mctg.protocols.split import MODES
from mctg.reporting.pooled_measures import Key
from mctg.reporting.results import SIDES, Results
from mctg.scoring.intervals import accuracy_estimate

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
_WIDTH = 3.5
"""In inches. At this width the text can still be read on a phone of 320 pixels."""
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mctg",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
}


@dataclass(frozen=True)
class Mark:
    """How a method is drawn. `symbol` stands for its marker in the page's legend."""

    colour: str
    marker: str
    symbol: str


def marks(results: Results) -> dict[str, Mark]:
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    return {m: Mark(c, k, _MARKERS[k]) for m, (c, k) in zip(results.manifest["methods"], styles)}


def plots(results: Results) -> dict[str, list[tuple[str, str]]]:
    """For each kind of plot, its (title, SVG) pairs."""
    found: dict[str, list[tuple[str, str]]] = {"sides": [], "perplexity": [], "divergence": []}
    styles, ran = marks(results), [key for key in results.runs if results.row(key, "unseen")]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        for dataset in dict.fromkeys(key[0] for key in ran):
            own = [key for key in ran if key[0] == dataset]
            found["divergence"].append((dataset, _against_divergence(results, own, styles)))
            for protocol in dict.fromkeys(key[2] for key in own):
                keys, title = (
                    [key for key in own if key[2] == protocol],
                    f"{dataset}, {MODES[protocol]}",
                )
                rows = [[results.row(key, side) or {} for side in SIDES] for key in keys]
                for measure in ("usable", "accuracy"):
                    if scored := [pair for pair in rows if pair[1].get(measure) is not None]:
                        found["sides"].append((title, _svg(seen_and_unseen(scored, measure))))
                found["perplexity"].append(
                    (title, _against_perplexity(rows, results.perplexity_shown, styles))
                )
    return found


def seen_and_unseen(
    pairs: Sequence[Sequence[Mapping[str, Any]]], measure: str = "accuracy", label_width: int = 17
) -> Axes:
    """From each method's seen and unseen rows."""
    ranked = sorted(pairs, key=lambda pair: pair[1][measure])
    labels = [textwrap.wrap(pair[1]["method"], label_width) for pair in ranked]
    height = 0.8 + len(pairs) * (0.12 + 0.14 * max(map(len, labels)))
    axes = _axes(height, f"{measure.capitalize()}, %", "")
    for y, pair in enumerate(ranked):
        for row, colour, shift in zip(pair, _COLOURS, (0.13, -0.13)):
            if row.get(measure) is not None:
                ends = [100 * end for end in row[f"{measure}_interval"]]
                axes.plot(ends, [y + shift] * 2, color=colour, lw=1.2)
                axes.plot(100 * row[measure], y + shift, "o", color=colour, ms=5, clip_on=False)
    axes.set_yticks(range(len(ranked)), ["\n".join(lines) for lines in labels])
    axes.set_ylim(-0.6, len(ranked) - 0.4)
    axes.set_xlim(_within_percent(axes.get_xlim()))
    return axes


def _against_perplexity(
    pairs: Sequence[Sequence[Mapping[str, Any]]], measure: str, styles: Mapping[str, Mark]
) -> str:
    axes = _axes(2.7, measure.replace("_", " ").capitalize(), "Unseen accuracy, %")
    points = [row for _, row in pairs if row[measure]]
    for row in points:
        mark = styles[row["method"]]
        point = row[measure], 100 * row["accuracy"]
        axes.plot(*point, mark.marker, color=mark.colour, ms=7, clip_on=False)
    axes.set_ylim(_within_percent(axes.get_ylim()))
    axes.locator_params("x", nbins=5)
    if points and max(row[measure] for row in points) > 4 * min(row[measure] for row in points):
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    return _svg(axes)


def _against_divergence(results: Results, keys: Sequence[Key], styles: Mapping[str, Mark]) -> str:
    axes = _axes(2.7, "Divergence of the split", "Unseen accuracy, %")
    for key in keys:
        mark, runs = styles[key[1]], [run for run in results.runs[key] if "unseen" in run.sides]
        accuracies = [100 * accuracy_estimate(run.sides["unseen"]).value for run in runs]
        axes.plot(
            [run.split["divergence"] for run in runs],
            accuracies,
            mark.marker,
            color=mark.colour,
            ms=6,
            clip_on=False,
        )
    axes.set_xlim(0, 1)
    axes.set_ylim(_within_percent(axes.get_ylim()))
    return _svg(axes)


def _axes(height: float, across: str, up: str) -> Axes:
    return Figure((_WIDTH, height), layout="constrained").add_subplot(xlabel=across, ylabel=up)


def _within_percent(limits: tuple[float, float]) -> tuple[float, float]:
    return max(limits[0], 0), min(limits[1], 100)


def _svg(axes: Axes) -> str:
    buffer = io.StringIO()
    figure: Any = axes.figure
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    return re.sub(r"(?s)^.*?(?=<svg)", "", buffer.getvalue(), count=1)
