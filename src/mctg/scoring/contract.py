"""The contract that every scorer meets. No method ever sees one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Generic

from pydantic import Field
from torch import Tensor
from typing_extensions import TypeVar

from mctg.core.grid import Combination
from mctg.core.settings import Settings
from mctg.data.corpus import Corpus
from mctg.lm.models import ModelRef

Value = float | bool | str | Mapping[str, Any] | None
Scores = Mapping[str, list[Any] | Value]
"""By the measure's name: a list with a value for each text, or one value for them all."""


class ScorerSettings(Settings):
    enabled: bool = Field(True, description="off leaves the scorer out of a run")


S = TypeVar("S", bound=ScorerSettings, default=ScorerSettings)


@dataclass(frozen=True)
class Reference:
    """What texts can be measured against."""

    real: Corpus
    """Real texts of any combination that no method has trained on: the judge's text."""
    seen: Corpus
    """The rows that the method trained on."""
    withheld: Corpus
    """The rows that it would have trained on too, had their combinations been seen."""
    judge_model: ModelRef | None
    """The pretrained encoder that judges start from."""
    perplexity_model: ModelRef | None
    max_tokens: int
    """The length at which generated texts are cut off."""

    def only(self, names: Sequence[str]) -> "Reference":
        """This reference, with all but the named fields emptied."""
        nothing = self.real.take([])
        blank = Reference(nothing, nothing, nothing, None, None, 0)
        return replace(blank, **{name: getattr(self, name) for name in names})


@dataclass(frozen=True)
class Texts:
    """What one method wrote for one side of a split."""

    texts: Sequence[str]
    combinations: Sequence[Combination]
    """The combination that each text was asked to have."""
    side: str = ""
    """`seen` or `unseen`; empty for a file that is scored on its own."""


class Scorer(Generic[S]):
    """A way to measure texts. Override `score`, and `fit` if there is anything to learn first."""

    Settings: ClassVar[type[ScorerSettings]] = ScorerSettings
    version: ClassVar[int] = 1
    """Raise it when the same settings come to give other scores, so that they are redone."""
    reads: ClassVar[Sequence[str]] = tuple(field.name for field in fields(Reference))
    """The fields of `reference` that it needs. The others are empty, and a change to them does
    not make its scores stale."""

    def __init__(self, settings: S, reference: Reference, device: str) -> None:
        self.settings, self.reference, self.device = settings, reference, device
        self.tensors: dict[str, Tensor] = {}
        self.state: dict[str, Any] = {}
        """With `tensors`, what `fit` learns, as JSON data."""

    def check(self) -> None:
        """Refuse, before any job of a run starts, what would make this scorer fail."""

    def fit(self) -> None:
        """Learn from `reference`, once for all methods. Only `tensors` and `state` are kept."""

    def score(self, texts: Texts) -> Scores:
        raise NotImplementedError
