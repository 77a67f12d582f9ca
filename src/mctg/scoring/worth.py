"""The scorer `worth`: what generated texts teach a quick probe about real, unseen ones.

Three probes are tested on real texts of the unseen combinations. `none` trains on the seen rows,
`filled` on those and the generated texts, and `real` on those and as many real texts.
"""

import itertools
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional

from mctg.core.grid import by_turns
from mctg.data.corpus import Corpus
from mctg.scoring.contract import Scorer, ScorerSettings, Scores, Texts
from mctg.scoring.intervals import Gains
from mctg.training.classifier import Encoder

_INVERSE_PENALTY = 10.0


class WorthSettings(ScorerSettings):
    seen_rows: int = Field(2000, ge=1, description="the most seen rows that a probe trains on")
    test_rows: int = Field(1000, ge=1, description="the most real texts that it is tested on")


@dataclass(frozen=True)
class _Rows:
    """Labelled texts as a probe sees them."""

    corpus: Corpus
    tokens: Sequence[Sequence[int]]
    states: Tensor


class Worth(Scorer[WorthSettings]):
    """How much of what real texts would teach a classifier the generated ones do."""

    Settings = WorthSettings

    reads = ("real", "seen", "withheld", "judge_model", "max_tokens")

    @cached_property
    def encoder(self) -> Encoder:
        """The pretrained model, frozen. It has nothing of what a judge has learnt."""
        assert self.reference.judge_model is not None
        return Encoder.pretrained(
            self.reference.judge_model, self.reference.max_tokens, self.device
        )

    def fit(self) -> None:
        if not self._obstacle():
            seen, test = self._rows(self._seen), self._rows(self._test)
            self.tensors = {"seen": seen.states, "test": test.states}
            self.state = {"none": _hits([seen], test).tolist()}

    def score(self, texts: Texts) -> Scores:
        if texts.side == "seen":
            return {"reason": "it is measured on unseen combinations, and these are seen"}
        if reason := self._obstacle():
            return {"reason": reason}
        withheld = self.reference.withheld
        written = Corpus.build(withheld.grid, texts.texts, texts.combinations)
        counts = written.counts & withheld.counts
        return {"gains": asdict(self.gains(drawn(written, counts), drawn(withheld, counts)))}

    def gains(self, added: Corpus, real: Corpus) -> Gains:
        """What the `added` rows teach, beside as many `real` ones."""
        seen = self._rows(self._seen, self.tensors["seen"])
        test = self._rows(self._test, self.tensors["test"])
        filled, bound = (_hits([seen, self._rows(rows)], test) for rows in (added, real))
        return Gains.of(np.array(self.state["none"]), filled, bound, len(real))

    def _obstacle(self) -> str | None:
        if not self._test:
            return "the unseen combinations have no real text to test on"
        if self.reference.judge_model is None:
            return "the given judge's pretrained model was not found; name one with --judge-model"
        return None

    @cached_property
    def _seen(self) -> Corpus:
        return _capped(self.reference.seen, self.settings.seen_rows)

    @cached_property
    def _test(self) -> Corpus:
        real = self.reference.real.only(self.reference.withheld.cells)
        return _capped(real, self.settings.test_rows)

    @torch.no_grad()
    def _rows(self, corpus: Corpus, states: Tensor | None = None) -> _Rows:
        tokens = self.encoder.tokenize(corpus.texts)
        if states is None:
            states = functional.normalize(self.encoder(tokens)).cpu()
        return _Rows(corpus, tokens, states)


def _hits(training: Sequence[_Rows], test: _Rows) -> NDArray[np.bool_]:
    """Whether a probe, one logistic regression an aspect, gets each test text wholly right."""
    terms = TfidfVectorizer(analyzer=_terms, sublinear_tf=True)
    terms.fit(tokens for rows in training for tokens in rows.tokens)

    def features(rows: _Rows) -> sparse.csr_array:
        return sparse.hstack([rows.states.numpy(), terms.transform(rows.tokens)], "csr")

    x, asked = sparse.vstack([features(rows) for rows in training], "csr"), features(test)
    labels = np.array([c for rows in training for c in rows.corpus.combinations])
    with threadpool_limits(1, "blas"):  # On vectors this short, more threads only slow it down.
        answers = [
            LogisticRegression(C=_INVERSE_PENALTY, max_iter=500).fit(x, column).predict(asked)
            for column in labels.T
        ]
    hits: NDArray[np.bool_] = (np.stack(answers, 1) == np.array(test.corpus.combinations)).all(1)
    return hits


def _terms(tokens: Sequence[int]) -> list[tuple[int, ...]]:
    """The encoder's own tokens and their pairs, which serve for any script that it knows."""
    return [*zip(tokens), *itertools.pairwise(tokens)]


def _shuffled_cells(corpus: Corpus) -> list[list[int]]:
    rng, by_text = random.Random(0), corpus.texts.__getitem__
    cells = corpus.rows_by_combination().values()
    return [rng.sample(sorted(rows, key=by_text), len(rows)) for rows in cells]


def drawn(corpus: Corpus, counts: dict[tuple[str, ...], int]) -> Corpus:
    cells = zip(corpus.cells, _shuffled_cells(corpus))
    return corpus.take(row for cell, rows in cells for row in rows[: counts.get(cell, 0)])


def _capped(corpus: Corpus, most: int) -> Corpus:
    """At most `most` rows, taken from the cells by turns, and at least one of each."""
    rows = by_turns(_shuffled_cells(corpus))
    return corpus.take(rows[: max(most, len(corpus.cells))])
