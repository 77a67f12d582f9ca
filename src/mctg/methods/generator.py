"""A trained method: it writes texts, and is saved to and loaded from a folder."""

import copy
import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mctg.core.config import Config, Overrides
from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import Combination, Grid
from mctg.core.manifests import check_digests, digests_of, read_manifest, write_manifest
from mctg.core.migrations import naming_values
from mctg.core.progress import log
from mctg.core.settings import FOR_BENCH, Settings
from mctg.core.storage import MANIFEST, PathLike, atomic, check_new_folder
from mctg.data.corpus import Corpus
from mctg.lm.device import seeded
from mctg.lm.models import WEIGHTS, load_tensors, save_tensors
from mctg.lm.sampler import Request
from mctg.methods.contract import Method
from mctg.methods.drafts import FILTER, DraftFilter
from mctg.methods.recipe import Recipe
from mctg.methods.registry import MethodRef
from mctg.methods.saved import CARD, check_code, check_trusted, model_card, remember_as_own
from mctg.training.loop import Session


@dataclass(frozen=True, repr=False)
class Generator:
    """What `mctg.train` and `mctg.load_generator` return."""

    method: Method
    recipe: Recipe
    seen: tuple[Combination, ...]
    training: Mapping[str, float]
    """Numbers from training: texts, seed, seconds, and whatever the method reported."""
    draft_filter: DraftFilter | None = None

    @property
    def grid(self) -> Grid:
        return self.method.grid

    def __repr__(self) -> str:
        return f"Generator({self.recipe.method.name}, aspects={list(self.grid.aspects)})"

    def generate(
        self,
        attributes: Mapping[str, Any] | None = None,
        n: int = 1,
        *,
        opening: str = "",
        seed: int = 0,
        options: Overrides | None = None,
    ) -> list[dict[str, str]]:
        """`n` texts with these attributes, or for every combination if none are given.

        Each record has `text` and a key for each aspect. `options` overrides `generation.*`
        settings, `best_of` and the method's own decoding settings for this call.
        """
        require_at_least(1, n=n)
        Config.of(options).refuse("generation", FOR_BENCH, "Use -n and --opening here.")
        combinations = self.grid.combinations() if attributes is None else [self._asked(attributes)]
        requests = [Request(c, opening, i, seed) for c in combinations for i in range(n)]
        texts = self.with_options(options or {}).write(requests)
        return [
            {"text": text, **self.grid.named(request.combination)}
            for request, text in zip(requests, texts, strict=True)
        ]

    def write(self, requests: Sequence[Request]) -> list[str]:
        if (drafts := self.recipe.drafts()) == 1:
            return self._write_once(requests)
        if self.draft_filter is None:
            raise MctgError(
                f"best_of={drafts} needs a filter to pick among drafts, and this generator has "
                f"none. Make one that has with `mctg train DATA --method {self.recipe.method.name} "
                f"-O best_of={drafts} --out NEW`, or write with best_of=1."
            )
        drafting = self.method._drafting(self.recipe.generation)
        return self.draft_filter.choose(requests, self._write_once, drafts, drafting)

    def _write_once(self, requests: Sequence[Request]) -> list[str]:
        with torch.no_grad():
            texts = list(self.method.write(requests, self.recipe.generation))
        if len(texts) != len(requests) or not all(isinstance(text, str) for text in texts):
            raise MctgError(
                f"The `write` of {self.recipe.method.name} must return one string for each request."
            )
        return texts

    def with_options(self, options: Overrides) -> "Generator":
        """The same weights with other decoding settings. This generator stays as it is."""
        recipe = self.recipe.with_options(options)
        return self if recipe == self.recipe else self.with_recipe(recipe)

    def with_recipe(self, recipe: Recipe) -> "Generator":
        """The same weights under a recipe that differs only in how it decodes."""
        method = copy.copy(self.method)
        method.settings = recipe.typed_settings()
        method.check(recipe.generation)
        return replace(self, method=method, recipe=recipe)

    def with_filter(self, folder: Path) -> "Generator":
        """The same weights, with the filter of drafts that is saved in `folder`."""
        device = str(self.method.backbone.device)
        found = DraftFilter.read(folder, self.recipe.filter_model(), self.grid, device)
        return replace(self, draft_filter=found)

    def save(self, folder: PathLike) -> None:
        """Write a manifest, the trained weights and a model card into a new folder."""
        check_new_folder(Path(folder))
        manifest = {
            **self.recipe.to_json(),
            "method_version": self.method.version,
            **({"code": code} if (code := self.recipe.method.code) else {}),
            **self.grid.to_json(),
            "seen": [self.grid.named(combination) for combination in self.seen],
            "training": self.training,
            "state": self.method.state,
        }
        with atomic(Path(folder)) as scratch:
            save_tensors(scratch / WEIGHTS, self.method.trained_tensors())
            if self.draft_filter:
                self.draft_filter.save(scratch)
            manifest["digests"] = digests_of(scratch, [WEIGHTS, FILTER])
            write_manifest(scratch, "generator", manifest)
            (scratch / CARD).write_text(model_card(manifest), encoding="utf-8")
            remember_as_own(scratch)

    def _asked(self, attributes: Mapping[str, Any]) -> Combination:
        if not self.method.partial_combinations:
            return self.grid.combination(attributes)
        given = self.grid.resolve(attributes)
        return tuple(given.get(aspect, "") for aspect in self.grid.aspects)


