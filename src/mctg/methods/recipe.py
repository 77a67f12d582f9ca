"""A method with its settings and models, all resolved: what training needs apart from text."""

import inspect
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mctg.core.grid import Combination, Grid
from mctg.core.naming import naming_values
from mctg.core.presets import Preset
from mctg.core.settings import GenerationSettings, MethodSettings
from mctg.data.corpus import Corpus
from mctg.lm.compatibility import counts_padding
from mctg.lm.device import seeded
from mctg.lm.loading import ModelRef, Pins
from mctg.lm.tokens import SpecialTokens, corrected_tokens, declared_tokens
from mctg.methods.base import Method
from mctg.methods.drafts.filter import Reader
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
    def from_preset(cls, label: str, preset: Preset, pins: Pins = None) -> "Recipe":
        name = preset.method_name(label)
        method = MethodRef.resolve(name)
        names = cls.names(label, preset)
        settings = preset.settings(method.load().Settings, *names).model_dump(mode="json")
        models = {
            k: ModelRef.resolve(settings[k], pins) for k in _MODEL_SETTINGS if settings.get(k)
        }
        settings |= {setting: ref.name for setting, ref in models.items()}
        tokens = corrected_tokens(models["backbone"])
        return cls(method, settings, preset.generation(*names), models, tokens)

    @staticmethod
    def names(label: str, preset: Preset) -> list[str]:
        """The tables of a preset that reach this label, most general first."""
        name = preset.method_name(label)
        return list(dict.fromkeys([MethodRef(name).base, name, label]))

    def typed_settings(self) -> MethodSettings:
        return self.method.load().Settings.parse(self.settings, self.method.name)

    def decoding(self) -> dict[str, Any]:
        values = self.typed_settings().model_dump(mode="json")
        shared = ["best_of"] if self.takes_filter() else []
        return {name: values[name] for name in [*self.method.load().decoding_settings, *shared]}

    def adjustable(self) -> list[str]:
        """The settings that can change once the method is trained."""
        server = [name for name in ("endpoint", "endpoint_model") if name in self.settings]
        return [*self.decoding(), *server]

    def takes_filter(self) -> bool:
        """False for a method whose settings declare `best_of` anew: it sees to its own drafts."""
        kinds = (kind for kind in self.method.load().Settings.__mro__ if kind is not MethodSettings)
        return not any("best_of" in inspect.get_annotations(kind) for kind in kinds)

    def drafts(self) -> int:
        """The most drafts of a text that the shared filter picks among. At 1 it is not needed."""
        return self.typed_settings().best_of if self.takes_filter() else 1

    def without_drafts(self) -> "Recipe":
        return replace(self, settings=self.settings | {"best_of": 1}) if self.drafts() > 1 else self

    def reader(self) -> Reader:
        settings, ref = self.typed_settings(), self.models["backbone"]
        tokens = self.special_tokens or declared_tokens(ref)
        return Reader(ref, tokens, settings.frozen_dtype, settings.max_tokens)

    def identity(self) -> dict[str, Any]:
        """`to_json`, with only the settings that count towards a job's name."""
        counted = naming_values(self.typed_settings())
        settings = {name: value for name, value in self.settings.items() if name in counted}
        return self.to_json() | {"settings": settings, "generation": naming_values(self.generation)}

    def training_identity(self, seen: Corpus) -> list[object]:
        """All that changes the weights that are trained on `seen`, apart from text and seed."""
        named, decoding = self.identity(), self.decoding()
        trained = {name: value for name, value in named["settings"].items() if name not in decoding}
        corrections: list[object] = [*self.method.load()._corrections(seen, self.typed_settings())]
        if self.special_tokens:
            corrections.append(named["special_tokens"])
        if counts_padding(self.models["backbone"]):
            corrections.append("padding before the prefix")
        return [self.method.identity(), trained, named["models"], *corrections]

    def decoding_identity(self) -> list[object]:
        """All that changes the texts of given weights."""
        named, decoding = self.identity(), self.decoding()
        own = {name: value for name, value in named["settings"].items() if name in decoding}
        corrections = ["centred logits"] if self.generation.precision == "bfloat16" else []
        return [own, named["generation"], *corrections]

    def warnings(self, seen: Sequence[Combination]) -> list[str]:
        return self.method.load().warnings(seen, self.typed_settings())

    def build(self, grid: Grid, device: str, seed: int = 0) -> Method:
        """The method, untrained, and checked against its backbone."""
        for ref in self.models.values():
            ref.check_unchanged()
        with seeded(seed):
            backbone = self.reader().load(device)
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
    def from_json(cls, stored: dict[str, Any], method: MethodRef | None = None) -> "Recipe":
        tokens = stored.get("special_tokens")
        return cls(
            method or MethodRef(stored["method"]),
            stored["settings"],
            GenerationSettings.parse(stored["generation"], "generation"),
            {setting: ModelRef(**ref) for setting, ref in stored["models"].items()},
            tokens and SpecialTokens(**tokens | {"ends": tuple(tokens["ends"])}),
        )


def recipes(
    labels: Sequence[str], preset: Preset, others: Sequence[str] = (), pins: Pins = None
) -> dict[str, Recipe]:
    """A recipe for each label, having checked that no override is left unread."""
    found = {label: Recipe.from_preset(label, preset, pins) for label in labels}
    names = [name for label in labels for name in Recipe.names(label, preset)]
    fields = [name for recipe in found.values() for name in recipe.settings]
    preset.check_used(names, [*fields, *others])
    return found
