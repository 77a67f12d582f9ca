"""`mctg.splits`: divide a grid's combinations into seen and unseen."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.core.presets import Preset
from mctg.core.progress import log
from mctg.core.settings import GenerationSettings
from mctg.core.storage import (
    PathLike,
    atomic,
    check_ending,
    check_new_file,
    check_new_folder,
    json_lines,
    write_text,
)
from mctg.data.dataset import Dataset, as_dataset
from mctg.protocols.build import SplitOptions, SplitSet, build_splits
from mctg.protocols.diagnostics import split_warning
from mctg.protocols.split import Split
from mctg.runner.requests import samples_for

_WARNED_SPLITS = 10


def splits(
    data: Any = None,
    protocol: str = "acd",
    *,
    shape: str | None = None,
    count: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    export: PathLike | None = None,
    preset: str = "small",
    **split_options: Any,
) -> list[Split]:
    """The splits of a data set, or of a full grid such as `shape="2x2x5x2"`.

    `out` gets them as an `unseen.jsonl`. `export` gets a folder for each, with its seen rows and
    the texts to generate under `preset`. `split_options` are `k`, `alpha`, `divergence`,
    `min_seen`, `split_seed` and `fresh_splits`; any of them puts the data set's own file aside.
    """
    if (data is None) == (shape is None):
        raise MctgError("Give either a data set or --shape (such as 2x2x5x2), and not both.")
    if export is not None and data is None:
        raise MctgError("--export writes rows of text, so it needs a data set and not --shape.")
    options, generation = (
        SplitOptions.parse(split_options, "split"),
        Preset.load(preset).generation(),
    )
    if out is not None:
        check_new_file(Path(out), overwrite)
        check_ending(Path(out), (".jsonl", ".ndjson", ".txt", ""))
    if export is not None:
        check_new_folder(Path(export))
    if shape is not None:
        grid = Grid.from_shape(shape)
        found = build_splits(grid, grid.combinations(), protocol, options, count)
    else:
        dataset = as_dataset(data)
        found = dataset_splits(dataset, protocol, options, count)
        if export is not None:
            _export(dataset, found.splits, generation, Path(export))
    log.info(f"{found.summary()}.")
    for note in [*found.notes, *filter(None, map(split_warning, found.splits[:_WARNED_SPLITS]))]:
        log.warning(note)
    if out is not None:
        write_text(Path(out), json_lines(split.to_record() for split in found.splits))
    return found.splits


def dataset_splits(
    dataset: Dataset, protocol: str, options: SplitOptions, count: int | None
) -> SplitSet:
    cells = dataset.corpus.cells
    return build_splits(dataset.grid, cells, protocol, options, count, dataset.split_records)


def named_split(dataset: Dataset, name: str, options: SplitOptions) -> Split:
    """The split called `acd:0`, say."""
    protocol, _, index = name.partition(":")
    if not (index or "0").isdecimal():
        raise MctgError(f"Cannot read the split {name!r}. Write PROTOCOL:NUMBER, as in acd:0.")
    found = dataset_splits(dataset, protocol, options, int(index or 0) + 1)
    if len(found.splits) <= int(index or 0):
        raise MctgError(f"There is no split {name}: the last is {found.splits[-1].name}.")
    return found.splits[-1]


def _export(
    dataset: Dataset, found: list[Split], generation: GenerationSettings, out: Path
) -> None:
    named = dataset.grid.named

    def requests(split: Split) -> Iterator[dict[str, Any]]:
        for combination, samples in samples_for(split, generation).items():
            side = "seen" if combination in split.seen else "unseen"
            for opening in generation.openings:
                asked = {"attributes": named(combination), "side": side, "opening": opening}
                yield {**asked, "samples": samples, "max_tokens": generation.max_tokens}

    with atomic(out) as scratch:
        for split in found:
            rows = dataset.generator_text.only(split.seen).records()
            folder = scratch / f"{split.protocol}-{split.index}"
            write_text(folder / "train.jsonl", json_lines(rows))
            write_text(folder / "requests.jsonl", json_lines(requests(split)))
