"""`mctg.fill`: write texts for a table's empty and thin cells."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import Combination, Grid
from mctg.core.presets import SECTIONS, Overrides, Preset, merge_overrides
from mctg.core.progress import log
from mctg.core.storage import PathLike, check_writable, claimed, remove
from mctg.data.corpus import Corpus
from mctg.data.dataset import as_dataset
from mctg.data.writing import check_table_path
from mctg.filling.cells import (
    TRIES,
    Cell,
    Pattern,
    chosen,
    short_cells,
    with_new,
    without_impossible,
)
from mctg.filling.estimate import estimate
from mctg.filling.job import Job
from mctg.filling.language import language_warning
from mctg.filling.output import check_not_input, new_rows, write_rows
from mctg.filling.rehearsal import Rehearsal
from mctg.filling.writers import Caps
from mctg.lm.device import pick_device
from mctg.methods.default import default_method, default_preset
from mctg.methods.generator import Generator
from mctg.methods.recipe import recipes
from mctg.methods.registry import META, registered
from mctg.protocols.diagnostics import undetermined
from mctg.runner import reference
from mctg.workflows.generating import load_generator

# A request for many rows takes longer, and has room for more examples, than one for a single text.
_FOR_AN_ENDPOINT = {"in-context.timeout": 600, "in-context.shots": 24}


@dataclass(frozen=True)
class Filled:
    """What `mctg.fill` returns: the new rows, and how each cell fared."""

    rows: list[dict[str, Any]] = field(repr=False)
    cells: list[dict[str, Any]]
    method: str | None = None
    usage: dict[str, int] | None = None
    """The requests and tokens that an endpoint took."""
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
) -> Filled:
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
        return Filled([], [])
    job = _job(method, preset, options, seed, device, Caps(max_requests, max_total_tokens), trust)
    if rehearsal and job.saved and (known := set(job.saved.seen) & set(cells)):
        raise MctgError(
            f"The saved generator has trained on {'/'.join(min(known))}, which a rehearsal must "
            f"hide from it. Rehearse its method instead: --method {job.recipe.method.name}."
        )
    for cell in cells.values():
        cell.budget *= 1 if tries else job.recipe.drafts()
    job.check(corpus.grid, grid, cells)
    _warn(job, corpus, grid, cells)
    name = job.recipe.method.name
    if dry_run:
        cost = estimate(job, replace(corpus, grid=grid), cells)
        return Filled([], _report(corpus, grid, cells), name, estimate=cost)

    total = sum(cell.needed for cell in cells.values())
    log.info(f"Writing {total:,} texts for {len(cells)} {'hidden ' * rehearse}cell(s) with {name}.")
    path, kind = None if out is None else Path(out), "rehearsal" if rehearse else "unfinished"
    folder = path and path.with_name(f".{path.name}.{kind}")
    # A rehearsal writes no file, so it does not keep a fill from writing that one.
    with claimed(path and path.with_name(f"{path.name}.{kind}") if rehearse else path, overwrite):
        if rehearsal:
            found, outcome = rehearsal.run(job, folder)
            rows = []
        else:
            export = dataset.export()
            found, outcome = None, job.run(corpus, grid, cells, folder)
            if (rows := list(map(export.nested, new_rows(export, cells)))) and path:
                check_table_path(path, overwrite)  # Another program may have made it since.
                write_rows(path, dataset, export, grid, cells)
        if folder and all(len(cell.texts) == cell.needed for cell in cells.values()):
            remove(folder)
    return Filled(
        rows, _report(corpus, grid, cells), name, outcome.usage, outcome.capped, None, found
    )


def _job(
    method: Generator | PathLike | None,
    preset: str | None,
    options: Overrides | None,
    seed: int,
    device: str,
    caps: Caps,
    trust: bool,
) -> Job:
    pick_device(device)
    given = merge_overrides(options)
    if method is None:
        method = "in-context" if "endpoint" in given else default_method(given)
    if isinstance(method, Generator) or _is_saved(os.fspath(method)):
        if not isinstance(method, Generator):
            method = load_generator(method, device=device, trust=trust)
        saved = method.with_options(_decoding_options(method, given))
        return Job(saved.recipe, saved, Preset.load(preset or "small", given), seed, device, caps)
    if (name := os.fspath(method)) in reference.DESCRIPTIONS:
        raise MctgError(f"{name} is a reference row of `bench`. Name a method that writes text.")
    layers = Preset.load(preset or default_preset(name), given)
    job = Job(recipes([name], layers)[name], None, layers, seed, device, caps)
    if job.api:
        layers = Preset(merge_overrides(layers.defaults, _FOR_AN_ENDPOINT), layers.overrides)
        return replace(job, recipe=recipes([name], layers)[name], preset=layers)
    return job


def _is_saved(method: str) -> bool:
    """A method's name wins over a folder of that name, which `./` can still reach."""
    if method in registered() or method.removeprefix(META) in registered():
        return False
    return Path(method).expanduser().is_dir() or ("/" in method and ":" not in method)


def _decoding_options(saved: Generator, given: Mapping[str, Any]) -> dict[str, Any]:
    fixed = saved.recipe.settings.keys() - saved.recipe.adjustable()
    if unread := sorted(given.keys() & fixed):
        log.warning(f"The generator is trained already, so it ignores {', '.join(unread)}.")
    for_checks = set(SECTIONS) - {"generation"}
    return {name: value for name, value in given.items() if name not in fixed | for_checks}


def _warn(job: Job, corpus: Corpus, grid: Grid, cells: Mapping[Combination, Cell]) -> None:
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
    reader = job.check_models().reader
    if warning := language_warning(corpus.texts, reader if job.api else job.recipe.reader().model):
        log.warning(f"It only checks the endpoint's rows, but {warning}" if job.api else warning)
    for warning in [] if job.saved else job.recipe.warnings(corpus.cells):
        log.warning(warning)


def _unchecked(corpus: Corpus, grid: Grid, cell: Combination) -> list[str]:
    return [name for name, a in grid.named(cell).items() if a not in corpus.grid.aspects[name]]


def _report(corpus: Corpus, grid: Grid, cells: Mapping[Combination, Cell]) -> list[dict[str, Any]]:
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
