"""How usual a text's capitals, spacing and punctuation are in a corpus, whatever its words."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from unicodedata import category

_EDGE = "\n"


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
