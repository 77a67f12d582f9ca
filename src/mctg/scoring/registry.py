"""Find a scorer by name, by `module:Class`, by `file.py:Class` or through an entry point."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from mctg.core import plugins
from mctg.core.errors import MctgError, unknown
from mctg.core.naming import naming_values
from mctg.core.presets import Preset
from mctg.scoring.contract import Reference, Scorer, ScorerSettings, Scores, Texts

ENTRY_POINT_GROUP = "mctg.scorers"
ENDPOINT_JUDGE = "endpoint-judge"
DEFAULTS = ("natural", "duplicates", "worth")
"""What every run has, beside the judge, perplexity and copies."""

_BUILT_IN = {
    "perplexity": "mctg.scoring.scorer:Perplexity",
    "copies": "mctg.scoring.repeats:Copies",
    "duplicates": "mctg.scoring.repeats:Duplicates",
    "natural": "mctg.scoring.natural.scorer:Natural",
    "worth": "mctg.scoring.worth:Worth",
    ENDPOINT_JUDGE: "mctg.scoring.endpoint_judge:EndpointJudge",
}


def registered() -> dict[str, str]:
    """Every name with its `module:Class`. An installed package cannot take one of ours."""
    return {**plugins.installed(ENTRY_POINT_GROUP), **_BUILT_IN}


@dataclass(frozen=True)
class ScorerRecipe:
    """A scorer with its settings, as plain data that can be sent to another process."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    source: str | None = field(default=None, repr=False)

    @classmethod
    def resolve(cls, label: str, preset: Preset) -> "ScorerRecipe":
        """The scorer of that name, unless `LABEL.scorer` names another."""
        values = preset.section(label)
        recipe = cls(plugins.anchored(str(values.pop("scorer", label))))
        kind = recipe.load()
        if stray := set(kind.reads) - set(Scorer.reads):
            raise unknown(f"field in the `reads` of {label}:", min(stray), Scorer.reads)
        settings = kind.Settings.parse(values, label).model_dump(mode="json")
        source = None if recipe.name in _BUILT_IN else plugins.source_of(kind)
        return replace(recipe, settings=settings, source=source)

    def load(self) -> type[Scorer[Any]]:
        if ":" not in (location := registered().get(self.name, self.name)):
            raise unknown("scorer", self.name, [*registered(), "file.py:Class"])
        return plugins.load_class(location, self.source, Scorer)

    def typed_settings(self) -> ScorerSettings:
        return self.load().Settings.parse(self.settings, self.name)

    def identity(self) -> list[object]:
        return [self.name, self.load().version, self.source, naming_values(self.typed_settings())]

    def build(self, reference: Reference, device: str) -> Scorer[Any]:
        kind = self.load()
        return kind(self.typed_settings(), reference.only(kind.reads), device)


def scorer_recipes(
    added: Sequence[str], judges: Mapping[str, str], preset: Preset, methods: Collection[str]
) -> dict[str, ScorerRecipe]:
    """The default scorers, those `added` and the `judges` that are URLs, by label, less any that
    are switched off."""
    reserved = {*methods, "judge", "perplexity", "copies", "generation"}
    if taken := {*added, *judges} & reserved | set(judges) & {*added, *DEFAULTS}:
        raise MctgError(f"{min(taken)} already has a meaning in this run. Choose another label.")
    endpoints = {
        label: {"scorer": ENDPOINT_JUDGE, "endpoint": source}
        for label, source in judges.items()
        if "://" in source
    }
    # A method's label keeps its settings, even if a default scorer has that name.
    own = {name: value for name, value in preset.overrides.items() if name not in methods}
    layers = Preset.over(preset.defaults, own, endpoints)
    found = {name: ScorerRecipe.resolve(name, layers) for name in (*DEFAULTS, *added, *endpoints)}
    return {label: recipe for label, recipe in found.items() if recipe.settings["enabled"]}


def checked_scores(name: str, scorer: Scorer[Any], texts: Texts) -> Scores:
    """What `scorer` makes of `texts`, as JSON data."""
    found = scorer.score(texts)
    if not isinstance(found, dict):
        raise MctgError(f"The `score` of {name} must return a dict, from measures to their values.")
    scores = {measure: _plain(values) for measure, values in found.items()}
    for measure, values in scores.items():
        if isinstance(values, list) and len(values) != len(texts.texts):
            raise MctgError(
                f"{name} gave {len(values)} values of {measure} for {len(texts.texts)} texts. "
                "Return one for each text, or a single value for them all."
            )
    return scores


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
