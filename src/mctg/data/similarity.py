"""How alike texts are: copies, near-duplicates, new phrases and variety, in any script."""

import bisect
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from datasketch import MinHash, MinHashLSH
from sklearn.feature_extraction.text import TfidfVectorizer

from mctg.data.corpus import canonical
from mctg.data.words import units, words

_LONG_COPY_WORDS = 20

NEAR = 0.7
# The index proposes 98% of the pairs at the threshold, and all but 1 in 10,000 at 0.8.
_BANDS, _BAND_WIDTH = 32, 6

_BLOCK = 1000
_REAL_ROWS = 200


def find_copies(texts: Iterable[str], training: Iterable[str]) -> list[bool]:
    """Whether each text repeats a training text, or is a long start of one that was cut off."""
    known = sorted(map(canonical, training))
    copies = []
    for text in map(canonical, texts):
        at = bisect.bisect_left(known, text)
        nearest = known[at] if at < len(known) else ""
        long = len(units(text)) >= _LONG_COPY_WORDS
        copies.append(bool(text) and (nearest.startswith(text) if long else nearest == text))
    return copies


@lru_cache(maxsize=4096)
def _pieces(text: str) -> frozenset[str]:
    letters = canonical("".join(c if c.isalnum() else " " for c in text))
    return frozenset(letters[i : i + 3] for i in range(max(1, len(letters) - 2)))


def likeness(first: str, second: str) -> float:
    """The Jaccard index of their character trigrams."""
    a, b = _pieces(first), _pieces(second)
    shared = len(a & b)
    return shared / (len(a) + len(b) - shared)


class NearDuplicates:
    """Two texts are near-duplicates when their likeness is 0.7 or more.

    A MinHash index proposes likely pairs, and only those are compared.
    """

    def __init__(self) -> None:
        self._blank = MinHash(_BANDS * _BAND_WIDTH, hashfunc=zlib.crc32)
        self._index = MinHashLSH(num_perm=_BANDS * _BAND_WIDTH, params=(_BANDS, _BAND_WIDTH))

    def __contains__(self, text: str) -> bool:
        return any(likeness(text, other) >= NEAR for other in self._index.query(self._sketch(text)))

    def near(self, text: str) -> dict[str, float]:
        """Each known text that is near this one, with their likeness."""
        found = {other: likeness(text, other) for other in self._index.query(self._sketch(text))}
        return {other: alike for other, alike in found.items() if alike >= NEAR}

    def add(self, text: str) -> None:
        if text not in self._index:
            self._index.insert(text, self._sketch(text))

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


def new_phrases(texts: Iterable[str], table: Iterable[str]) -> dict[str, int]:
    """For each text, how many of its word trigrams no row of the table has. A small model goes
    wrong where it leaves the phrases that it was tuned on, and each new one is a chance to."""
    own = {text: _trigrams(text) for text in texts}
    new = {trigram for trigrams in own.values() for trigram in trigrams}
    for row in table:
        new.difference_update(_trigrams(row))
    return {text: sum(trigram in new for trigram in trigrams) for text, trigrams in own.items()}


def _trigrams(text: str) -> list[tuple[str, str, str]]:
    """The start and the end of the text count as words."""
    padded = ["", *words(text), ""]
    return list(zip(padded, padded[1:], padded[2:]))


def varied_first(texts: Sequence[str], count: int, real: Sequence[str] = ()) -> list[str]:
    """`texts`, with the `count` that are most unlike one another and the `real` ones in front.

    A large pool is thinned in blocks, which keeps the time linear.
    """
    if len(texts) <= count:
        return list(texts)
    spare: list[int] = []
    for start in range(0, len(texts), _BLOCK):
        block = texts[start : start + _BLOCK]
        due = (len(texts) - count) * (start + len(block)) // len(texts) - len(spare)
        spare += [start + i for i in _most_redundant(block, due, real[:_REAL_ROWS])]
    left_out = set(spare)
    kept = [text for i, text in enumerate(texts) if i not in left_out]
    return kept + [texts[i] for i in reversed(spare)]


def _most_redundant(texts: Sequence[str], count: int, real: Sequence[str]) -> list[int]:
    """Take away, one by one, the text with the largest sum of cubed cosines to those that remain.
    The cube lets one close neighbour outweigh many distant ones."""
    terms = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
    vectors = terms.fit_transform([*texts, *real])
    closeness = (vectors[: len(texts)] @ vectors.T).toarray() ** 3
    np.fill_diagonal(closeness, 0)
    redundancy, taken = closeness.sum(1), []
    for _ in range(count):
        taken.append(worst := int(redundancy.argmax()))
        redundancy -= closeness[:, worst]
        redundancy[worst] = -np.inf
    return taken
