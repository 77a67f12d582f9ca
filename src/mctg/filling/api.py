"""`mctg.fill`: write texts for a table's empty and thin cells."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mctg.chat.ledger import usage_of
from mctg.core.config import SECTIONS, Overrides, merge_overrides
from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import Combination
from mctg.core.jobs import Caps, JobStore, job_store
from mctg.core.progress import log
from mctg.core.python_terms import in_python_terms
from mctg.core.storage import PathLike, check_writable, claimed, remove
from mctg.data.corpus import Corpus
from mctg.data.dataset import Dataset, as_dataset
from mctg.data.export import check_table_path
from mctg.filling.cells import TRIES, Cell, Cells, Verdict
from mctg.filling.chat_writer import ChatWriter
from mctg.filling.local_writer import LocalWriter
from mctg.filling.output import as_flags, check_not_input, dropped, new_rows, write_rows
from mctg.filling.plan import WritingPlan
from mctg.filling.rehearsal import Rehearsal
from mctg.filling.result import FillResult
from mctg.filling.selection import collect
from mctg.filling.setup import ChatSetup, LocalSetup, Setup, resolve_setup
from mctg.filling.targets import Pattern, cell_targets, chosen, with_new, without_impossible
from mctg.filling.top_up import EarlierFill
from mctg.filling.writers import Writer
from mctg.methods.generator import Generator
from mctg.protocols.diagnostics import undetermined
from mctg.scoring.registry import ScorerRecipe

_BY_DEFAULT = (
    "fluent can only recombine what the table says. A chat model, named with --model, knows more, "
    "and writes rows that make more sense and teach a classifier more."
)


@in_python_terms
def fill(
    data: Any,
    per_cell: int | str | None = None,
    *,
    add: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    text: str | Sequence[str] | None = None,
    aspects: Sequence[str] = (),
    only: Sequence[Pattern] = (),
    skip: Sequence[Pattern] = (),
    new: Mapping[str, Mapping[str, str]] | None = None,
    cross: bool = False,
    model: str | None = None,
    instructions: str = "",
    plan: PathLike | bool = True,
    plan_only: bool = False,
    critic: bool = True,
    method: Generator | PathLike | None = None,
    tries: int | None = None,
    preset: str | None = None,
    options: Overrides | None = None,
    seed: int = 0,
    device: str = "auto",
    trust: bool = False,
    dry_run: bool = False,
    rehearse: bool = False,
    max_requests: int | None = None,
    max_total_tokens: int | None = None,
) -> FillResult:
    """Bring every cell up to `per_cell` rows (a number, "median" or "max"), or spread `add` rows
    over the thinnest cells.

    `text` and `aspects` name columns, as in `mctg.load`. `only` and `skip` are lists of {aspect:
    attribute}; one may name just some aspects. `new` adds attributes that have no rows, as {aspect:
    {attribute: description}}. `cross` says that aspects which seem to be nested can be combined.

    `model` is a chat model, as PROVIDER/NAME. It writes to a plan, which is kept in the file `plan`
    or beside `out`, and to your `instructions`; with `critic` it then checks the labels. Otherwise
    the writer is `method`: a method's name, a plug-in or a saved generator. It may try `tries`
    candidates for a row.

    The ending of `out` picks its format. With `out`, an interrupted call goes on when repeated, and
    a later one tops the file up. `dry_run`, `plan_only` and `rehearse` write no rows.
    """
    caps = Caps(max_requests, max_total_tokens)
    require_at_least(1, tries=tries, max_requests=max_requests, max_total_tokens=max_total_tokens)
    if dry_run and plan_only:
        raise MctgError("--plan-only sends requests, and --dry-run sends none. Choose one.")
    dataset, path = as_dataset(data, text, aspects), None if out is None else Path(out)
    corpus, grid = dataset.parted, with_new(dataset.grid, new or {})
    if not corpus.real:
        raise MctgError(
            "Every row is marked as model-written, so there is no real text to learn from. Give "
            "your own table, or the one that `mctg review --merged` writes."
        )
    earlier = None
    if path and rehearse:
        check_writable(path)
    elif path:
        check_not_input(path, dataset)
        earlier = EarlierFill.find(path, dataset, grid, overwrite)
        check_table_path(path, overwrite or bool(earlier))
    wanted = chosen(grid, only, skip)
    wanted = wanted if cross else without_impossible(corpus, grid, wanted, only, not rehearse)
    targets = cell_targets(corpus, wanted, per_cell, add)
    cells = _short_cells(corpus, targets, earlier, tries or TRIES)
    rehearsal = None
    if rehearse:
        rows = max(targets.values(), default=1)
        rehearsal = Rehearsal.of(corpus, rows, tries or TRIES, seed)
        corpus, grid, cells = rehearsal.seen, dataset.grid, rehearsal.cells
    elif not cells:
        waiting = f" The kept and undecided rows of {path} count too." if earlier else ""
        log.warning(f"Every chosen cell already has its rows, so nothing was written.{waiting}")
        return FillResult([], [], dataset=dataset)

    options = merge_overrides(options, {"model": model})
    setup = resolve_setup(method, preset, options, seed, device, trust)
    _check_steps(setup, rehearsal)
    table, fields = (
        replace(corpus, grid=grid),
        dataset.columns.texts * bool(dataset.columns.more_texts),
    )
    writer: Writer
    if isinstance(setup, ChatSetup):
        file = _plan_file(plan, None if rehearse else path, plan_only)
        writer = ChatWriter(
            table, setup, fields, instructions, plan is not False, file, not rehearse, critic
        )
    else:
        asked = {"--instructions": instructions, "--plan": plan not in (True, False)}
        asked |= {"--plan-only": plan_only, "--no-critic": not critic}
        _check_local(setup, dataset, caps, [flag for flag, given in asked.items() if given])
        for cell in cells.values():
            cell.budget *= 1 if tries else setup.drafts
        writer = LocalWriter(table, setup, corpus)
    writer.check(corpus.grid, cells)
    if method is None and isinstance(setup, LocalSetup):
        log.warning(_BY_DEFAULT)
    if dry_run:
        report = _report(corpus, writer, cells)
        return FillResult([], report, setup.name, estimate=writer.estimate(cells))

    with _workplace(path, rehearse, overwrite or bool(earlier), caps) as store:
        capped = False
        if isinstance(writer, ChatWriter) and plan_only:
            writer.make_plan(cells, store)
        else:
            total, which = sum(c.needed for c in cells.values()), "hidden " * rehearse
            log.info(f"Writing {total:,} texts for {len(cells)} {which}cell(s) with {writer.name}.")
            writer.resume(store)
            capped = collect(cells, writer, corpus, earlier.texts() if earlier else ())
        result = FillResult(
            [],
            _report(corpus, writer, cells),
            setup.name,
            usage_of(store),
            capped,
            rehearsal=rehearsal.measure(setup, store) if rehearsal else None,
            dropped=[one.model_dump(exclude={"doubt"}) for one in dropped(grid, cells)],
            plan=writer.plan.model_dump() if isinstance(writer, ChatWriter) else None,
        )
        if not (rehearse or plan_only):
            export = dataset.export()
            rows_written = list(map(export.nested, new_rows(export, cells)))
            result = replace(result, rows=rows_written, dataset=dataset)
        if path and result.rows:
            # Another program may have made the file since, and a review may have gone on.
            earlier = EarlierFill.find(path, dataset, grid, overwrite)
            check_table_path(path, overwrite or bool(earlier))
            flags = as_flags(
                dataset,
                options,
                method=None if isinstance(method, Generator) else method and os.fspath(method),
                new=[f"{a}={n}:{w}" for a, own in (new or {}).items() for n, w in own.items()],
                plan=None if isinstance(plan, bool) else Path(plan).resolve(),
                **{"instructions": instructions, "no_plan": plan is False, "no_critic": not critic},
                **{"preset": preset, "tries": tries, "seed": seed or None, "cross": cross},
            )
            write_rows(path, dataset, grid, cells, targets, flags, earlier)
        if path and not plan_only and all(len(c.texts) == c.needed for c in cells.values()):
            remove(store.path)
    return result


@contextmanager
def _workplace(path: Path | None, rehearse: bool, replaces: bool, caps: Caps) -> Iterator[JobStore]:
    """A rehearsal writes no file, so it does not keep a fill from writing that one."""
    work = "rehearsal" if rehearse else "unfinished"
    claim = path.with_name(f"{path.name}.{work}") if path and rehearse else path
    folder = path and path.with_name(f".{path.name}.{work}")
    with claimed(claim, replaces), job_store(folder, caps) as store:
        yield store


def _short_cells(
    corpus: Corpus, targets: Mapping[Combination, int], earlier: EarlierFill | None, tries: int
) -> dict[Combination, Cell]:
    counts, cells = corpus.counts + (earlier.counts() if earlier else Counter()), {}
    requests = earlier.requests() if earlier else {}
    for combination, target in targets.items():
        if (had := counts[combination]) < target:
            cell = cells[combination] = Cell.short_of(had, target - had, tries)
            cell.first_request = requests.get(combination, 0)
            for spare in earlier.carried(combination) if earlier else ():
                cell.carried.append(spare.text)
                cell.verdicts[spare.text] = Verdict(1 - spare.doubt, spare.reason)
    return cells


def _plan_file(plan: PathLike | bool, out: Path | None, needed: bool) -> Path | None:
    file = (out and WritingPlan.beside(out)) if plan is True else Path(plan) if plan else None
    if needed and file is None:
        raise MctgError("--plan-only needs a file for the plan. Name --out or --plan.")
    if file:
        check_writable(file)
    return file


def _check_local(setup: LocalSetup, dataset: Dataset, caps: Caps, flags: Sequence[str]) -> None:
    if caps != Caps():
        raise MctgError(
            f"--max-requests and --max-total-tokens limit a chat model, and {setup.name} runs on "
            "this machine. Leave them out, or limit its work with --tries."
        )
    if flags:
        raise MctgError(f"{flags[0]} is for a chat model. Name one with --model, or leave it out.")
    if dataset.columns.more_texts:
        raise MctgError(
            "Only a chat model writes several text columns together. Name one with --model, or "
            "give --text just one column."
        )


def _check_steps(setup: Setup, rehearsal: Rehearsal | None) -> None:
    idle = {"natural", "judge"} if isinstance(setup, ChatSetup) else set()
    if rehearsal is None:
        setup.config.name_other_steps(set(SECTIONS) - {"worth", "perplexity", *idle})
        return
    ScorerRecipe.resolve("worth", setup.config)  # It refuses bad settings before any work.
    if setup.saved and (known := set(setup.saved.seen) & set(rehearsal.cells)):
        raise MctgError(
            f"The saved generator has trained on {'/'.join(min(known))}, which a rehearsal must "
            f"hide from it. Rehearse its method instead: --method {setup.name}."
        )


def _report(corpus: Corpus, writer: Writer, cells: Cells) -> list[dict[str, Any]]:
    grid = writer.corpus.grid
    open_cells = set(undetermined(grid, corpus.cells, list(cells)))
    return [
        {
            "attributes": grid.named(combination),
            **cell.to_json(),
            "determined": combination not in open_cells,
            "unchecked": writer.unchecked(corpus.grid, combination),
        }
        for combination, cell in cells.items()
    ]
