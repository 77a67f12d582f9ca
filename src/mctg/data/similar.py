"""Find near-duplicates, in any script, by the three-character pieces that texts share."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import csc_array

from mctg.data.corpus import canonical

_THRESHOLD = 0.7
_ROWS_AT_ONCE = 512


def _pieces(text: str) -> set[str]:
    letters = canonical("".join(c if c.isalnum() else " " for c in text))
    return {letters[i : i + 3] for i in range(max(1, len(letters) - 2))}


def _index(texts: Iterable[str], ids: dict[str, int]) -> csc_array:
    """[text, piece]: 1 where the text has it. `ids` gains each piece's column."""
    rows = [np.array([ids.setdefault(p, len(ids)) for p in _pieces(t)], np.int32) for t in texts]
    sizes = [len(row) for row in rows]
    where = (np.repeat(np.arange(len(rows), dtype=np.int32), sizes), np.concatenate(rows))
    return csc_array((np.ones(len(where[0]), np.int32), where))


def repeats_earlier(texts: Sequence[str]) -> list[bool]:
    """Whether each text is a near-duplicate of one before it."""
    index = _index(texts, {}).tocsr()
    sizes, found = index.sum(1), []
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        end = start + _ROWS_AT_ONCE
        shared = (index[start:end] @ index[:end].T).toarray()
        near = shared >= _THRESHOLD * (sizes[start:end, None] + sizes[:end] - shared)
        found += np.tril(near, start - 1).any(1).tolist()
    return found


class NearDuplicates:
    """Two texts are near-duplicates when their pieces have a Jaccard index of 0.7 or more."""

    def __init__(self, known: Iterable[str]) -> None:
        self._ids: dict[str, int] = {}
        self._index = _index(known, self._ids)
        self._sizes = self._index.sum(1)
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
