"""The scorers by name, and each with its settings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mctg.chat.providers import names_provider
from mctg.core.config import Config
from mctg.core.errors import MctgError, unknown
from mctg.core.migrations import naming_values
from mctg.core.plugins import PluginRef
from mctg.core.run_folder import READER
from mctg.scoring.contract import Reference, Scorer, ScorerSettings, Scores, Texts

ENDPOINT_JUDGE = "endpoint-judge"
DEFAULTS = ("natural", "duplicates", "worth")
"""What every run has, beside the judge, perplexity and copies."""

_BUILT_IN = {
    "perplexity": "mctg.scoring.perplexity:Perplexity",
    "copies": "mctg.scoring.repeats:Copies",
    "duplicates": "mctg.scoring.repeats:Duplicates",
    "natural": "mctg.scoring.natural.scorer:Natural",
    "worth": "mctg.scoring.worth:Worth",
    ENDPOINT_JUDGE: "mctg.scoring.readers:EndpointJudge",
    READER: "mctg.scoring.readers:Reader",
}


class ScorerRef(PluginRef[Scorer[Any]]):
    contract, group, ours = Scorer, "mctg.scorers", _BUILT_IN


@dataclass(frozen=True)
class ScorerRecipe:
    """A scorer with its settings, as plain data that can be sent to another process."""

    scorer: ScorerRef
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def resolve(cls, label: str, config: Config) -> "ScorerRecipe":
        """The scorer of that name, unless `LABEL.scorer` names another."""
        values = config.section(label)
        scorer = ScorerRef.resolve(str(values.pop("scorer", label)))
        kind = scorer.load()
        if stray := set(kind.reads) - set(Scorer.reads):
            raise unknown(f"field in the `reads` of {label}:", min(stray), Scorer.reads)
        return cls(scorer, kind.Settings.parse(values, label).model_dump(mode="json"))

    def typed_settings(self) -> ScorerSettings:
        return self.scorer.load().Settings.parse(self.settings, self.scorer.name)

    def identity(self) -> list[object]:
        return [*self.scorer.identity(), naming_values(self.typed_settings())]

    def build(self, reference: Reference, device: str) -> Scorer[Any]:
        kind = self.scorer.load()
        return kind(self.typed_settings(), reference.only(kind.reads), device)


def server_named(source: str) -> dict[str, str]:
    """The setting that names a chat model behind an API, if `source` is one."""
    if "://" in source:
        return {"endpoint": source}
    return {"model": source} if names_provider(source) and not Path(source).is_dir() else {}


def scorer_recipes(
    added: Sequence[str], judges: Mapping[str, str], config: Config, methods: Collection[str]
) -> dict[str, ScorerRecipe]:
    """The default scorers, those `added` and the `judges` that are chat models, by label, less any
    that are switched off."""
    reserved = {*methods, "judge", "perplexity", "copies", "generation"}
    if taken := {*added, *judges} & reserved | set(judges) & {*added, *DEFAULTS}:
        raise MctgError(f"{min(taken)} already has a meaning in this run. Choose another label.")
    endpoints = {
        label: {"scorer": ENDPOINT_JUDGE, **server}
        for label, source in judges.items()
        if (server := server_named(source))
    }
    # A method's label keeps its settings, even if a default scorer has that name.
    config = config.without(methods).with_options(endpoints)
    found = {name: ScorerRecipe.resolve(name, config) for name in (*DEFAULTS, *added, *endpoints)}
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
