"""What compose and fluent share: a strength for each aspect, and limits on what guidance may do."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mctg.core.grid import Grid, match_name


def aspect_strengths(grid: Grid, strength: float, strengths: Mapping[str, float]) -> list[float]:
    """`strength` for each aspect, unless `strengths` names it."""
    found = dict.fromkeys(grid.aspects, strength)
    for name, value in strengths.items():
        found[match_name("aspect", name, found)] = value
    return list(found.values())


def token_kinds(texts: Sequence[str], is_end: Tensor) -> Tensor:
    """0 starts a word, 1 goes on with one, 2 is punctuation or spacing, 3 is the end token."""
    words = [any(c.isalnum() or c == "\N{REPLACEMENT CHARACTER}" for c in text) for text in texts]
    kinds = [(0 if text[0].isspace() else 1) if word else 2 for text, word in zip(texts, words)]
    return torch.tensor(kinds, device=is_end.device).masked_fill(is_end, 3)


def guide_within_kinds(log_p: Tensor, bonus: Tensor, kinds: Tensor, plausible: float) -> Tensor:
    """Add `bonus` among plausible tokens, with each kind keeping the chance that it had.

    Otherwise words, which carry the attributes, would crowd out full stops and endings, and
    rare scraps of words would be tacked onto others.
    """
    likely = log_p.exp() >= plausible * log_p.amax(1, keepdim=True).exp()
    # Finite, so that there is a token to fall back on where repeats block all plausible ones.
    guided = log_p - 50
    for kind in range(4):
        members = likely & (kinds == kind)
        chance = log_p.masked_fill(kinds != kind, -math.inf).logsumexp(1, keepdim=True)
        shares = (log_p + bonus).masked_fill(~members, -math.inf).log_softmax(1)
        guided = torch.where(members, chance + shares, guided)
    return guided
