"""`mctg.train`, `mctg.load_generator`, `mctg.generate` and `mctg.list_methods`."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub

from mctg.core.config import Config, Overrides
from mctg.core.errors import MctgError
from mctg.core.jobs import produce_folder
from mctg.core.progress import log
from mctg.core.storage import MANIFEST, PathLike, check_new_folder, claimed
from mctg.data.dataset import as_dataset
from mctg.data.export import check_table_path, write_table
from mctg.lm.device import pick_device
from mctg.lm.models import WEIGHTS, hub_errors
from mctg.methods.drafts import FILTER
from mctg.methods.generator import Generator, read_generator
from mctg.methods.jobs import TrainToKeep
from mctg.methods.joint import JointMethod
from mctg.methods.recipe import Recipe, recipes
from mctg.methods.references import DESCRIPTIONS
from mctg.methods.registry import META, MethodRef
from mctg.methods.saved import CARD
from mctg.protocols.api import named_split
from mctg.protocols.builders import SplitOptions
from mctg.training.loop import Session


def train(
    data: Any,
    method: str | None = None,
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

    The method is by default `compose`, or `in-context` if the option `model` names a chat model.
    With `out`, the generator is saved there, and an interrupted call goes on when repeated.
    """
    if out is not None:
        check_new_folder(Path(out))
    if method in DESCRIPTIONS:
        raise MctgError(f"{method} is a reference row of `bench`; there is nothing to train.")
    pick_device(device)
    dataset, how = as_dataset(data), SplitOptions.parse(split_options, "split")
    if split is None and how != SplitOptions():
        raise MctgError("Options that shape splits need --split, as in --split acd:0.")
    corpus = dataset.corpus
    if split:  # It is for measuring, so the judge's text is left to the judge.
        corpus = dataset.generator_text.only(named_split(dataset, split, how).seen)
    config = Config.load(preset, options)
    method = method or ("in-context" if "model" in config.overrides else "compose")
    recipe = recipes([method], config)[method]
    config.name_other_steps(["generation"])
    for warning in recipe.warnings(corpus.cells):
        log.warning(warning)
    job = TrainToKeep(method, corpus, recipe, seed)
    if out is None:
        return job.fit(Session(seed), device)
    produce_folder(job, "generator", Path(out).resolve(), device)
    return read_generator(Path(out), device, recipe.method)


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


def list_methods(preset: str = "small", *, name: str | None = None) -> list[dict[str, Any]]:
    """Every method and reference row, or the one named, with its settings under `preset`."""
    config, listed = Config.load(preset), []
    if name is not None:
        return [_describe(name, config)]
    for known in [*MethodRef.registered(), *DESCRIPTIONS]:
        try:
            listed.append(_describe(known, config))
            if known in MethodRef.registered() and issubclass(MethodRef(known).load(), JointMethod):
                listed.append(_describe(META + known, config))
        except MctgError as error:  # One broken plug-in should not hide the rest.
            log.warning(error)
    return listed


def _describe(name: str, config: Config) -> dict[str, Any]:
    if summary := DESCRIPTIONS.get(name):
        return {"name": name, "summary": summary, "settings": {}, "descriptions": {}}
    method = MethodRef(name).load()
    summary = (inspect.getdoc(method) or "").partition("\n")[0]
    settings = config.settings(method.Settings, *Recipe.names(name, config))
    return {
        "name": name,
        "summary": summary,
        "settings": settings.model_dump(mode="json"),
        "descriptions": {k: f.description or "" for k, f in method.Settings.model_fields.items()},
    }
