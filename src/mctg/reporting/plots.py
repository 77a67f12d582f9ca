"""The report's plots, as SVG."""

import io
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from mctg.protocols.split import MODES
from mctg.reporting.results import SIDES, Key, Results
from mctg.scoring.intervals import accuracy_estimate

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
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
                found["sides"].append((title, _svg(seen_and_unseen(rows))))
                found["perplexity"].append(
                    (title, _against_perplexity(rows, results.perplexity_shown, styles))
                )
    return found


def seen_and_unseen(pairs: Sequence[Sequence[Mapping[str, Any]]]) -> Axes:
    """From each method's seen and unseen rows."""
    axes = _axes(0.8 + 0.26 * len(pairs), "Accuracy, %", "")
    ranked = sorted(pairs, key=lambda pair: pair[1]["accuracy"])
    for y, pair in enumerate(ranked):
        for row, colour, shift in zip(pair, _COLOURS, (0.13, -0.13)):
            if row:
                axes.plot(
                    [100 * end for end in row["accuracy_interval"]],
                    [y + shift] * 2,
                    color=colour,
                    lw=1.2,
                )
                axes.plot(100 * row["accuracy"], y + shift, "o", color=colour, ms=5, clip_on=False)
    axes.set_yticks(range(len(ranked)), [_short(pair[1]["method"]) for pair in ranked])
    axes.set_ylim(-0.6, len(ranked) - 0.4)
    return axes


def _against_perplexity(
    pairs: Sequence[Sequence[Mapping[str, Any]]], measure: str, styles: Mapping[str, Mark]
) -> str:
    axes = _axes(3, measure.replace("_", " ").capitalize(), "Unseen accuracy, %")
    points = [row for _, row in pairs if row[measure]]
    for row in points:
        mark = styles[row["method"]]
        axes.plot(row[measure], 100 * row["accuracy"], mark.marker, color=mark.colour, ms=7)
    if points and max(row[measure] for row in points) > 4 * min(row[measure] for row in points):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    return _svg(axes)


def _against_divergence(results: Results, keys: Sequence[Key], styles: Mapping[str, Mark]) -> str:
    axes = _axes(3, "Divergence of the split", "Unseen accuracy, %")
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
    return _svg(axes)


def _axes(height: float, across: str, up: str) -> Axes:
    return Figure((4.4, height), layout="constrained").add_subplot(xlabel=across, ylabel=up)


def _short(label: str) -> str:
    return label if len(label) <= 26 else f"…{label[-25:]}"


def _svg(axes: Axes) -> str:
    buffer = io.StringIO()
    figure: Any = axes.figure
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    return re.sub(r"(?s)^.*?(?=<svg)", "", buffer.getvalue(), count=1)
