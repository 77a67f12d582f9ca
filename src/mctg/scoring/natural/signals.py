"""What a count of words and the typography make of a text."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby, pairwise
from unicodedata import category

from mctg.data.words import units
from mctg.scoring.natural.corruptions import bare

_STEM = 5
_EDGE = "\n"


def repetition(text: str, common: Collection[str]) -> float:
    """Each content word that comes again counts one over its distance from the last time."""
    last: dict[str, int] = {}
    total = 0.0
    for place, word in enumerate(map(bare, units(text))):
        if word and word not in common and not word.isdigit():
            total += 1 / (place - last.get(word[:_STEM], -math.inf))
            last[word[:_STEM]] = place
    return math.log1p(total)


def word_signals(text: str, tokens: int, common: Collection[str]) -> list[float]:
    """Several counts of repetition, and the share of content words."""
    words = [word for word in map(bare, units(text)) if word] or [""]
    stems = [word[:_STEM] for word in words if word not in common] or [""]
    bigrams = list(pairwise(["", *words]))
    close = sum(stem in stems[max(0, i - 4) : i] for i, stem in enumerate(stems))
    return [
        1 - len(set(stems)) / len(stems),
        1 - len(set(words)) / len(words),
        math.log1p(close),
        math.log(max(Counter(stems).values())),
        1 - len(set(bigrams)) / len(bigrams),
        len(stems) / len(words),
        math.log(tokens / len(words)),
    ]


def _shape(character: str) -> str:
    """Letters count by their case and digits as one. Quotes, brackets and dashes each count as a
    class, since writers choose freely within it."""
    if character.isalpha():
        return "A" if character.isupper() else "a"
    kind = category(character)
    if character == '"' or kind in ("Pi", "Pf"):
        return "'"
    return {"Nd": "0", "Mn": "a", "Mc": "a", "Pd": "-", "Sc": "$"}.get(kind, character)


def _pairs(line: str) -> list[str]:
    shapes = [shape for shape, _ in groupby(map(_shape, line))]
    return ["".join(pair) for pair in pairwise([_EDGE, *shapes, _EDGE])]


def count_pairs(lines: Sequence[str]) -> dict[str, float]:
    """For each pair of neighbouring shapes, the share of lines that have it. The empty key holds
    the share that is taken for a pair which no line has."""
    counts = Counter(pair for line in lines for pair in set(_pairs(line)))
    return {"": 1 / len(lines), **{pair: count / len(lines) for pair, count in counts.items()}}


def typography_signals(line: str, shares: Mapping[str, float], cut_off: bool) -> list[float]:
    """The rarity of the opening and of the ending, and the number of rare pairs in all."""
    pairs = _pairs(line)[:-1] if cut_off else _pairs(line)
    rarity = {pair: -math.log(shares.get(pair, shares[""])) for pair in pairs}
    rare = sum(shares.get(pair, 0) <= max(0.002, shares[""]) for pair in rarity)
    return [rarity[pairs[0]], 0 if cut_off else rarity[pairs[-1]], rare]
