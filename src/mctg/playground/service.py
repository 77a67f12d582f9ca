"""What the page and the API both ask of a generator."""

import threading
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from mctg.core.errors import MctgError
from mctg.core.settings import Settings
from mctg.methods.generator import Generator
from mctg.scoring.judge import Judge

MAX_TEXTS = 16
MAX_OPENING = 500
MAX_STRENGTH = 50


class Order(Settings):
    attributes: dict[str, str | int]
    n: int = Field(1, ge=1, le=MAX_TEXTS)
    opening: str = Field("", max_length=MAX_OPENING)
    seed: int = 0
    strength: float | None = Field(None, ge=0, le=MAX_STRENGTH)


@dataclass(frozen=True)
class Service:
    generator: Generator
    judge: Judge | None
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        if self.judge and (
            absent := set(self.generator.grid.attributes()) - set(self.judge.grid.attributes())
        ):
            raise MctgError(
                f"The judge does not know {'='.join(min(absent))}. Give one that was trained on "
                "the generator's data."
            )

    @property
    def strength(self) -> float | None:
        """The generator's own strength, if its method has one."""
        strength: float | None = self.generator.recipe.decoding().get("strength")
        return strength

    def about(self) -> dict[str, Any]:
        grid = self.generator.grid
        return {
            "method": self.generator.recipe.method.name,
            "aspects": grid.to_json()["aspects"],
            "seen": [grid.named(combination) for combination in self.generator.seen],
            "strength": self.strength,
        }

    def was_seen(self, attributes: dict[str, Any]) -> bool:
        """Whether any training text had all these attributes."""
        grid = self.generator.grid
        asked = grid.resolve(attributes).items()
        return any(asked <= grid.named(combination).items() for combination in self.generator.seen)

    def write(self, order: Order) -> dict[str, Any]:
        # Tokenizers and models are not safe to share between threads, so orders take turns.
        with self._turn:
            records = self.generator.generate(
                order.attributes,
                order.n,
                opening=order.opening,
                seed=order.seed,
                options={"strength": order.strength},
            )
            texts = [record.pop("text") for record in records]
            verdicts = self.judge.verdicts(texts) if self.judge else [None] * len(texts)
        return {
            "attributes": {
                aspect: attribute for aspect, attribute in records[0].items() if attribute
            },
            "seen": self.was_seen(order.attributes),
            "texts": [{"text": text, "verdict": verdict} for text, verdict in zip(texts, verdicts)],
        }
