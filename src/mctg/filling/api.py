"""`mctg.fill`: write texts for a table's empty and thin cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mctg.chat.ledger import usage_of
from mctg.core.config import SECTIONS, Overrides
from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import Combination, Grid
from mctg.core.jobs import Caps, job_store
from mctg.core.progress import log
from mctg.core.storage import PathLike, check_writable, claimed, remove
from mctg.data.corpus import Corpus
from mctg.data.dataset import as_dataset
from mctg.data.export import check_table_path
from mctg.filling.cells import (
    TRIES,
    Cells,
    Pattern,
    chosen,
    short_cells,
    with_new,
    without_impossible,
)
from mctg.filling.chat_writer import ChatWriter
from mctg.filling.checks import Checks
from mctg.filling.filled_file import check_not_input, new_rows, write_rows
from mctg.filling.plan import FillPlan, language_warning
from mctg.filling.rehearsal import Rehearsal
from mctg.filling.selection import collect
from mctg.filling.writers import LocalWriter
from mctg.methods.generator import Generator
from mctg.protocols.diagnostics import undetermined
from mctg.scoring.registry import ScorerRecipe


@dataclass(frozen=True)
class FillResult:
    """What `mctg.fill` returns: the new rows, and how each cell fared."""

    rows: list[dict[str, Any]] = field(repr=False)
    cells: list[dict[str, Any]]
    method: str | None = None
    usage: dict[str, Any] | None = None
    """What a chat model was asked and charged, and its name as the server gave it."""
    capped: bool = False
    estimate: dict[str, Any] | None = None
    """Of a dry run: a sample prompt, and seconds or else requests and tokens."""
    rehearsal: dict[str, Any] | None = None
    """Of a rehearsal: `worth` with its interval, and a verdict."""


def fill(
    data: Any,
    per_cell: int,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    only: Sequence[Pattern] = (),
    skip: Sequence[Pattern] = (),
    tries: int | None = None,
    preset: str | None = None,
    options: Overrides | None = None,
    seed: int = 0,
    device: str = "auto",
    method: Generator | PathLike | None = None,
    new: Mapping[str, Mapping[str, str]] | None = None,
    dry_run: bool = False,
    rehearse: bool = False,
    max_requests: int | None = None,
    max_total_tokens: int | None = None,
    trust: bool = False,
    cross: bool = False,
) -> FillResult:
    """Bring every cell up to `per_cell` texts, trying about `tries` candidates at most for each.

    `tries` is 10 by default, times the method's `best_of` if the shared filter picks its drafts.
    `method` is a method's name, a plug-in or a saved generator. `only` and `skip` are lists of
    {aspect: attribute}; one may name just some aspects. `new` adds attributes that have no rows, as
    {aspect: {attribute: description}}. The ending of `out` picks its format, and with `out` an
    interrupted call goes on when repeated. `dry_run` and `rehearse` write no rows. `cross` says
    that aspects which seem to be nested, as a shelf is in its department, can be combined freely.
    """
    caps = {"tries": tries, "max_requests": max_requests, "max_total_tokens": max_total_tokens}
    require_at_least(1, per_cell=per_cell)
    require_at_least(1, **{name: cap for name, cap in caps.items() if cap is not None})
    dataset = as_dataset(data)
    corpus, grid = dataset.corpus, with_new(dataset.grid, new or {})
    if out is not None and rehearse:
        check_writable(Path(out))
    elif out is not None:
        check_not_input(Path(out), dataset)
        check_table_path(Path(out), overwrite)
    if not corpus.real:
        raise MctgError(
            "Every row is marked as model-written, so there is no real text to learn from. Give "
            "your own table, or the one that `mctg review --merged` writes."
        )
    wanted = chosen(grid, only, skip)
    wanted = wanted if cross or rehearse else without_impossible(corpus, grid, wanted, only)
    cells = short_cells(corpus, wanted, per_cell, tries or TRIES)
    if rehearsal := Rehearsal.of(corpus, per_cell, tries or TRIES, seed) if rehearse else None:
        corpus, grid, cells = rehearsal.seen, dataset.grid, rehearsal.cells
    elif not cells:
        log.warning(f"Every chosen cell already has {per_cell} texts, so nothing was written.")
        return FillResult([], [])
    plan = FillPlan.resolve(method, preset, options, seed, device, trust)
    _check_rehearsal(plan, rehearsal)
    for cell in cells.values():
        cell.budget *= 1 if tries else plan.drafts
    if (max_requests or max_total_tokens) and not plan.remote:
        raise MctgError(
            f"--max-requests and --max-total-tokens limit a chat model, and "
            f"{plan.recipe.method.name} runs on this machine. Leave them out, or limit its work "
            "with --tries."
        )
    writer = (ChatWriter if plan.remote else LocalWriter)(plan, replace(corpus, grid=grid))
    writer.check(corpus.grid, cells)
    _warn(plan, corpus, grid, cells)
    name = plan.recipe.method.name
    if dry_run:
        return FillResult([], _report(corpus, grid, cells), name, estimate=writer.estimate(cells))

    total, which = (
        sum(cell.needed for cell in cells.values()),
        "hidden cell" if rehearse else "cell",
    )
    log.info(f"Writing {total:,} texts for {len(cells)} {which}(s) with {name}.")
    path, work = None if out is None else Path(out), "rehearsal" if rehearse else "unfinished"
    folder = path and path.with_name(f".{path.name}.{work}")
    # A rehearsal writes no file, so it does not keep a fill from writing that one.
    claim = path and path.with_name(f"{path.name}.{work}") if rehearse else path
    with (
        claimed(claim, overwrite),
        job_store(folder, Caps(max_requests, max_total_tokens)) as store,
    ):
        export = None if rehearse else dataset.export()
        checks = Checks(corpus, plan, store, writer.knows_more)
        checks.prepare()
        writer.resume(store)
        capped = collect(cells, writer, checks, corpus)
        usage = usage_of(store)
        found = rehearsal.measure(plan, store) if rehearsal else None
        rows = list(map(export.nested, new_rows(export, cells))) if export else []
        if export and rows and path:
            check_table_path(path, overwrite)  # Another program may have made it since.
            write_rows(path, dataset, export, grid, cells)
        if folder and all(len(cell.texts) == cell.needed for cell in cells.values()):
            remove(folder)
    return FillResult(rows, _report(corpus, grid, cells), name, usage, capped, None, found)


def _check_rehearsal(plan: FillPlan, rehearsal: Rehearsal | None) -> None:
    if rehearsal is None:
        plan.config.name_other_steps(set(SECTIONS) - {"worth", "perplexity"})
        return
    ScorerRecipe.resolve("worth", plan.config)  # It refuses bad settings before any work.
    if plan.saved and (known := set(plan.saved.seen) & set(rehearsal.cells)):
        raise MctgError(
            f"The saved generator has trained on {'/'.join(min(known))}, which a rehearsal must "
            f"hide from it. Rehearse its method instead: --method {plan.recipe.method.name}."
        )


def _warn(plan: FillPlan, corpus: Corpus, grid: Grid, cells: Cells) -> None:
    for aspect, attribute in grid.attributes():
        if attribute not in corpus.grid.aspects[aspect]:
            log.warning(
                f"The table has no row with {aspect}={attribute}, so the filter could not check "
                "that label. Read those rows before you use them."
            )
    checked = [cell for cell in cells if not _unchecked(corpus, grid, cell)]
    if checked and (open_cells := undetermined(grid, corpus.cells, checked)):
        log.warning(
            f"The rows at hand do not determine {len(open_cells)} of the cells to fill, so both "
            "the texts and their check are less sure there. `mctg inspect` says what to collect."
        )
    if not plan.remote and (
        warning := language_warning(corpus.texts, plan.recipe.models["backbone"])
    ):
        log.warning(warning)
    for warning in [] if plan.saved else plan.recipe.warnings(corpus.cells):
        log.warning(warning)


def _unchecked(corpus: Corpus, grid: Grid, cell: Combination) -> list[str]:
    return [name for name, a in grid.named(cell).items() if a not in corpus.grid.aspects[name]]


def _report(corpus: Corpus, grid: Grid, cells: Cells) -> list[dict[str, Any]]:
    open_cells = set(undetermined(grid, corpus.cells, list(cells)))
    return [
        {
            "attributes": grid.named(combination),
            **cell.to_json(),
            "determined": combination not in open_cells,
            "unchecked": _unchecked(corpus, grid, combination),
        }
        for combination, cell in cells.items()
    ]
