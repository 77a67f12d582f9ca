"""The rule that picks one of a text's drafts."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mctg.core.hashing import derive_seed
from mctg.data.corpus import canonical
from mctg.lm.sampler import Request

CONFIDENCE = 0.9
COPY_PENALTY = 100
"""In nats, so that a copy of a training text loses to any new draft."""

Drafter = Callable[[Sequence[Request], int], Iterable[tuple[str, float]]]
"""From requests and a draft's number to texts, each with the log-probability that it is right."""


@dataclass(frozen=True)
class Drafting:
    """How a method's drafts are asked for."""

    confidence: float = CONFIDENCE
    least_batch: int = 1
    """Where so many texts take little longer than one, later drafts are written ahead of need."""
    penalty: Callable[[str], float] = lambda _: 0
    """In nats, for flaws that the filter does not look for."""


def best_of(
    requests: Sequence[Request], draft: Drafter, most: int, confidence: float = CONFIDENCE
) -> list[str]:
    """The first of `most` drafts that is likely enough to be right, or else the likeliest.

    Always taking the likeliest would cost more, and would favour the same few phrases.
    """
    best = [("", -math.inf)] * len(requests)
    for number in range(most):
        rows = [row for row, (_, score) in enumerate(best) if score < math.log(confidence)]
        if not rows:
            break
        for row, written in zip(rows, draft([requests[row] for row in rows], number)):
            best[row] = max(best[row], written, key=lambda scored: scored[1])
    return [text for text, _ in best]


def text_marks(texts: Iterable[str]) -> Tensor:
    """[text]: a number by which a copy is known, so that the texts need not be stored."""
    return torch.tensor([derive_seed(canonical(text)) for text in texts], dtype=torch.long)
