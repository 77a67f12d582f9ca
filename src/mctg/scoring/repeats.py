"""Texts that repeat a training text, or one another."""

from mctg.data.similarity import find_copies, repeats_earlier
from mctg.scoring.contract import Scorer, Scores, Texts


class Copies(Scorer):
    """Whether a text repeats a training text. It is not asked of real texts."""

    reads = ("seen",)

    def score(self, texts: Texts) -> Scores:
        seen = self.reference.seen
        return {"copy": find_copies(texts.texts, seen.texts) if seen else [None] * len(texts.texts)}


class Duplicates(Scorer):
    """Whether a text is a near-duplicate of an earlier one on its side."""

    reads = ()

    def score(self, texts: Texts) -> Scores:
        return {"duplicate": repeats_earlier(texts.texts)}
