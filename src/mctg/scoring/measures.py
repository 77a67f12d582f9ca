"""The measures, from what was recorded about each text, and the paper's summary figures."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import fmean
from typing import Any

from mctg.data.words import units, words

_LEAST_PIECES = 10
_COMPANIONS = 10

Cells = Mapping[tuple[str, str], float | None]
"""A figure for each (protocol, side), already averaged over data sets."""

MAIN_CELLS = (
    ("original", "seen"),
    ("hold-out", "seen"),
    ("hold-out", "unseen"),
    ("acd", "seen"),
    ("acd", "unseen"),
)
GAP_PROTOCOLS = ("hold-out", "acd")


@dataclass(frozen=True)
class ScoredText:
    """A text with the attributes asked for, the judge's verdict and its likelihood."""

    text: str
    attributes: Mapping[str, str]
    verdict: Mapping[str, str]
    nll: float
    tokens: int
    underflow: bool
    copy: bool | None = None
    natural: bool | None = None
    duplicate: bool | None = None
    reading: Mapping[str, Any] | None = None
    """If the reader has read it: whether it makes `sense`, and the `labels` that it has."""

    @property
    def kept(self) -> bool | None:
        """`usable`, with the reader in place of the judge and of the scorer `natural`."""
        if self.reading is None:
            return None
        right = self.attributes.items() <= self.reading["labels"].items()
        return right and self.reading["sense"] and not (self.copy or self.duplicate)

    @property
    def usable(self) -> bool | None:
        """Right in every aspect, natural and new; None if any of that was not measured."""
        if self.natural is None or self.duplicate is None or not self.hits:
            return None
        return all(self.hits.values()) and self.natural and not (self.copy or self.duplicate)

    @property
    def hits(self) -> dict[str, bool]:
        """A judge names some attribute for any input, but a blank text has none."""
        asked = self.attributes.items()
        return {aspect: not self.failed and self.verdict[aspect] == one for aspect, one in asked}

    @property
    def failed(self) -> bool:
        return not self.text.strip()


Credit = Callable[[ScoredText], float | None]
"""What a text scores in a measure, or None if that was not measured."""

CREDITS: dict[str, Credit] = {
    "accuracy": lambda text: fmean(text.hits.values()),
    "joint_accuracy": lambda text: all(text.hits.values()),
    **{name: attrgetter(name) for name in ("natural", "usable", "kept")},
}


def balance(texts: Sequence[ScoredText]) -> list[float]:
    """Weights with a mean of 1, under which every combination counts equally."""
    cells = [tuple(text.attributes.values()) for text in texts]
    counts = Counter(cells)
    return [len(texts) / (len(counts) * counts[cell]) for cell in cells]


def measure(texts: Sequence[ScoredText], weights: Sequence[float] | None = None) -> dict[str, Any]:
    """Every measure of some texts; None for one that they cannot give. The shares are weighted."""

    def share(values: Iterable[bool | None]) -> float | None:
        known = [value for value in values if value is not None]
        return round(fmean(known, weights), 4) if len(known) == len(texts) else None

    hits = [text.hits for text in texts]
    # Rounding each aspect before averaging is the paper's rule.
    per_aspect = {a: round(fmean([hit[a] for hit in hits], weights), 4) for a in hits[0]}
    counted = [math.exp(t.nll / t.tokens) for t in texts if counts_for_perplexity(t)]
    tokens = sum(text.tokens for text in texts)
    return {
        "texts": len(texts),
        "failed_texts": sum(text.failed for text in texts),
        "accuracy": _mean(per_aspect.values(), 4),
        "joint_accuracy": share(all(hit.values()) for hit in hits if hit),
        "per_aspect": per_aspect,
        "perplexity": _mean(counted, 2),
        "perplexity_skipped": len(texts) - len(counted),
        "corpus_perplexity": (
            round(math.exp(math.fsum(text.nll for text in texts) / tokens), 2) if tokens else None
        ),
        "dist3": dist3([text.text for text in texts]),
        "mean_words": _mean((len(units(text.text)) for text in texts), 2),
        "copy_rate": share(text.copy for text in texts),
        "natural": share(text.natural for text in texts),
        "duplicate_rate": share(text.duplicate for text in texts),
        "usable": share(text.usable for text in texts),
    }


def counts_for_perplexity(text: ScoredText) -> bool:
    """The paper skips texts of under ten space-separated pieces, and those that underflow."""
    # In a script without spaces, each further unit is a piece too.
    pieces = len(text.text.split(" ")) + len(units(text.text)) - len(text.text.split())
    return pieces >= _LEAST_PIECES and text.tokens > 0 and not text.underflow


def dist3(texts: Sequence[str], size: int | None = None) -> float | None:
    """Distinct word trigrams over all word trigrams, in a seeded sample if `size` is given."""
    texts = random.Random(0).sample(sorted(texts), size) if size else texts
    grams = [gram for text in map(units, texts) for gram in zip(text, text[1:], text[2:])]
    return round(len(set(grams)) / len(grams), 4) if grams else None


def variety(texts: Sequence[str]) -> float | None:
    """The share of a text's word bigrams that are in none of ten other texts drawn at random.

    The mean over all such draws is exact: a bigram that d of n texts have is absent from ten of the
    other n - 1 with probability C(n - d, 10) / C(n - 1, 10). So it has no bias at any n over ten.
    """
    bigrams = [set(pairwise(["", *words(text), ""])) for text in texts]
    if len(texts) <= _COMPANIONS:
        return None
    counts = Counter(bigram for text in bigrams for bigram in text)
    draws = math.comb(len(texts) - 1, _COMPANIONS)
    absent = {d: math.comb(len(texts) - d, _COMPANIONS) / draws for d in set(counts.values())}
    return round(fmean(fmean(absent[counts[bigram]] for bigram in text) for text in bigrams), 4)


def _mean(values: Iterable[float], digits: int) -> float | None:
    listed = list(values)
    return round(fmean(listed), digits) if listed else None


def whole_mean(values: Iterable[float | None]) -> float | None:
    """The mean, or None if anything is missing: an average must not hide a hole."""
    listed = list(values)
    present = [value for value in listed if value is not None]
    return fmean(present) if present and len(present) == len(listed) else None


def gap(seen: float | None, unseen: float | None) -> float | None:
    """The share of seen accuracy that is lost on unseen combinations."""
    return (seen - unseen) / seen if seen and unseen is not None else None


def summarise(accuracy: Cells, perplexity: Cells) -> dict[str, float | None]:
    gaps = (gap(accuracy.get((p, "seen")), accuracy.get((p, "unseen"))) for p in GAP_PROTOCOLS)
    return {
        "A_avg": whole_mean(map(accuracy.get, MAIN_CELLS)),
        "P_avg": whole_mean(map(perplexity.get, MAIN_CELLS)),
        "G_avg": whole_mean(gaps),
    }
