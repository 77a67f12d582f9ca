"""What a fill will use: its writer's settings and its checks' models, resolved before any work."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mctg.chat.settings import SAMPLING
from mctg.core.config import SECTIONS, Config, Overrides
from mctg.core.errors import MctgError
from mctg.core.settings import FOR_BENCH, GenerationSettings
from mctg.core.storage import PathLike
from mctg.lm.cpu.kernels import HAS_VNNI
from mctg.lm.device import pick_device
from mctg.lm.language import foreignness
from mctg.lm.models import ModelRef
from mctg.methods.api import load_generator
from mctg.methods.generator import Generator
from mctg.methods.in_context import InContext, InContextSettings
from mctg.methods.recipe import Recipe, recipes
from mctg.methods.references import DESCRIPTIONS
from mctg.methods.registry import MethodRef
from mctg.scoring.registry import ScorerRecipe

# A request for many rows takes longer, and has room for more examples, than one for a single text.
_FOR_A_CHAT_MODEL = {"in-context.timeout": 600, "in-context.shots": 24}

_SERVER = {"model", "endpoint"}


@dataclass(frozen=True)
class Setup:
    name: str
    config: Config
    generation: GenerationSettings
    seed: int
    device: str
    saved: Generator | None
    """A writer that is trained already."""


@dataclass(frozen=True)
class ChatSetup(Setup):
    """It needs no model on this machine."""

    settings: InContextSettings


@dataclass(frozen=True)
class LocalSetup(Setup):
    recipe: Recipe
    """It writes one draft of a text, since the checks judge a draft better than a filter does."""
    drafts: int
    """How many the method would write by itself. It gets that many times the tries."""
    encoder: ModelRef
    natural: ScorerRecipe


def resolve_setup(
    method: Generator | PathLike | None,
    preset: str | None,
    options: Overrides | None,
    seed: int,
    device: str,
    trust: bool,
) -> ChatSetup | LocalSetup:
    quick_int8 = pick_device(device).type == "cpu" and HAS_VNNI
    method = method or ("in-context" if Config.of(options).overrides.keys() & _SERVER else "fluent")
    if not isinstance(method, Generator) and _is_saved(os.fspath(method)):
        method = load_generator(method, device=device, trust=trust)
    config = Config.load(preset or ("modern" if method == "fluent" else "small"), options)
    if method == "fluent" and quick_int8 and not preset and "backbone" not in config.given(method):
        # On this backbone it nearly halves the time of writing, and the rows are as good.
        config = config.with_defaults({"generation.precision": "int8"})
    saved = _adjusted(method, config) if isinstance(method, Generator) else None
    label = method.recipe.method.name if isinstance(method, Generator) else os.fspath(method)
    if label in DESCRIPTIONS:
        raise MctgError(f"{label} is a reference row of `bench`. Name a method that writes.")
    names = Recipe.names(label, config)
    ref = saved.recipe.method if saved else MethodRef.resolve(config.method_name(label))
    given = config.given(*names)
    remote = _is_chat_model(ref, saved.recipe.settings if saved else given)
    _refuse_idle_settings(Config.of(given), ref, remote)
    if not remote:
        recipe = saved.recipe if saved else recipes([label], config)[label]
        checks = ModelRef.resolve(config.judge.model), ScorerRecipe.resolve("natural", config)
        shared = ref.name, config, recipe.generation, seed, device, saved
        return LocalSetup(*shared, recipe.without_drafts(), recipe.drafts(), *checks)
    config = config.with_defaults(_FOR_A_CHAT_MODEL)
    if saved:
        settings, generation = saved.recipe.typed_settings(), saved.recipe.generation
    else:
        config.check_used(names, ref.load().Settings.model_fields)
        settings, generation = (
            config.settings(ref.load().Settings, *names),
            config.generation(*names),
        )
    assert isinstance(settings, InContextSettings)
    return ChatSetup(ref.name, config, generation, seed, device, saved, settings)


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


def _refuse_idle_settings(given: Config, method: MethodRef, remote: bool) -> None:
    kind = method.load()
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
        "as many tokens for it as for English. A chat model needs nothing but --model. To stay "
        "on this machine, give --backbone a multilingual model, such as Qwen/Qwen3-0.6B-Base or "
        "HuggingFaceTB/SmolLM3-3B, and give --judge-model "
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
    )
