"""`mctg.report`."""

from dataclasses import dataclass, field
from pathlib import Path

from mctg.core.grid import match_name
from mctg.core.storage import PathLike, check_new_file, write_text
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
_ENDINGS = {".md": "markdown", ".tex": "latex", ".csv": "csv"}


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
) -> Report:
    """Render a run folder as `html`, `markdown`, `latex`, `latex-tables` or `csv`.

    Without `format`, the ending of `out` decides. Without `out`, HTML replaces the run's own page.
    """
    path = None if out is None else Path(out)
    format = match_name(
        "format", format or _ENDINGS.get(path.suffix.lower() if path else "", "html"), _RENDERERS
    )
    if path:
        check_new_file(path, overwrite)
    elif format == "html":
        path = Path(run) / PAGE
    results = Results.read(RunFolder(Path(run)))
    text = _RENDERERS[format](results)
    if path:
        write_text(path, text)
    return Report(text, path, results)
