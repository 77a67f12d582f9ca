"""What a fill will use: its writer's recipe and its checks' models, resolved before any work."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mctg.chat.settings import SAMPLING
from mctg.core.config import SECTIONS, Config, Overrides
from mctg.core.errors import MctgError
from mctg.core.settings import FOR_BENCH, GenerationSettings
from mctg.core.storage import PathLike
from mctg.lm.device import pick_device
from mctg.lm.language import foreignness
from mctg.lm.models import ModelRef
from mctg.methods.api import load_generator
from mctg.methods.generator import Generator
from mctg.methods.in_context import InContext
from mctg.methods.recipe import Recipe, recipes
from mctg.methods.references import DESCRIPTIONS
from mctg.methods.registry import MethodRef
from mctg.scoring.registry import ScorerRecipe

# A request for many rows takes longer, and has room for more examples, than one for a single text.
# A chat model also knows more than the table does, so its texts may be less like the table's.
_FOR_A_CHAT_MODEL = {"in-context.timeout": 600, "in-context.shots": 24, "natural.real_share": 0.97}

_SERVER = {"model", "endpoint"}


@dataclass(frozen=True)
class FillPlan:
    recipe: Recipe
    """It writes one draft of a text, since the checks judge a draft better than a filter does."""
    drafts: int
    """How many the method would write by itself. It gets that many times the tries."""
    saved: Generator | None
    """A writer that is trained already."""
    remote: bool
    """Whether the writer is a chat model behind an endpoint."""
    config: Config
    encoder: ModelRef
    natural: ScorerRecipe
    seed: int
    device: str

    @classmethod
    def resolve(
        cls,
        method: Generator | PathLike | None,
        preset: str | None,
        options: Overrides | None,
        seed: int,
        device: str,
        trust: bool,
    ) -> "FillPlan":
        pick_device(device)
        given = Config.of(options)
        method = method or ("in-context" if given.overrides.keys() & _SERVER else "fluent")
        if not isinstance(method, Generator) and _is_saved(os.fspath(method)):
            method = load_generator(method, device=device, trust=trust)
        config = Config.load(preset or ("modern" if method == "fluent" else "small"), options)
        if isinstance(method, Generator):
            saved, names = (
                _adjusted(method, config),
                Recipe.names(method.recipe.method.name, config),
            )
            remote = _is_chat_model(saved.recipe.method, saved.recipe.settings)
        elif (label := os.fspath(method)) in DESCRIPTIONS:
            raise MctgError(f"{label} is a reference row of `bench`. Name a method that writes.")
        else:
            saved, names = None, Recipe.names(label, config)
            remote = _is_chat_model(
                MethodRef.resolve(config.method_name(label)), config.given(*names)
            )
        config = config.with_defaults(_FOR_A_CHAT_MODEL) if remote else config
        recipe = saved.recipe if saved else recipes([label], config)[label]
        _refuse_idle_settings(Config.of(config.given(*names)), recipe, remote)
        checks = ModelRef.resolve(config.judge.model), ScorerRecipe.resolve("natural", config)
        writer = recipe.without_drafts(), recipe.drafts(), saved, remote
        return cls(*writer, config, *checks, seed, device)


def _is_saved(method: str) -> bool:
    """A method's name wins over a folder of that name, which `./` can still reach."""
    if MethodRef(method).base in MethodRef.registered():
        return False
    return Path(method).expanduser().is_dir() or ("/" in method and ":" not in method)


def _is_chat_model(method: MethodRef, settings: Overrides) -> bool:
    return issubclass(method.load(), InContext) and any(map(settings.get, _SERVER))


def _adjusted(saved: Generator, config: Config) -> Generator:
    """A saved generator with the user's options. Its training settings may only be repeated."""
    recipe = saved.recipe
    given = Config.of(config.given(recipe.method.base, recipe.method.name))
    fixed = recipe.settings.keys() - recipe.adjustable()
    asked = given.with_defaults(recipe.settings).settings(saved.method.Settings, recipe.method.name)
    changed = [n for n, v in asked.model_dump(mode="json").items() if v != recipe.settings.get(n)]
    given.refuse("", fixed.intersection(changed), "The generator is trained already.")
    return saved.with_options(given.without(fixed | (set(SECTIONS) - {"generation"})).overrides)


def _refuse_idle_settings(given: Config, recipe: Recipe, remote: bool) -> None:
    kind = recipe.method.load()
    given.refuse("", kind.draft_settings, "`fill` chooses among drafts by its own checks.")
    given.refuse("generation", FOR_BENCH, "`fill` writes as --per-cell says, with no opening.")
    given.refuse("duplicates", given.section("duplicates"), "`fill` always drops duplicates.")
    given.refuse("judge", ["validation"], "`fill` trains its classifier on every row.")
    given.refuse("perplexity", ["shown"], "`fill` shows no perplexity.")
    if remote:
        given.refuse("", ["template"], "`fill` has a prompt of its own, for many rows at a time.")
        unsent = GenerationSettings.model_fields.keys() - SAMPLING - {"texts_per_side"}
        given.refuse("generation", unsent, f"An endpoint is sent {', '.join(sorted(SAMPLING))}.")
    elif issubclass(kind, InContext):
        given.refuse("", InContext.decoding_settings, "It is for an endpoint, and none is named.")


def language_warning(texts: Sequence[str], backbone: ModelRef) -> str | None:
    if not (ratio := foreignness(texts, backbone)):
        return None
    return (
        f"{backbone.name} probably cannot write this table's language: it needs {ratio:.1f} times "
        "as many tokens for it as for English. Name a model that knows the language with "
        "--backbone, and an encoder that does with --judge-model."
    )
