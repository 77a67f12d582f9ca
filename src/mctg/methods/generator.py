"""A trained method: it writes texts, and is saved to and loaded from a folder."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mctg.core.errors import MctgError, require_at_least, unknown
from mctg.core.grid import Combination, Grid
from mctg.core.presets import Overrides, Preset
from mctg.core.storage import (
    MANIFEST,
    DamagedFileError,
    PathLike,
    atomic,
    check_new_folder,
    read_manifest,
    write_manifest,
)
from mctg.data.corpus import Corpus
from mctg.lm.device import seeded
from mctg.lm.loading import WEIGHTS, load_tensors, save_tensors
from mctg.lm.sampler import Request
from mctg.methods.base import Method
from mctg.methods.card import model_card
from mctg.methods.recipe import Recipe
from mctg.methods.registry import MethodRef
from mctg.training.loop import Session


@dataclass(frozen=True, repr=False)
class Generator:
    """What `mctg.train` and `mctg.load_generator` return."""

    method: Method
    recipe: Recipe
    seen: tuple[Combination, ...]
    training: Mapping[str, float]
    """Numbers from training: texts, seed, seconds, and whatever the method reported."""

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
        settings and the method's own decoding settings for this call.
        """
        require_at_least(1, n=n)
        combinations = self.grid.combinations() if attributes is None else [self._asked(attributes)]
        requests = [Request(c, opening, i, seed) for c in combinations for i in range(n)]
        texts = self.with_options(options or {}).write(requests)
        return [
            {"text": text, **self.grid.named(request.combination)}
            for request, text in zip(requests, texts, strict=True)
        ]

    def write(self, requests: Sequence[Request]) -> list[str]:
        with torch.no_grad():
            texts = list(self.method.write(requests, self.recipe.generation))
        if len(texts) != len(requests) or not all(isinstance(text, str) for text in texts):
            raise MctgError(
                f"The `write` of {self.recipe.method.name} must return one string for each request."
            )
        return texts

    def with_options(self, options: Overrides) -> "Generator":
        """The same weights with other decoding settings. This generator stays as it is."""
        stored = {**self.recipe.settings, "generation": self.recipe.generation.model_dump()}
        preset = Preset.over(stored, options)
        for name in preset.overrides:
            if name not in (allowed := ["generation", *self.method.decoding_settings]):
                raise unknown(f"decoding setting of {self.recipe.method.name}", name, allowed)
        settings = preset.settings(self.method.Settings, self.recipe.method.name)
        values, generation = settings.model_dump(mode="json"), preset.generation()
        return self.with_recipe(replace(self.recipe, settings=values, generation=generation))

    def with_recipe(self, recipe: Recipe) -> "Generator":
        """The same weights under a recipe that differs only in how it decodes."""
        method = copy.copy(self.method)
        method.settings = recipe.typed_settings()
        method.check(recipe.generation)
        return replace(self, method=method, recipe=recipe)

    def save(self, folder: PathLike) -> None:
        """Write a manifest, the trained weights and a model card into a new folder."""
        check_new_folder(Path(folder))
        manifest = {
            **self.recipe.to_json(),
            "method_version": self.method.version,
            **self.grid.to_json(),
            "seen": [self.grid.named(combination) for combination in self.seen],
            "training": self.training,
            "state": self.method.state,
        }
        with atomic(Path(folder)) as scratch:
            save_tensors(scratch / WEIGHTS, self.method.trained_tensors())
            write_manifest(scratch, "generator", manifest)
            (scratch / "README.md").write_text(model_card(manifest), encoding="utf-8")

    def _asked(self, attributes: Mapping[str, Any]) -> Combination:
        if not self.method.partial_combinations:
            return self.grid.combination(attributes)
        given = self.grid.resolve(attributes)
        return tuple(given.get(aspect, "") for aspect in self.grid.aspects)


def fit_generator(recipe: Recipe, seen: Corpus, session: Session, device: str) -> Generator:
    method = recipe.build(seen.grid, device, session.seed)
    started = time.perf_counter()
    with seeded(session.seed):
        stats = method.fit(seen, session) or {}
    method.eval()
    numbers = {"texts": len(seen), "seed": session.seed, "seconds": time.perf_counter() - started}
    return Generator(method, recipe, seen.cells, {**numbers, **stats})


def read_generator(folder: Path, device: str, method: MethodRef | None = None) -> Generator:
    manifest = read_manifest(folder, "generator")
    try:
        recipe, grid = Recipe.from_json(manifest, method), Grid.from_json(manifest)
        seen = tuple(grid.combination(named) for named in manifest["seen"])
        state, training = manifest["state"], manifest["training"]
    except (KeyError, TypeError, AttributeError) as error:
        raise DamagedFileError(folder / MANIFEST) from error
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
    loaded.state = state
    return Generator(loaded, recipe, seen, training)
