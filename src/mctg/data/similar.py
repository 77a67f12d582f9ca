"""Find near-duplicates, in any script, by the three-character pieces that texts share."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csc_array

from mctg.data.corpus import canonical

_THRESHOLD = 0.7


def _pieces(text: str) -> set[str]:
    letters = canonical("".join(c if c.isalnum() else " " for c in text))
    return {letters[i : i + 3] for i in range(max(1, len(letters) - 2))}


class NearDuplicates:
    """Two texts are near-duplicates when their pieces have a Jaccard index of 0.7 or more."""

    def __init__(self, known: Iterable[str]) -> None:
        self._ids: dict[str, int] = {}
        rows = [
            np.array([self._ids.setdefault(p, len(self._ids)) for p in _pieces(text)], np.int32)
            for text in known
        ]
        self._sizes = np.array([len(row) for row in rows])
        where = (np.repeat(np.arange(len(rows), dtype=np.int32), self._sizes), np.concatenate(rows))
        self._index = csc_array((np.ones(len(where[0]), np.int32), where))
        self._added: list[set[str]] = []

    def add_if_new(self, text: str) -> bool:
        """Remember `text` unless it is near a known or added one; say whether it was new."""
        pieces = _pieces(text)
        shared = self._index[:, [self._ids[p] for p in pieces if p in self._ids]].sum(1)
        if (shared >= _THRESHOLD * (self._sizes + len(pieces) - shared)).any():
            return False
        if any(len(pieces & other) >= _THRESHOLD * len(pieces | other) for other in self._added):
            return False
        self._added.append(pieces)
        return True
