"""`mctg.report`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mctg.core.grid import match_name
from mctg.core.storage import PathLike, check_ending, check_new_file, write_text
from mctg.reporting import formats, latex, page
from mctg.reporting.results import Results
from mctg.runner.folder import RunFolder

PAGE = "report.html"
_RENDERERS = {
    "html": page.html,
    "markdown": formats.markdown,
    "latex": latex.document,
    "latex-tables": latex.for_a_paper,
    "csv": formats.csv,
}
_ENDINGS = {
    **dict.fromkeys((".html", ".htm", ""), "html"),
    **dict.fromkeys((".md", ".markdown"), "markdown"),
    ".tex": "latex",
    ".csv": "csv",
}


@dataclass(frozen=True)
class Report:
    """What `mctg.report` returns. `path` is None if nothing was written."""

    text: str = field(repr=False)
    path: Path | None
    results: Results


def report(
    run: PathLike,
    format: str | None = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    methods: str | Sequence[str] = (),
) -> Report:
    """Render a run folder as `html`, `markdown`, `latex`, `latex-tables` or `csv`.

    Without `format`, the ending of `out` decides. Without `out`, HTML replaces the run's own page.
    `methods` names the rows to show, and by default there are all of them.
    """
    path = None if out is None else Path(out)
    ending = path.suffix.lower() if path else ""
    if path:
        # A named format may go into a plain text file too.
        check_ending(path, [*_ENDINGS, ".txt"] if format else _ENDINGS)
        check_new_file(path, overwrite)
    format = match_name("format", format or _ENDINGS[ending], _RENDERERS)
    if path is None and format == "html":
        path = Path(run) / PAGE
    folder = RunFolder(Path(run))
    results = Results.read(folder, _only(folder.manifest(), methods) if methods else None)
    text = _RENDERERS[format](results)
    if path:
        write_text(path, text)
    return Report(text, path, results)


def _only(manifest: Mapping[str, Any], methods: str | Sequence[str]) -> dict[str, Any]:
    known, names = manifest["methods"], [methods] if isinstance(methods, str) else methods
    labels = [match_name("method of this run", name, known) for name in names]
    cells = [cell for cell in manifest["cells"] if cell["method"] in labels]
    return {**manifest, "methods": {label: known[label] for label in labels}, "cells": cells}