def fit_generator(
    recipe: Recipe, seen: Corpus, session: Session, device: str, with_filter: bool = False
) -> Generator:
    """It has a filter of drafts if the recipe needs one, or if `with_filter` asks for one."""
    draft_filter = None
    if recipe.drafts() > 1 or (with_filter and recipe.takes_filter()):
        # The filter comes first, so that the device holds one backbone at a time.
        recipe.build(seen.grid, device)  # This refuses bad settings before any work.
        gc.collect()
        draft_filter = DraftFilter.fit(recipe.filter_model(), seen, device)
        gc.collect()
    method = recipe.build(seen.grid, device, session.seed)
    started = time.perf_counter()
    with seeded(session.seed):
        stats = method.fit(seen, session) or {}
    method.eval()
    numbers = {"texts": len(seen), "seed": session.seed, "seconds": time.perf_counter() - started}
    return Generator(method, recipe, seen.cells, {**numbers, **stats}, draft_filter)


def read_generator(
    folder: Path, device: str, method: MethodRef | None = None, trust: bool = False
) -> Generator:
    """A caller that names the `method` has the recipe, and does not go by the manifest's."""
    manifest = read_manifest(folder, "generator")
    if not (method or trust):
        check_trusted(folder, manifest)
    check_digests(folder, manifest["digests"], [WEIGHTS, FILTER])
    grid = Grid.from_json(manifest)
    with _field_of(folder, "method"):
        named = method or MethodRef.resolve(manifest["method"])
        version = named.load().version
    check_code(folder, manifest, named, trust)
    with _field_of(folder, "generation"):
        recipe = Recipe.from_json(manifest, named)
        _check_whole(recipe.generation, manifest["generation"])
    if manifest.get("method_version", version) != version:
        log.warning(f"{recipe.method.name} has changed since {folder} was saved, so its texts may.")
    with _field_of(folder, "settings"):
        settings = recipe.typed_settings()
        if recipe.method.built_in:  # A plug-in may have gained a setting since.
            _check_whole(settings, recipe.settings)
    with _field_of(folder, "seen"):
        seen = tuple(grid.combination(named) for named in manifest["seen"])
    tensors = load_tensors(folder / WEIGHTS)
    loaded = recipe.build(grid, device)
    for name, buffer in loaded.named_buffers():
        if name in tensors:
            buffer.resize_(tensors[name].shape)
    expected = loaded.trained_tensors()
    for name in sorted(expected.keys() | tensors.keys()):
        if (
            name not in expected
            or name not in tensors
            or expected[name].shape != tensors[name].shape
        ):
            raise MctgError(
                f"{folder / WEIGHTS} does not fit {recipe.method.name} at the weight {name}. If "
                "the method's code has changed, restore it or train again."
            )
        expected[name].copy_(tensors[name])
    loaded.state = manifest["state"]
    generator = Generator(loaded, recipe, seen, manifest["training"])
    return generator.with_filter(folder) if (folder / FILTER).exists() else generator


@contextmanager
def _field_of(folder: Path, name: str) -> Iterator[None]:
    try:
        yield
    except MctgError as error:
        raise MctgError(f"{folder / MANIFEST}, field {name}: {error}") from error


def _check_whole(settings: Settings, stored: Mapping[str, Any]) -> None:
    """A default must not stand in for a setting that every release has stored."""
    if lacking := naming_values(settings).keys() - stored.keys():
        raise MctgError(f"{min(lacking)} is missing. Restore the file from a copy.")
