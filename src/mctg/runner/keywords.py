"""The reference row `keywords`, which shows what accuracy alone is worth."""

import random
from collections.abc import Mapping

import numpy as np

from mctg.core.grid import Combination
from mctg.core.hashing import derive_seed
from mctg.data.corpus import Corpus
from mctg.data.words import words
from mctg.protocols.space import attribute_matrix

_KEPT, _DRAWN = 12, 3
_RIDGE = 1e-3


def telling_words(seen: Corpus) -> list[list[str]]:
    """For each attribute, the words whose presence it raises most when the other aspects are held
    fixed: its effect in an additive model of a word's frequency, over that frequency's root."""
    texts = [set(words(text)) or {text} for text in seen.texts]
    vocabulary = {word: column for column, word in enumerate(sorted(set().union(*texts)))}
    shares = np.zeros((len(seen.cells), len(vocabulary)))
    for cell, rows in zip(shares, seen.rows_by_combination().values()):
        np.add.at(cell, [vocabulary[word] for row in rows for word in texts[row]], 1 / len(rows))
    x = attribute_matrix(seen.grid, seen.cells).astype(float)
    x -= x.mean(0)
    effects = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ shares)
    ranks = np.argsort(-effects / np.sqrt(shares.mean(0) + 0.01), axis=1, kind="stable")
    return np.array(list(vocabulary))[ranks[:, :_KEPT]].tolist()  # type: ignore[no-any-return]


def string_keywords(
    seen: Corpus, wanted: Mapping[Combination, int], seed: int
) -> list[tuple[Combination, str]]:
    """Texts of a few telling words for each asked attribute, in no order."""
    telling, texts = telling_words(seen), []
    for combination, count in wanted.items():
        rng = random.Random(derive_seed(seed, combination))
        pools = [telling[i] for i in seen.grid.attribute_ids(combination)]
        for _ in range(count):
            drawn = [word for pool in pools for word in rng.sample(pool, min(_DRAWN, len(pool)))]
            texts.append((combination, " ".join(rng.sample(drawn, len(drawn)))))
    return texts
