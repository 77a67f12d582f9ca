"""Choose a varied set from the candidates that passed."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

_BLOCK = 1000
_REAL_ROWS = 200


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
