"""The one resolving of settings: a preset from `presets/`, then the user's options over it."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any, TypeVar

from mctg.core.errors import MctgError, unknown
from mctg.core.progress import log
from mctg.core.settings import GenerationSettings, JudgeSettings, PerplexitySettings, Settings

PRESETS = ("demo", "quick", "small", "modern", "paper")
SECTIONS = ("generation", "judge", "perplexity", "natural", "duplicates", "worth")

S = TypeVar("S", bound=Settings)
Overrides = Mapping[str, Any]


@dataclass(frozen=True)
class Config:
    """Settings by layer. In both layers, a bare name is for every method that has it, and a
    table is for one of `SECTIONS` or for the method that it is named after."""

    defaults: Mapping[str, Any]
    overrides: Mapping[str, Any]

    @classmethod
    def load(cls, name: str, *overrides: Overrides | None) -> "Config":
        """Overrides may be nested or dotted (`judge.epochs`); later ones win, None is skipped."""
        if name not in PRESETS:
            raise unknown("preset", name, PRESETS)
        return cls(_read(name), merge_overrides(*overrides))

    @classmethod
    def of(cls, *overrides: Overrides | None) -> "Config":
        """With no preset under them."""
        return cls({}, merge_overrides(*overrides))

    def with_options(self, *overrides: Overrides | None) -> "Config":
        return Config(self.defaults, merge_overrides(self.overrides, *overrides))

    def with_defaults(self, defaults: Overrides) -> "Config":
        """These take the place of the preset's values, and not of the user's."""
        return Config(merge_overrides(self.defaults, defaults), self.overrides)

    def without(self, names: Collection[str]) -> "Config":
        return Config(self.defaults, {k: v for k, v in self.overrides.items() if k not in names})

    def given(self, *names: str) -> dict[str, Any]:
        """What the user set for the method known by `names`, bare or in its tables."""
        return merge_overrides(
            self.without(names).overrides, *(_table(self.overrides, n) for n in names)
        )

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
            if key == "model" and key not in known:
                raise MctgError("--model names the chat model of in-context. Add that --method.")
            if key == "reader" and key not in known:
                raise MctgError("There are settings for a reader. Name one with --reader.")
            if key not in known:
                raise unknown("setting or method", key, known)

    def refuse(self, section: str, names: Collection[str], reason: str) -> None:
        """Refuse any of these settings that the user gave. A bare name has the section ""."""
        given = _table(self.overrides, section) if section else self.overrides
        if found := [f"{section}.{name}".lstrip(".") for name in given if name in names]:
            raise MctgError(f"The setting {found[0]} would have no effect. {reason}")

    def name_other_steps(self, read: Collection[str]) -> None:
        """One set of options may serve `train`, `judge` and `fill` in turn, so the settings of a
        step that this command does not have are no mistake."""
        if unread := [name for name in SECTIONS if name in self.overrides and name not in read]:
            log.warning(
                f"This command has no step that the settings of {', '.join(unread)} are for."
            )

    def section(self, name: str) -> dict[str, Any]:
        """One table alone, which no bare name reaches."""
        return {**_table(self.defaults, name), **_table(self.overrides, name)}


def merge_overrides(*layers: Overrides | None) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = _merge(merged, _nest(layer or {}))
    return merged


def _read(name: str) -> dict[str, Any]:
    file = resources.files("mctg.core") / "presets" / f"{name}.toml"
    values = tomllib.loads(file.read_text("utf-8"))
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
        # So do all those of a label that holds a setting, as in `ctrl, learning_rate=0.1`.
        module, colon, rest = key.rpartition(":")
        first, *inner = [rest] if "=" in rest else rest.split(".")
        for part in reversed(inner):
            value = {part: value}
        nested = _merge(nested, {module + colon + first: value})
    return nested
