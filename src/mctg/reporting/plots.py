"""The report's plots."""

import io
import itertools
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from mctg.protocols.split import MODES
from mctg.reporting.results import Results
from mctg.reporting.runs import SIDES, Key
from mctg.scoring.intervals import estimates
from mctg.scoring.measures import CREDITS

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
_WIDTH = 3.3
"""In inches: a column of a paper. The text can still be read on a phone of 320 pixels."""
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mctg",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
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


@dataclass(frozen=True)
class Plot:
    kind: str
    """The place on the page: `sides`, `sweep` or `against`."""
    title: str
    subject: str
    axes: Axes


def marks(results: Results) -> dict[str, Mark]:
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    return {m: Mark(c, k, _MARKERS[k]) for m, (c, k) in zip(results.manifest["methods"], styles)}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A browser draws the text in its own fonts.
        yield


def for_the_page(results: Results) -> dict[str, list[tuple[str, str]]]:
    """For each kind of plot, its (title, SVG) pairs."""
    found: dict[str, list[tuple[str, str]]] = {"sides": [], "sweep": [], "against": []}
    with styled():
        for plot in plots(results):
            found[plot.kind].append((plot.title, _svg(plot.axes)))
    return found


def plots(results: Results) -> Iterator[Plot]:
    """Of the rows that can be compared. Draw them within `styled`."""
    styles, settings = marks(results), defaultdict(list)
    for key in results.runs:
        if results.row(key, "seen") and not results.unranked(key):
            settings[key[0], key[2]].append(key)
    for (dataset, protocol), keys in settings.items():
        title = f"{dataset}, {MODES[protocol]}"
        if any("sweep" in results.manifest["methods"][key[1]] for key in keys):
            yield Plot("sweep", title, "sweep", _curves(results, keys, styles))
        rows = [[results.row(key, side) or {} for side in SIDES] for key in keys]
        for measure in ("kept", "usable", "accuracy"):
            if scored := [pair for pair in rows if pair[1].get(measure) is not None]:
                yield Plot("sides", title, measure, seen_and_unseen(scored, measure))
        if both := [pair for pair in rows if pair[1]]:
            axes = _against_perplexity(both, results.perplexity_shown, styles)
            yield Plot("against", title, "perplexity", axes)
    for dataset in results.manifest["datasets"]:
        keys = [k for some in settings.values() for k in some if k[0] == dataset]
        if keys := [key for key in keys if results.row(key, "unseen")]:
            yield Plot("against", dataset, "divergence", _against_divergence(results, keys, styles))


def seen_and_unseen(
    pairs: Sequence[Sequence[Mapping[str, Any]]], measure: str = "accuracy", label_width: int = 17
) -> Axes:
    """From each method's seen and unseen rows."""
    ranked = sorted(pairs, key=lambda pair: pair[1][measure])
    labels = [textwrap.wrap(pair[1]["method"], label_width) for pair in ranked]
    height = 0.8 + len(pairs) * (0.12 + 0.14 * max(map(len, labels)))
    axes = new_axes(height, f"{measure.capitalize()}, %", "")
    for y, pair in enumerate(ranked):
        for row, side, colour, shift in zip(pair, SIDES, _COLOURS, (0.13, -0.13)):
            if row.get(measure) is not None:
                ends = [100 * end for end in row[f"{measure}_interval"]]
                axes.plot(ends, [y + shift] * 2, color=colour, lw=1.2)
                axes.plot(
                    100 * row[measure],
                    y + shift,
                    "o",
                    color=colour,
                    ms=5,
                    clip_on=False,
                    label=side,
                )
    axes.set_yticks(range(len(ranked)), ["\n".join(lines) for lines in labels])
    axes.set_ylim(-0.6, len(ranked) - 0.4)
    axes.set_xlim(_within_percent(axes.get_xlim()))
    return axes


def _against_perplexity(
    pairs: Sequence[Sequence[Mapping[str, Any]]], measure: str, styles: Mapping[str, Mark]
) -> Axes:
    axes = new_axes(2.7, measure.replace("_", " ").capitalize(), "Unseen accuracy, %")
    points = [row for _, row in pairs if row[measure]]
    for row in points:
        mark = styles[row["method"]]
        point = row[measure], 100 * row["accuracy"]
        axes.plot(*point, mark.marker, color=mark.colour, ms=7, clip_on=False, label=row["method"])
    axes.set_ylim(_within_percent(axes.get_ylim()))
    _perplexity_axis(axes, [row[measure] for row in points])
    return axes


