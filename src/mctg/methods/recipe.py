"""A method with its settings and models, all resolved: what training needs apart from text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mctg.chat.settings import ChatSettings
from mctg.core.config import Config, Overrides
from mctg.core.errors import unknown
from mctg.core.grid import Combination, Grid
from mctg.core.migrations import decoding_corrections, naming_values, training_corrections
from mctg.core.settings import GenerationSettings, MethodSettings
from mctg.data.corpus import Corpus
from mctg.lm.device import seeded
from mctg.lm.models import (
    ModelRef,
    Pins,
    SpecialTokens,
    corrected_tokens,
    counts_padding,
    declared_tokens,
)
from mctg.methods.contract import Method
from mctg.methods.drafts import FilterModel
from mctg.methods.registry import MethodRef

_MODEL_SETTINGS = ("backbone", "encoder")


@dataclass(frozen=True)
class Recipe:
    """Plain data, so that it can be stored, compared and sent to another process."""

    method: MethodRef
    settings: dict[str, Any]
    generation: GenerationSettings
    models: dict[str, ModelRef]
    """The pretrained models that settings name, by setting."""
    special_tokens: SpecialTokens | None = None
    """The backbone's start and end tokens; None where they are its tokenizer's BOS and EOS."""

    @classmethod
    def from_config(cls, label: str, config: Config, pins: Pins = None) -> "Recipe":
        name = config.method_name(label)
        method = MethodRef.resolve(name)
        names = cls.names(label, config)
        typed = config.settings(method.load().Settings, *names)
        settings = typed.with_files_read().model_dump(mode="json")
        models = {
            k: ModelRef.resolve(settings[k], pins) for k in _MODEL_SETTINGS if settings.get(k)
        }
        settings |= {setting: ref.name for setting, ref in models.items()}
        tokens = corrected_tokens(models["backbone"])
        return cls(method, settings, config.generation(*names), models, tokens)

    @staticmethod
    def names(label: str, config: Config) -> list[str]:
        """The tables of a preset that reach this label, most general first."""
        name = config.method_name(label)
        return list(dict.fromkeys([MethodRef(name).base, name, label]))

    def typed_settings(self) -> MethodSettings:
        return self.method.load().Settings.parse(self.settings, self.method.name)

    def decoding(self) -> dict[str, Any]:
        values = self.typed_settings().model_dump(mode="json")
        shared = ["best_of"] if self.takes_filter() else []
        return {name: values[name] for name in [*self.method.load().decoding_settings, *shared]}

    @property
    def chats(self) -> bool:
        """Whether a chat model behind an API writes its texts."""
        settings = self.typed_settings()
        return isinstance(settings, ChatSettings) and settings.remote

    def adjustable(self) -> list[str]:
        """The settings that can change once the method is trained."""
        server = (
            ChatSettings.model_fields if isinstance(self.typed_settings(), ChatSettings) else ()
        )
        return list(dict.fromkeys([*self.decoding(), *server]))

    def takes_filter(self) -> bool:
        """False for a method whose settings declare `best_of` anew, as it writes its own drafts."""
        return self.method.load().Settings.inherits("best_of", MethodSettings)

    def drafts(self) -> int:
        """The most drafts of a text that the shared filter picks among. At 1 it is not needed."""
        return self.typed_settings().best_of if self.takes_filter() else 1

    def without_drafts(self) -> "Recipe":
        return replace(self, settings=self.settings | {"best_of": 1}) if self.drafts() > 1 else self

    def filter_model(self) -> FilterModel:
        settings, ref = self.typed_settings(), self.models["backbone"]
        tokens = self.special_tokens or declared_tokens(ref)
        return FilterModel(ref, tokens, settings.frozen_dtype, settings.max_tokens)

    def identity(self) -> dict[str, Any]:
        """`to_json`, with only the settings that count towards a job's name."""
        counted = naming_values(self.typed_settings())
        settings = {name: value for name, value in self.settings.items() if name in counted}
        return self.to_json() | {"settings": settings, "generation": naming_values(self.generation)}

    def training_identity(self, seen: Corpus) -> list[object]:
        """All that changes the weights that are trained on `seen`, apart from text and seed."""
        named, decoding = self.identity(), self.decoding()
        trained = {name: value for name, value in named["settings"].items() if name not in decoding}
        corrections = training_corrections(
            self.method.name,
            lambda: len(seen.divide(self.settings["validation"])[1]),
            named.get("special_tokens"),
            counts_padding(self.models["backbone"]),
        )
        return [self.method.identity(), trained, named["models"], *corrections]

    def decoding_identity(self) -> list[object]:
        """All that changes the texts of given weights."""
        named, decoding = self.identity(), self.decoding()
        own = {name: value for name, value in named["settings"].items() if name in decoding}
        return [own, named["generation"], *decoding_corrections(self.generation.precision)]

    def with_options(self, options: Overrides) -> "Recipe":
        """With other decoding settings. As in `train`, one may stand under its method's name."""
        stored = {**self.settings, "generation": self.generation.model_dump()}
        given = Config.of(options).given(self.method.base, self.method.name)
        if given.keys() & {"model", "endpoint_model"} and self.settings.get("model"):
            stored |= {"model": "", "endpoint": ""}
        elif "model" in given and self.chats:  # Its key is not for the stored server.
            stored |= {"endpoint": "", "endpoint_model": ""}
        config = Config(stored, given)
        for name in config.overrides:
            if name not in (allowed := ["generation", *self.adjustable()]):
                raise unknown(f"decoding setting of {self.method.name}", name, allowed)
        settings = config.settings(self.method.load().Settings, self.method.name)
        return replace(
            self, settings=settings.model_dump(mode="json"), generation=config.generation()
        )

    def warnings(self, seen: Sequence[Combination]) -> list[str]:
        return self.method.load().warnings(seen, self.typed_settings())

    def build(self, grid: Grid, device: str, seed: int = 0) -> Method:
        """The method, untrained, and checked against its backbone."""
        for ref in self.models.values():
            ref.check_unchanged()
        with seeded(seed):
            backbone = self.filter_model().load(device)
            method = self.method.load()(backbone, grid, self.typed_settings(), self.models)
        method.check(self.generation)
        return method

    def to_json(self) -> dict[str, Any]:
        tokens = {"special_tokens": asdict(self.special_tokens)} if self.special_tokens else {}
        return {
            "method": self.method.name,
            "settings": self.settings,
            "generation": self.generation.model_dump(mode="json"),
            "models": {setting: asdict(ref) for setting, ref in self.models.items()},
            **tokens,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], method: MethodRef) -> "Recipe":
        tokens = stored.get("special_tokens")
        return cls(
            method,
            stored["settings"],
            GenerationSettings.parse(stored["generation"], "generation"),
            {setting: ModelRef(**ref) for setting, ref in stored["models"].items()},
            tokens and SpecialTokens(**tokens | {"ends": tuple(tokens["ends"])}),
        )


def recipes(
    labels: Sequence[str], config: Config, others: Sequence[str] = (), pins: Pins = None
) -> dict[str, Recipe]:
    """A recipe for each label, having checked that no override is left unread."""
    found = {label: Recipe.from_config(label, config, pins) for label in labels}
    names = [name for label in labels for name in Recipe.names(label, config)]
    fields = [name for recipe in found.values() for name in recipe.settings]
    config.check_used(names, [*fields, *others])
    return found
