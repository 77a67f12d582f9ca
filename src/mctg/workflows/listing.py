"""`mctg.list_methods`."""

import inspect
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.presets import Preset
from mctg.core.progress import log
from mctg.methods.joint import JointMethod
from mctg.methods.recipe import Recipe
from mctg.methods.registry import META, MethodRef, registered
from mctg.runner import reference


def list_methods(preset: str = "small", *, name: str | None = None) -> list[dict[str, Any]]:
    """Every method and reference row, or the one named, with its settings under `preset`."""
    layers, listed = Preset.load(preset), []
    if name is not None:
        return [_describe(name, layers)]
    for known in [*registered(), *reference.DESCRIPTIONS]:
        try:
            listed.append(_describe(known, layers))
            if known in registered() and issubclass(MethodRef(known).load(), JointMethod):
                listed.append(_describe(META + known, layers))
        except MctgError as error:  # One broken plug-in should not hide the rest.
            log.warning(error)
    return listed


def _describe(name: str, preset: Preset) -> dict[str, Any]:
    if summary := reference.DESCRIPTIONS.get(name):
        return {"name": name, "summary": summary, "settings": {}, "descriptions": {}}
    method = MethodRef(name).load()
    summary = (inspect.getdoc(method) or "").partition("\n")[0]
    settings = preset.settings(method.Settings, *Recipe.names(name, preset))
    return {
        "name": name,
        "summary": summary,
        "settings": settings.model_dump(mode="json"),
        "descriptions": {k: f.description or "" for k, f in method.Settings.model_fields.items()},
    }
