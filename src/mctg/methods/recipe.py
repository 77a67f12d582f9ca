"""A method with its settings and models, all resolved: what training needs apart from text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from mctg.core.grid import Combination, Grid
from mctg.core.presets import Preset
from mctg.core.settings import GenerationSettings, MethodSettings
from mctg.lm.backbone import Backbone
from mctg.lm.device import seeded
from mctg.lm.loading import ModelRef
from mctg.methods.base import Method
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

    @classmethod
    def from_preset(cls, label: str, preset: Preset) -> "Recipe":
        name = preset.method_name(label)
        method = MethodRef.resolve(name)
        names = cls.names(label, preset)
        settings = preset.settings(method.load().Settings, *names).model_dump(mode="json")
        models = {k: ModelRef.resolve(settings[k]) for k in _MODEL_SETTINGS if settings.get(k)}
        settings |= {setting: ref.name for setting, ref in models.items()}
        return cls(method, settings, preset.generation(*names), models)

    @staticmethod
    def names(label: str, preset: Preset) -> list[str]:
        """The tables of a preset that reach this label, most general first."""
        name = preset.method_name(label)
        return list(dict.fromkeys([MethodRef(name).base, name, label]))

    def typed_settings(self) -> MethodSettings:
        return self.method.load().Settings.parse(self.settings, self.method.name)

    def decoding(self) -> dict[str, Any]:
        values = self.typed_settings().model_dump(mode="json")
        return {name: values[name] for name in self.method.load().decoding_settings}

    def training_identity(self) -> list[object]:
        """All that changes the trained weights, apart from text and seed."""
        decoding = self.decoding()
        trained = {name: value for name, value in self.settings.items() if name not in decoding}
        return [self.method.identity(), trained, self.to_json()["models"]]

    def warnings(self, seen: Sequence[Combination]) -> list[str]:
        return self.method.load().warnings(seen, self.typed_settings())

    def build(self, grid: Grid, device: str, seed: int = 0) -> Method:
        """The method, untrained, and checked against its backbone."""
        for ref in self.models.values():
            ref.check_unchanged()
        with seeded(seed):
            backbone = Backbone(self.models["backbone"], device)
            method = self.method.load()(backbone, grid, self.typed_settings(), self.models)
        method.check(self.generation)
        return method

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.method.name,
            "settings": self.settings,
            "generation": self.generation.model_dump(mode="json"),
            "models": {setting: asdict(ref) for setting, ref in self.models.items()},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], method: MethodRef | None = None) -> "Recipe":
        return cls(
            method or MethodRef(stored["method"]),
            stored["settings"],
            GenerationSettings.parse(stored["generation"], "generation"),
            {setting: ModelRef(**ref) for setting, ref in stored["models"].items()},
        )


def recipes(labels: Sequence[str], preset: Preset, others: Sequence[str] = ()) -> dict[str, Recipe]:
    """A recipe for each label, having checked that no override is left unread."""
    found = {label: Recipe.from_preset(label, preset) for label in labels}
    names = [name for label in labels for name in Recipe.names(label, preset)]
    fields = [name for recipe in found.values() for name in recipe.settings]
    preset.check_used(names, [*fields, *others])
    return found
