"""A small model that loses the thread says things twice. This tells such drafts from sound ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mctg.lm.batching import Tokens

_COMMON_TOKENS = 12
_REAL_SHARE = 0.8


@dataclass(frozen=True)
class Repetition:
    common: Sequence[int]
    """The corpus's commonest tokens, which any text may repeat."""
    limit: float
    """Most real texts repeat no greater share of their other tokens."""

    @classmethod
    def of(cls, texts: Sequence[Tokens]) -> "Repetition":
        counts = Counter(token for text in texts for token in text)
        common = [token for token, _ in counts.most_common(_COMMON_TOKENS)]
        shares = [cls(common, 0).share(text) for text in texts]
        return cls(common, float(np.quantile(shares, _REAL_SHARE)))

    def share(self, text: Tokens) -> float:
        others = [token for token in text if token not in self.common]
        return 1 - len(set(others)) / len(others) if others else 0

    def excessive(self, text: Tokens) -> bool:
        return self.share(text) > self.limit
