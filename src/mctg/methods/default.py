"""The method and the preset of a call that names neither."""

from mctg.core.presets import Overrides, merge_overrides
from mctg.methods.compose.settings import ComposeSettings
from mctg.methods.fluent import FluentSettings

_COMPOSE_ONLY = {"compose", *ComposeSettings.model_fields} - FluentSettings.model_fields.keys()


def default_method(options: Overrides | None) -> str:
    """`fluent`, unless a setting is compose's alone: release 0.1 had compose as its default."""
    return "compose" if _COMPOSE_ONLY & merge_overrides(options).keys() else "fluent"


def default_preset(method: str) -> str:
    return "modern" if method == "fluent" else "small"
