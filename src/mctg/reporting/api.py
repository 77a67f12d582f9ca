"""A report in any format, with the tables as Markdown and CSV. Users' names stay text in each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.core.run_folder import RunFolder
from mctg.core.storage import PathLike, check_ending, check_new_file, write_text
from mctg.data.export import csv_text
from mctg.reporting import latex, page
from mctg.reporting.headline_tables import headline_tables
from mctg.reporting.plot_files import write_plots
from mctg.reporting.results import Results
from mctg.reporting.run_tables import supporting_tables
from mctg.reporting.table import INTERVAL, ReportTable

# An interval needs no escape, since only a bracket or a colon after it could make it a link.
_MARKUP = re.compile(rf"({INTERVAL}(?= |$))|[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_OPTIONAL = (
    "chat_model",
    "kept",
    "sees_sense",
    "sweep",
    "best_of",
    "natural",
    "usable",
    "variety",
    "worth",
    "worth_reason",
    "judge_agreement",
)

PAGE = "report.html"
_ENDINGS = {
    **dict.fromkeys((".html", ".htm", ""), "html"),
    **dict.fromkeys((".md", ".markdown"), "markdown"),
    ".tex": "latex",
    ".csv": "csv",
}


def markdown(results: Results) -> str:
    notes = "".join(f"- {_markdown_text(note)}\n" for note in results.notes)
    tables = [*headline_tables(results), *supporting_tables(results)]
    sections = [f"## {_markdown_text(t.title)}\n\n{markdown_table(t)}" for t in tables]
    return "\n".join([*sections, f"## Notes\n\n{notes}"])


def markdown_table(table: ReportTable) -> str:
    header, *rows = (" | ".join(map(_markdown_text, row)) for row in [table.header, *table.rows])
    rule = " | ".join("---" if i < table.labels else "---:" for i in range(len(table.header)))
    lines = "".join(f"| {line} |\n" for line in [header, rule, *rows])
    return f"{lines}\n{_markdown_text(table.caption)}\n" if table.caption else lines


def _markdown_text(text: str) -> str:
    return _MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", " ".join(text.split()))


def csv(results: Results) -> str:
    """A line for each row of the JSON, with fractions for accuracies, and for each missing row."""
    lines = []
    for key in results.runs:
        names = dict(zip(("dataset", "method", "protocol"), key))
        rows = [row for row in results.rows if names.items() <= row.items()]
        gap = results.gap(key)
        for row in rows or [names | {"missing_runs": len(results.missing[key])}]:
            if gap and row["side"] == "unseen":
                row = row | {"gap": round(gap.value, 4), "gap_interval": gap.ends()}
            lines.append(_flat(row))
    header = dict.fromkeys(name for line in lines for name in line)
    empty = [name for name in _OPTIONAL if all(line.get(name) is None for line in lines)]
    return csv_text([name for name in header if name not in empty], lines)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """A row with one value under each name."""
    line = {}
    ends: dict[str, Any] = {}
    for name, value in row.items():
        if name == "per_aspect_interval":
            ends |= {f"accuracy:{aspect}": pair for aspect, pair in value.items()}
        elif name.endswith("_interval"):
            ends[name.removesuffix("_interval")] = value or ()
        elif name not in ("other_judges", "reader") and not isinstance(value, list | dict):
            line[name] = value
    line |= {f"accuracy:{aspect}": value for aspect, value in row.get("per_aspect", {}).items()}
    line |= {f"reader:{name}": value for name, value in (row.get("reader") or {}).items()}
    for name, value in (row.get("sweep") or {}).items():
        line[name if line.get(name, value) == value else f"sweep:{name}"] = value
    for judge, scores in (row.get("other_judges") or {}).items():
        line |= {f"judge:{judge}:{name}": value for name, value in scores.items()}
    for name, pair in ends.items():
        line |= zip((f"{name}_low", f"{name}_high"), pair)
    return line


_RENDERERS = {"html": page.html, "markdown": markdown, "csv": csv}
_LATEX = {"latex": latex.document, "latex-tables": latex.for_a_paper}


@dataclass(frozen=True)
class Report:
    """What `mctg.report` returns. `path` is None if nothing was written."""

    text: str = field(repr=False)
    path: Path | None
    results: Results
    plots: Sequence[Path] = ()
    bundle: Path | None = None


@dataclass(frozen=True)
class Layout:
    """The form of a report, and where it goes."""

    format: str
    path: Path | None
    overwrite: bool = False
    intervals: bool = False
    plots: PathLike | None = None

    @classmethod
    def checked(
        cls,
        format: str | None,
        out: PathLike | None,
        overwrite: bool,
        intervals: bool,
        plots: PathLike | None,
    ) -> "Layout":
        path = None if out is None else Path(out)
        ending = path.suffix.lower() if path else ""
        if path:
            # A named format may go into a plain text file too.
            check_ending(path, [*_ENDINGS, ".txt"] if format else _ENDINGS)
            check_new_file(path, overwrite)
        format = match_name("format", format or _ENDINGS[ending], [*_RENDERERS, *_LATEX])
        if intervals and format not in _LATEX:
            raise MctgError(f"--intervals is for LaTeX; {format} always has them. Leave it out.")
        return cls(format, path, overwrite, intervals, plots)

    def render(self, results: Results, baseline: str | None) -> Report:
        if baseline is not None:
            baseline = match_name("baseline", baseline, results.manifest["methods"])
        results = replace(results, baseline=baseline)
        if self.format in _LATEX:
            text = _LATEX[self.format](results, self.intervals)
        else:
            text = _RENDERERS[self.format](results)
        drawn = [] if self.plots is None else write_plots(results, Path(self.plots), self.overwrite)
        if self.path:
            write_text(self.path, text)
        return Report(text, self.path, results, drawn)


def write_page(folder: RunFolder, baseline: str | None = None) -> Report:
    """Replace a run's own page."""
    return Layout("html", folder.path / PAGE).render(Results.read(folder), baseline)


def only_methods(manifest: Mapping[str, Any], methods: str | Sequence[str]) -> dict[str, Any]:
    known, names = manifest["methods"], [methods] if isinstance(methods, str) else methods
    swept = {label: about.get("sweep", {}).get("of") for label, about in known.items()}
    asked = [
        match_name("method of this run", n, [*known, *filter(None, swept.values())]) for n in names
    ]
    labels = [label for name in asked for label in known if name in (label, swept[label])]
    cells = [cell for cell in manifest["cells"] if cell["method"] in labels]
    return {**manifest, "methods": {label: known[label] for label in labels}, "cells": cells}
