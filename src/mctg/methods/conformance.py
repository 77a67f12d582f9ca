"""The method contract as a check that anyone can run, offline, on tiny random models."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor

from mctg.core.errors import MctgError
from mctg.core.presets import Overrides, Preset
from mctg.data.corpus import Corpus
from mctg.data.dataset import load
from mctg.lm import sampler
from mctg.lm.backbone import Backbone
from mctg.lm.sampler import Request
from mctg.lm.tiny import BACKBONES, save_tiny_model
from mctg.methods.generator import Generator, fit_generator, read_generator
from mctg.methods.joint import JointMethod
from mctg.methods.recipe import Recipe
from mctg.methods.registry import META, MethodRef
from mctg.protocols.build import SplitOptions, build_splits
from mctg.training.loop import Session

_BRIEF = {
    "max_tokens": 24,
    "max_updates": 4,
    "flow_max_updates": 4,
    "batch_size": 8,
    "precision": "float32",
    "generation.max_tokens": 12,
}
_OPENING = "The"


@dataclass(frozen=True)
class _SameLuck(Request):
    """Draws the same noise whatever its combination, so any difference is the control's doing."""

    @property
    def key(self) -> int:
        return self.sample


def check_method(name: str, options: Overrides | None = None) -> list[str]:
    """Train `name` briefly on a GPT-2 and a Llama, and hold it to the contract.

    Returns what was checked. The first breach raises `MctgError`, saying what is wrong.
    """
    method = MethodRef.resolve(name)
    joint = issubclass(method.load(), JointMethod) and name == MethodRef(name).base
    corpus = load("sample").corpus.divide(0.04)[1]
    [split] = build_splits(corpus.grid, corpus.cells, "acd", SplitOptions(), 1).splits
    checked = []
    with tempfile.TemporaryDirectory() as scratch:
        encoder = save_tiny_model("bert", Path(scratch, "bert"), corpus.texts)
        for kind in BACKBONES:
            backbone = save_tiny_model(kind, Path(scratch, kind), corpus.texts)
            preset = Preset.load(
                "small", _BRIEF, options, {"backbone": backbone, "encoder": encoder}
            )
            for label in [name, META + name][: 1 + joint]:
                checked.append(f"{label} on {kind}")
                recipe, saved = Recipe.from_preset(label, preset), Path(scratch, str(len(checked)))
                if breach := _breach(recipe, corpus.only(split.seen), saved):
                    raise MctgError(f"{checked[-1]} breaks the contract: {breach}.")
    return checked


def _breach(recipe: Recipe, seen: Corpus, folder: Path) -> str | None:
    generator = fit_generator(recipe, seen, Session(), "cpu")
    cells = seen.grid.combinations()
    requests = [Request(cell, opening) for cell in cells[::2] for opening in ("", _OPENING)]
    texts = generator.write(requests)
    if len(texts) != len(requests) or not all(isinstance(text, str) for text in texts):
        return "`write` must return one string for each request"
    if not all(text.startswith(_OPENING) for text in texts[1::2]):
        return "a text must begin with its opening"
    if (
        generator.write(requests[:2:-1]) != texts[:2:-1]
        or generator.write(requests[:1]) != texts[:1]
    ):
        return "a text must not depend on its batch; take randomness from `request.key`"
    if _same(_trace(generator, _SameLuck(cells[0])), _trace(generator, _SameLuck(cells[-1]))):
        return "the combination must change what is written"
    trained = generator.method.trained_tensors()
    fresh = Backbone(recipe.models["backbone"], "cpu").named_parameters("backbone")
    now = dict(generator.method.named_parameters())
    if any(name not in trained and not torch.equal(now[name], p) for name, p in fresh):
        return "a weight of the backbone changed but is frozen, so it would not be saved"
    again = fit_generator(recipe, seen, Session(), "cpu").method.trained_tensors()
    if not _same(list(trained.values()), list(again.values())):
        return "the same seed must give the same weights; take randomness from `session.seed`"
    generator.save(folder)
    if read_generator(folder, "cpu").write(requests) != texts:
        return "it writes other texts once reloaded; keep what is learnt in tensors or `state`"
    return None


def _trace(generator: Generator, request: Request) -> list[Tensor]:
    """The logits behind a text, and the text. A weak control shows in the first alone."""
    with mock.patch.object(sampler, "choose", wraps=sampler.choose) as choose:
        texts = [generator.write([replace(request, sample=i)])[0] for i in range(2)]
    seen = [call.args[0] for call in choose.call_args_list]
    return [*seen, torch.tensor(list("".join(texts).encode()))]


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    return len(first) == len(second) and all(map(torch.equal, first, second))
