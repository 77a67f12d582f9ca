"""Find near-duplicates, in any script, by the three-character pieces that texts share."""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

from datasketch import MinHash, MinHashLSH

from mctg.data.corpus import canonical

_THRESHOLD = 0.7
# The index proposes 98% of the pairs at the threshold, and all but 1 in 10,000 at 0.8.
_BANDS, _BAND_WIDTH = 32, 6


@lru_cache(maxsize=4096)
def _pieces(text: str) -> frozenset[str]:
    letters = canonical("".join(c if c.isalnum() else " " for c in text))
    return frozenset(letters[i : i + 3] for i in range(max(1, len(letters) - 2)))


def _are_near(first: str, second: str) -> bool:
    a, b = _pieces(first), _pieces(second)
    shared = len(a & b)
    return shared >= _THRESHOLD * (len(a) + len(b) - shared)


class NearDuplicates:
    """Two texts are near-duplicates when their pieces have a Jaccard index of 0.7 or more.

    A MinHash index proposes likely pairs, and only those are compared.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._blank = MinHash(_BANDS * _BAND_WIDTH, hashfunc=zlib.crc32)
        self._index = MinHashLSH(num_perm=_BANDS * _BAND_WIDTH, params=(_BANDS, _BAND_WIDTH))
        for text in known:
            self.add(text)

    def __contains__(self, text: str) -> bool:
        return any(_are_near(text, other) for other in self._index.query(self._sketch(text)))

    def add(self, text: str) -> None:
        if text not in self._index:
            self._index.insert(text, self._sketch(text))

    def add_if_new(self, text: str) -> bool:
        """Remember `text` unless it is near a known or added one; say whether it was new."""
        if new := text not in self:
            self.add(text)
        return new

    def _sketch(self, text: str) -> MinHash:
        sketch = self._blank.copy()
        sketch.update_batch([piece.encode() for piece in _pieces(text)])
        return sketch


def repeats_earlier(texts: Sequence[str]) -> list[bool]:
    """Whether each text is a near-duplicate of one before it."""
    earlier, found = NearDuplicates(), []
    for text in texts:
        found.append(text in earlier)
        earlier.add(text)
    return found
