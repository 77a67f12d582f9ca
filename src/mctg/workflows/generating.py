"""`mctg.train`, `mctg.load_generator` and `mctg.generate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub

from mctg.core.errors import MctgError
from mctg.core.hashing import digest
from mctg.core.presets import Overrides, Preset
from mctg.core.progress import log
from mctg.core.settings import LoopSettings
from mctg.core.storage import MANIFEST, PathLike, check_new_folder, checkpoints_for, claimed, remove
from mctg.data.dataset import as_dataset
from mctg.data.writing import check_table_path, write_table
from mctg.lm.device import pick_device
from mctg.lm.loading import WEIGHTS, hub_errors
from mctg.methods.card import CARD
from mctg.methods.drafts.filter import FILTER
from mctg.methods.generator import Generator, fit_generator, read_generator
from mctg.methods.recipe import recipes
from mctg.protocols.build import SplitOptions
from mctg.runner import reference
from mctg.training.loop import Session
from mctg.workflows.splitting import named_split


def train(
    data: Any,
    method: str = "compose",
    *,
    out: PathLike | None = None,
    split: str | None = None,
    preset: str = "small",
    options: Overrides | None = None,
    seed: int = 0,
    device: str = "auto",
    **split_options: Any,
) -> Generator:
    """Fit a method on every row, or as `bench` would on a split such as `"acd:0"`.

    With `out`, the generator is saved there, and an interrupted call goes on when repeated.
    """
    if out is not None:
        check_new_folder(Path(out))
    if method in reference.DESCRIPTIONS:
        raise MctgError(f"{method} is a reference row of `bench`; there is nothing to train.")
    pick_device(device)
    dataset, how = as_dataset(data), SplitOptions.parse(split_options, "split")
    if split is None and how != SplitOptions():
        raise MctgError("Options that shape splits need --split, as in --split acd:0.")
    corpus = dataset.corpus
    if split:  # It is for measuring, so the judge's text is left to the judge.
        corpus = dataset.generator_text.only(named_split(dataset, split, how).seen)
    recipe = recipes([method], Preset.load(preset, options))[method]
    for warning in recipe.warnings(corpus.cells):
        log.warning(warning)
    # Beside a training loop a filter costs little, and it spares training again to have drafts.
    with_filter = isinstance(recipe.typed_settings(), LoopSettings)
    if out is None:
        return fit_generator(recipe, corpus, Session(seed), device, with_filter)
    out = Path(out).resolve()
    key = digest(corpus.digest, recipe.training_identity(corpus), seed)
    checkpoints = checkpoints_for(out, key)
    generator = fit_generator(recipe, corpus, Session(seed, checkpoints), device, with_filter)
    generator.save(out)
    remove(checkpoints)
    return generator


def load_generator(source: PathLike, *, device: str = "auto", trust: bool = False) -> Generator:
    """A saved generator, from a folder or a Hugging Face hub id.

    One that names a plug-in runs that code, and one that names an endpoint sends your key there.
    Those need `trust`, unless you saved them on this machine and they have not changed.
    """
    folder = Path(source).expanduser()
    on_disk = folder.exists() or folder.is_absolute() or folder.parent.is_dir()
    if not on_disk and len(folder.parts) == 2:
        with hub_errors(str(source)):
            files = [MANIFEST, WEIGHTS, FILTER, CARD]
            folder = Path(huggingface_hub.snapshot_download(str(source), allow_patterns=files))
    return read_generator(folder, device, trust=trust)


def generate(
    generator: Generator | PathLike,
    attributes: Mapping[str, Any] | None = None,
    n: int = 1,
    *,
    opening: str = "",
    seed: int = 0,
    options: Overrides | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    trust: bool = False,
) -> list[dict[str, str]]:
    """`Generator.generate`, on a generator or a saved one. The ending of `out` picks a format."""
    if path := None if out is None else Path(out):
        check_table_path(path, overwrite)
    with claimed(path, overwrite):
        if not isinstance(generator, Generator):
            generator = load_generator(generator, device=device, trust=trust)
        records = generator.generate(attributes, n, opening=opening, seed=seed, options=options)
        if path:
            write_table(path, ["text", *generator.grid.aspects], records, generator.grid.aspects)
    return records
