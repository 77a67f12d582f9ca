"""`mctg.fill`: write texts for a table's empty and thin cells."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import Combination
from mctg.core.presets import Overrides, Preset
from mctg.core.progress import log
from mctg.core.storage import PathLike
from mctg.data.dataset import Dataset, as_dataset
from mctg.data.similar import NearDuplicates
from mctg.data.writing import check_table_path, write_table
from mctg.lm.loading import ModelRef
from mctg.lm.sampler import Request
from mctg.methods.generator import Generator, fit_generator
from mctg.methods.recipe import recipes
from mctg.protocols.diagnostics import undetermined
from mctg.training.classifier import Classifier
from mctg.training.loop import Session

MARKER = "generated"
MAX_NEW_ROWS = 1_000_000
_LEAST_TRIES = 32

Pattern = Mapping[str, Any]


@dataclass
class _Cell:
    had: int
    needed: int
    budget: int
    texts: list[str] = field(default_factory=list)
    tried: int = 0
    rejected: int = 0
    duplicates: int = 0

    @property
    def shortfall(self) -> int:
        return self.needed - len(self.texts)

    def next_samples(self) -> range:
        """About as many more as its yield so far says that it will take."""
        expected = math.ceil(self.shortfall * (self.tried + 3) / (len(self.texts) + 2))
        return range(self.tried, min(self.budget, self.tried + expected))


@dataclass(frozen=True)
class Filled:
    """What `mctg.fill` returns: the new rows, and how each cell fared."""

    rows: list[dict[str, Any]] = field(repr=False)
    cells: list[dict[str, Any]]


def fill(
    data: Any,
    per_cell: int,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    only: Sequence[Pattern] = (),
    skip: Sequence[Pattern] = (),
    tries: int = 10,
    preset: str = "small",
    options: Overrides | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Filled:
    """Bring every cell up to `per_cell` texts, trying at most `tries` candidates for each new one.

    `only` and `skip` are lists of {aspect: attribute}; one may name just some aspects. A candidate
    is kept if a classifier trained on the rows gives it its cell's labels and it is no
    near-duplicate. The ending of `out` picks its format.
    """
    require_at_least(1, per_cell=per_cell, tries=tries)
    dataset = as_dataset(data)
    corpus, grid = dataset.corpus, dataset.grid
    if out is not None:
        _check_not_input(Path(out), dataset)
        check_table_path(Path(out), overwrite)
    cells = {
        c: _Cell(corpus.counts[c], needed, max(_LEAST_TRIES, tries * needed))
        for c in _chosen(dataset, only, skip)
        if (needed := per_cell - corpus.counts[c]) > 0
    }
    if (total := sum(cell.needed for cell in cells.values())) > MAX_NEW_ROWS:
        raise MctgError(
            f"That is {total:,} new texts; the limit is {MAX_NEW_ROWS:,}. Lower --per-cell, or "
            "choose cells with --only."
        )
    if not cells:
        log.warning(f"Every chosen cell already has {per_cell} texts, so nothing was written.")
        return Filled([], [])
    layers = Preset.load(preset, options)
    recipe, encoder = recipes(["compose"], layers)["compose"], ModelRef.resolve(layers.judge.model)
    open_cells = set(undetermined(grid, corpus.cells, list(cells)))
    if open_cells:
        log.warning(
            f"The rows at hand do not determine {len(open_cells)} of the cells to fill, so both "
            "the texts and their check are less sure there. `mctg inspect` says what to collect."
        )
    log.info(f"Writing {total:,} texts for {len(cells)} cell(s).")
    generator = fit_generator(recipe, corpus, Session(seed), device)
    classifier = Classifier.fit(
        corpus, encoder, layers.judge, Session(seed), device, for_holes=True
    )
    _collect(cells, generator, classifier, NearDuplicates(corpus.texts), seed)

    rows = _rows(dataset, cells)
    if out is not None and rows:
        write_table(Path(out), list(rows[0]), rows)
    report = [
        {
            "attributes": grid.named(combination),
            **{name: getattr(cell, name) for name in ("had", "tried", "rejected", "duplicates")},
            "written": len(cell.texts),
            "shortfall": cell.shortfall,
            "determined": combination not in open_cells,
        }
        for combination, cell in cells.items()
    ]
    return Filled(rows, report)


def _check_not_input(out: Path, dataset: Dataset) -> None:
    source = dataset.path
    inputs = [] if source is None else source.glob("*.jsonl") if source.is_dir() else [source]
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise MctgError(f"{out} is the input, which is never changed. Give --out another name.")


def _chosen(
    dataset: Dataset, only: Sequence[Pattern], skip: Sequence[Pattern]
) -> list[Combination]:
    grid = dataset.grid
    wanted, unwanted = ([grid.resolve(p).items() for p in patterns] for patterns in (only, skip))
    chosen = [
        combination
        for combination in grid.combinations()
        if (not wanted or any(p <= grid.named(combination).items() for p in wanted))
        and not any(p <= grid.named(combination).items() for p in unwanted)
    ]
    if not chosen:
        raise MctgError("--only and --skip leave no cell to fill. Loosen them.")
    return chosen


def _collect(
    cells: Mapping[Combination, _Cell],
    generator: Generator,
    classifier: Classifier,
    known: NearDuplicates,
    seed: int,
) -> None:
    while requests := [
        Request(c, "", i, seed) for c, cell in cells.items() for i in cell.next_samples()
    ]:
        texts = [_tidy(text, generator) for text in generator.write(requests)]
        for request, text, verdict in zip(requests, texts, classifier.predict(texts)):
            cell = cells[request.combination]
            if not cell.shortfall:
                continue
            cell.tried += 1
            if not text or verdict != request.combination:
                cell.rejected += 1
            elif known.add_if_new(text):
                cell.texts.append(text)
            else:
                cell.duplicates += 1


def _tidy(text: str, generator: Generator) -> str:
    """A text that ran into the length limit goes back to its last sentence end. One that splits a
    character between tokens becomes empty."""
    [tokens] = generator.method.backbone.encode([text])
    if len(tokens) >= generator.recipe.generation.max_tokens:
        whole = re.match(r".*(?:[.!?](?=\s|$)|[\u3002\uff01\uff1f])", text, re.DOTALL)
        text = whole[0] if whole else text.rstrip("\N{REPLACEMENT CHARACTER}")
    return "" if "\N{REPLACEMENT CHARACTER}" in text else text.strip()


def _rows(dataset: Dataset, cells: Mapping[Combination, _Cell]) -> list[dict[str, Any]]:
    columns, marker = dataset.columns, MARKER
    while marker in {
        name.casefold() for name in columns.header if name != marker or name not in columns.ignored
    }:
        marker += "_by_mctg"
    return [
        dict.fromkeys(columns.header)
        | {aspect: dataset.written_as[aspect][a] for aspect, a in zip(columns.aspects, combination)}
        | {columns.text: text, marker: True}
        for combination, cell in cells.items()
        for text in cell.texts
    ]