def _perplexity_axis(axes: Axes, values: Sequence[float]) -> None:
    axes.locator_params("x", nbins=5)
    if values and max(values) > 4 * min(values):
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())


def _curves(results: Results, keys: Sequence[Key], styles: Mapping[str, Mark]) -> Axes:
    """Control against fluency. A sweep's rows are joined in the order of its first setting."""
    side = "seen" if keys[0][2] == "original" else "unseen"
    rows = [row for key in keys if (row := results.row(key, side))]
    natural = all(row["natural"] is not None for row in rows)
    across, scale = ("natural", 100) if natural else (results.perplexity_shown, 1)
    name = across.replace("_", " ").capitalize() + ", %" * natural
    axes, curves = new_axes(2.7, name, f"{side.capitalize()} accuracy, %"), defaultdict(list)
    for row in (row for row in rows if row[across] is not None):
        sweep = results.manifest["methods"][row["method"]].get("sweep")
        first, *others = sweep["settings"].items() if sweep else [("", "")]
        parts = [f"{sweep['of']}, by {first[0]}" if sweep else row["method"]]
        curves[", ".join([*parts, *(f"{k}={v}" for k, v in others)])].append((first[1], row))
    for label, points in curves.items():
        if all(isinstance(value, int | float) for value, _ in points):
            points.sort(key=lambda point: point[0])
        mark = styles[points[0][1]["method"]]
        xs, ys = zip(*((scale * row[across], 100 * row["accuracy"]) for _, row in points))
        line = "-" if len(points) > 1 else ""
        axes.plot(xs, ys, line + mark.marker, color=mark.colour, ms=5, clip_on=False, label=label)
        for x, y, (value, row) in zip(xs, ys, points):
            style: Any = {"color": mark.colour, "lw": 0.8, "alpha": 0.5}
            axes.plot([x, x], [100 * end for end in row["accuracy_interval"]], **style)
            if natural:
                axes.plot([100 * end for end in row["natural_interval"]], [y, y], **style)
            axes.annotate(str(value), (x, y), (3, 3), textcoords="offset points", fontsize=8)
    axes.set_ylim(_within_percent(axes.get_ylim()))
    if natural:
        axes.set_xlim(_within_percent(axes.get_xlim()))
    else:
        _perplexity_axis(axes, [row[across] for row in rows if row[across]])
    add_legend(axes)
    return axes


def add_legend(axes: Axes) -> None:
    """Under the plot, which keeps its size."""
    figure: Any = axes.figure
    # Matplotlib's own list would leave out a method whose name starts with an underscore.
    lines = {str(line.get_label()): line for line in axes.lines if line.get_marker() != "None"}
    if figure.legends or not lines:
        return
    labels = [textwrap.fill(label, 44) for label in lines]
    columns = 2 if max(map(len, labels)) <= 20 else 1
    height = 0.17 * sum(label.count("\n") + 1 for label in labels) / columns + 0.15
    figure.set_figheight(figure.get_figheight() + height)
    place = {"loc": "outside lower center", "ncols": columns, "frameon": False, "fontsize": 8}
    figure.legend(list(lines.values()), [f" {label}" for label in labels], **place)


def _against_divergence(results: Results, keys: Sequence[Key], styles: Mapping[str, Mark]) -> Axes:
    axes = new_axes(2.7, "Divergence of the split", "Unseen accuracy, %")
    for key in keys:
        mark, runs = styles[key[1]], [run for run in results.runs[key] if "unseen" in run.sides]
        found = estimates({run.key: run.sides["unseen"] for run in runs}, CREDITS["accuracy"])
        axes.plot(
            [run.split["divergence"] for run in runs],
            [100 * found[run.key].value for run in runs],
            mark.marker,
            color=mark.colour,
            ms=6,
            clip_on=False,
            label=key[1],
        )
    axes.set_xlim(0, 1)
    axes.set_ylim(_within_percent(axes.get_ylim()))
    return axes


def heat_maps(results: Results) -> list[dict[str, Any]]:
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


def new_axes(height: float, across: str, up: str) -> Axes:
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
