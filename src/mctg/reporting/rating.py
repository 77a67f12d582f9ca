"""`mctg.rate`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import Grid, match_name
from mctg.core.progress import log
from mctg.core.run_folder import RunFolder
from mctg.core.storage import PathLike
from mctg.data.export import check_table_path
from mctg.data.formats.source import FileOptions
from mctg.data.reader import read_table
from mctg.reporting.api import write_page
from mctg.reporting.rating_sheet import read_sheet, write_sheet
from mctg.reporting.rating_store import Answer, Item, Ratings, draw, items_of, updating
from mctg.reporting.results import Results

SHEET = "rating-sheet.csv"
PER_METHOD = 40

Sheet = PathLike | tuple[str, PathLike]
"""A file named after its rater, or (rater, file)."""


@dataclass(frozen=True)
class Rating:
    """What `mctg.rate` returns. `sheet` is None if sheets were read."""

    sheet: Path | None
    texts: int
    """How many texts were exported, or have an answer in the sheets that were read."""
    results: Results


def rate(
    run: PathLike,
    *,
    out: PathLike | None = None,
    per_method: int | None = None,
    methods: str | Sequence[str] = (),
    side: str | None = None,
    dataset: str | None = None,
    seed: int | None = None,
    read: PathLike | Sequence[Sheet] | Mapping[str, PathLike] | None = None,
    drop: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: int | None = None,
    overwrite: bool = False,
) -> Rating:
    """Export a blind, shuffled sheet of a run's texts, or with `read` take filled sheets back.

    Each file in `read` is one rater's, who is named after it unless `read` is {rater: file}.
    `overwrite` lets an export replace a file, and lets a rater's new answers replace earlier ones.
    `drop` takes a rater out of the report.
    """
    folder = RunFolder(Path(run))
    if read is not None or drop is not None:
        if methods or any(given is not None for given in (out, per_method, side, dataset, seed)):
            raise MctgError(
                "--read and --drop export no sheet, so leave out the flags that do: --out, "
                "--per-method, --method, --side, --dataset and --seed."
            )
        sheets = [] if read is None else _raters(read)
        options = FileOptions(sheet, encoding, delimiter, header)
        return _read(folder, sheets, drop, options, overwrite)

    require_at_least(1, per_method=per_method)
    results, path = Results.read(folder), folder.path / SHEET if out is None else Path(out)
    check_table_path(path, overwrite)
    items = _chosen(results, dataset, [methods] if isinstance(methods, str) else methods, side)
    drawn = {name: items[name] for name in draw(items, per_method or PER_METHOD, seed or 0)}
    with updating(folder.path) as ratings:
        ratings.key |= drawn
    about = results.manifest["datasets"][next(iter(drawn.values())).dataset]
    write_sheet(path, drawn, Grid.from_json(about))
    return Rating(path, len(drawn), results)


def _chosen(
    results: Results, dataset: str | None, methods: Sequence[str], side: str | None
) -> dict[str, Item]:
    items = {name: item for name, item, _ in items_of(results.runs)}
    if not items:
        raise MctgError("This run has no scored texts yet. Finish it with `mctg bench` first.")
    asked = {"dataset": [dataset], "method": methods, "side": [side]}
    for field, names in asked.items():
        present = dict.fromkeys(getattr(item, field) for item in items.values())
        if wanted := {match_name(field, name, present) for name in names if name is not None}:
            items = {name: item for name, item in items.items() if getattr(item, field) in wanted}
        elif field == "dataset" and len(present) > 1:
            raise MctgError(
                f"A sheet asks about one data set's aspects, and this run has {', '.join(present)}"
                ". Choose one with --dataset."
            )
    return items


def _raters(read: PathLike | Sequence[Sheet] | Mapping[str, PathLike]) -> list[tuple[str, Path]]:
    if isinstance(read, str | os.PathLike):
        read = [read]
    sheets = list(read.items()) if isinstance(read, Mapping) else read
    named = [sheet if isinstance(sheet, tuple) else (Path(sheet).stem, sheet) for sheet in sheets]
    if not named or not all(rater.strip() for rater, _ in named):
        raise MctgError("Give each sheet to read as FILE or as NAME=FILE, as in ann=sheet.csv.")
    return [(rater.strip(), Path(file)) for rater, file in named]


def _read(
    folder: RunFolder,
    sheets: Sequence[tuple[str, Path]],
    drop: str | None,
    options: FileOptions,
    overwrite: bool,
) -> Rating:
    grids = {name: Grid.from_json(about) for name, about in folder.manifest()["datasets"].items()}
    given: dict[tuple[str, str, str | None], str] = {}
    with updating(folder.path) as ratings:
        if drop is not None:
            ratings.withdraw(drop)
        earlier = {} if overwrite else ratings.current()
        for rater, path in sheets:
            known = {answer.rater.casefold(): answer.rater for answer in ratings.answers}
            table = read_table(path, options)
            for note in table.notes:
                log.warning(note)
            answers = read_sheet(table, known.get(rater.casefold(), rater), ratings.key, grids)
            _check_unchanged(path, answers, earlier | given)
            given |= {(a.rater, a.id, a.aspect): a.answer for a in answers}
            _add(path, answers, ratings)
    return Rating(None, len({name for _, name, _ in given}), write_page(folder).results)


def _check_unchanged(
    path: Path, answers: Sequence[Answer], before: Mapping[tuple[str, str, str | None], str]
) -> None:
    changed = [a for a in answers if before.get((a.rater, a.id, a.aspect), a.answer) != a.answer]
    if changed:
        raise MctgError(
            f"{path} changes {len(changed)} answer(s) of the rater {changed[0].rater!r}, such as "
            f"one for id {changed[0].id}, so no sheet was stored. If it is another person's, name "
            "them with --read NAME=FILE. If it is a correction, read it alone with --overwrite."
        )


def _add(path: Path, answers: Sequence[Answer], ratings: Ratings) -> None:
    current, rater = ratings.current(), answers[0].rater
    new = [a for a in answers if current.get((rater, a.id, a.aspect)) != a.answer]
    for other in sorted({name for name, _, _ in current} - {rater}):
        if new and all(current.get((other, a.id, a.aspect)) == a.answer for a in answers):
            log.warning(
                f"Every answer in {path} is also that of {other!r}. If it is a copy of their "
                f"sheet, it inflates agreement; take it out again with --drop {rater!r}."
            )
    ratings.answers += new
    log.info(f"{path}: {len(new)} new answer(s) of {rater!r}, {len(answers) - len(new)} known.")
