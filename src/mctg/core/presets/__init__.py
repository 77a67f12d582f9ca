"""Presets, kept as TOML files in this folder, and the user's overrides on top of them."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any, TypeVar

from mctg.core.errors import MctgError, unknown
from mctg.core.settings import GenerationSettings, JudgeSettings, PerplexitySettings, Settings

PRESETS = ("quick", "small", "modern", "paper")
SECTIONS = ("generation", "judge", "perplexity", "natural", "duplicates", "worth")

S = TypeVar("S", bound=Settings)
Overrides = Mapping[str, Any]


@dataclass(frozen=True)
class Preset:
    """Settings by layer. In both layers, a bare name is for every method that has it, and a
    table is for one of `SECTIONS` or for the method that it is named after."""

    defaults: Mapping[str, Any]
    overrides: Mapping[str, Any]

    @classmethod
    def load(cls, name: str, *overrides: Overrides | None) -> "Preset":
        """Overrides may be nested or dotted (`judge.epochs`); later ones win, None is skipped."""
        if name not in PRESETS:
            raise unknown("preset", name, PRESETS)
        return cls.over(_read(name), *overrides)

    @classmethod
    def over(cls, defaults: Mapping[str, Any], *overrides: Overrides | None) -> "Preset":
        return cls(defaults, merge_overrides(*overrides))

    @property
    def judge(self) -> JudgeSettings:
        return JudgeSettings.parse(self.section("judge"), "judge")

    @property
    def perplexity(self) -> PerplexitySettings:
        return PerplexitySettings.parse(self.section("perplexity"), "perplexity")

    def method_name(self, label: str) -> str:
        """The method behind a row's label: itself, unless `LABEL.method` names another."""
        return str(_table(self.overrides, label).get("method", label))

    def generation(self, *names: str) -> GenerationSettings:
        """Sampling settings for the method known by `names`, most general name first."""
        values: dict[str, Any] = {}
        for layer in (self.defaults, self.overrides):
            for table in (layer, *(_table(layer, name) for name in names)):
                values |= _table(table, "generation")
        return GenerationSettings.parse(values, "generation")

    def settings(self, kind: type[S], *names: str) -> S:
        """Settings of the method known by `names`, most general name first."""
        values: dict[str, Any] = {}
        for layer in (self.defaults, self.overrides):
            values |= {k: v for k, v in layer.items() if k in kind.model_fields}
            for name in names:
                table = _table(layer, name).items()
                values |= {k: v for k, v in table if k not in ("method", "generation")}
        return kind.parse(values, names[-1])

    def check_used(self, names: Iterable[str], fields: Iterable[str]) -> None:
        """Refuse an override that none of the methods in play would read."""
        known = [*SECTIONS, *dict.fromkeys([*names, *fields])]
        for key in self.overrides:
            if key not in known:
                raise unknown("setting or method", key, known)

    def section(self, name: str) -> dict[str, Any]:
        """One table alone, which no bare name reaches."""
        return {**_table(self.defaults, name), **_table(self.overrides, name)}


def merge_overrides(*layers: Overrides | None) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = _merge(merged, _nest(layer or {}))
    return merged


def _read(name: str) -> dict[str, Any]:
    values = tomllib.loads((resources.files(__name__) / f"{name}.toml").read_text("utf-8"))
    base = values.pop("extends", None)
    return _merge(_read(base), values) if base else values


def _table(layer: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    table = layer.get(name, {})
    if not isinstance(table, Mapping):
        raise MctgError(
            f"{name} is a group of settings. Name one of them, as in {name}.NAME=VALUE."
        )
    return table


def _merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merge(merged[key], value) if both_tables else value
    return merged


def _nest(overrides: Overrides) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in overrides.items():
        if value is None:
            continue
        # The dots before the colon of `package.module:Class` belong to the method's name.
        module, colon, rest = key.rpartition(":")
        first, *inner = rest.split(".")
        for part in reversed(inner):
            value = {part: value}
        nested = _merge(nested, {module + colon + first: value})
    return nested
