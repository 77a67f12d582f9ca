"""Whether a text says something that a cell's real rows do not."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline

from mctg.core.grid import Combination
from mctg.data.corpus import Corpus

_ROWS_A_CELL = 200
_LONELIEST = 0.1


class Novelty:
    """A text is new to a cell if it is further from its nearest row there than nine in ten of
    those rows are from theirs, by the cosine of character n-grams."""

    def __init__(self, corpus: Corpus) -> None:
        texts = {
            cell: [corpus.texts[row] for row in rows[:_ROWS_A_CELL]]
            for cell, rows in corpus.rows_by_combination().items()
        }
        # Hashing keeps the n-grams that the table lacks, which a vocabulary would leave out.
        grams = HashingVectorizer(
            analyzer="char_wb", ngram_range=(2, 4), alternate_sign=False, norm=None
        )
        self._terms = make_pipeline(grams, TfidfTransformer(sublinear_tf=True))
        self._terms.fit([text for own in texts.values() for text in own])
        self._rows = {cell: self._terms.transform(own) for cell, own in texts.items() if own}
        self._limits = {}
        for cell, rows in self._rows.items():
            closeness = (rows @ rows.T).toarray()
            np.fill_diagonal(closeness, 0)
            self._limits[cell] = np.quantile(closeness.max(1), _LONELIEST)

    def of(self, texts: Sequence[str], cells: Sequence[Combination]) -> list[bool]:
        """False for a cell with no rows, since there is nothing to compare with."""
        return [
            cell in self._rows and bool((self._rows[cell] @ text.T).max() < self._limits[cell])
            for text, cell in zip(self._terms.transform(texts), cells)
        ]
