"""From additive terms to the scores of the next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mctg.lm.kernels import linear
from mctg.lm.sampler import Step
from mctg.methods.compose.settings import ComposeSettings
from mctg.methods.compose.surprise import UsualSurprise
from mctg.methods.compose.terms import Terms
from mctg.methods.drafts.guide import log_chances
from mctg.methods.guidance import guide_within_kinds
from mctg.methods.reading import joined


@dataclass(frozen=True)
class Parts:
    """What every round of drafts needs of a trained compose."""

    terms: Terms
    vocabulary: Tensor
    kinds: Tensor
    usual_surprise: UsualSurprise


class _Offer(NamedTuple):
    """What a step knew of each candidate token, kept until one of them has been drawn."""

    tokens: Tensor
    """[row, candidate]."""
    ratios: Tensor
    """[row, attribute, candidate]: the evidence that each would give."""
    excesses: Tensor
    """[row, candidate]: how much more each would surprise the backbone than is usual."""


class _Tally(NamedTuple):
    """What each text has added up to so far."""

    recent: Tensor
    """[row, attribute]: the evidence, with older tokens faded."""
    excess: Tensor
    """[row]: the surprise beyond what is usual."""


class Steering:
    """The state of one round of drafts.

    The terms make a classifier too: by Bayes' rule, each token is evidence for the attributes
    under which it is likelier. Guidance adds the log-probability of the asked attribute after a
    token. That has a ceiling, so once a text shows an attribute, guidance only keeps it from being
    undone, and piling up marker words earns nothing.
    """

    _offer: _Offer
    _tally: _Tally

    def __init__(
        self,
        parts: Parts,
        asked: Tensor,
        strength: Tensor,
        shape: Sequence[int],
        settings: ComposeSettings,
    ) -> None:
        self.parts, self.terms = parts, parts.terms
        self.asked, self.shape, self.settings = asked, shape, settings
        self.guidance = (strength - 1).clamp(min=0)
        self.weights = asked * strength.clamp(max=1).repeat_interleave(
            asked.new_tensor(shape).long()
        )
        self.evidence = torch.zeros_like(asked)
        """[request, attribute]: the log-likelihood ratios of each text so far."""
        self.pooled = asked.new_zeros(len(asked), len(self.terms.head.mean))
        """[request, width]: the mean standardised state of each text so far."""

    def scores(self, step: Step, size: int) -> Tensor:
        """[row, size] logits over the whole vocabulary."""
        rows = step.index
        vectors = joined(step.hidden, step.layers)
        recent, excess = self._tally = self._read_last_token(step, vectors)
        weights = self.weights[rows]
        log_p, picks, terms = self.terms(vectors, weights)
        tokens = self.parts.vocabulary[picks]
        # Each attribute in turn takes the place of the asked one in its aspect.
        aspects = zip(terms.split(list(self.shape), 1), weights.split(list(self.shape), 1))
        swapped = torch.cat(
            [part - (part * w[..., None]).sum(1, keepdim=True) for part, w in aspects], 1
        )
        ratios = (log_p[:, None] + swapped).log_softmax(2) - log_p.log_softmax(1)[:, None]

        asked = self.asked[rows]
        gains = log_chances(recent[..., None] + ratios, asked, self.shape)
        gains -= log_chances(recent, asked, self.shape)[..., None]
        # Saying a word again can count against it, but never for it.
        said = (tokens[..., None] == step.ids[:, None]).any(2)
        gains = torch.where(said[:, None], gains.clamp(max=0), gains)
        # At full strength from the start, all texts would open with the same few telling words.
        share = min(1, (step.ids.shape[1] + 1) / self.settings.ramp)
        bare, excesses = self._surprise(step, asked, picks)
        self._offer = _Offer(tokens, ratios, excesses)
        # Guidance on its own drops the small words, which show no attribute. So a text leans on
        # the bare backbone while it surprises that more than seen text does.
        lean = (self.settings.pacing * excess).clamp(0, 1) * self.guidance.any()
        bonus = share * (self.guidance[:, None] * gains).sum(1) + lean[:, None] * bare
        guided = guide_within_kinds(log_p, bonus, self.parts.kinds[picks], self.settings.plausible)
        return log_p.new_full((len(rows), size), -math.inf).scatter_(1, tokens, guided)

    def _surprise(self, step: Step, asked: Tensor, picks: Tensor) -> tuple[Tensor, Tensor]:
        """[row, candidate]: the bare backbone's log-probabilities, and their excess surprise."""
        logits = linear(step.hidden.float(), self.terms.output).float()
        bare = logits.log_softmax(1).gather(1, picks)
        usual = self.parts.usual_surprise(picks.new_full((len(picks),), step.ids.shape[1]), asked)
        return bare, (-bare - usual[:, None]) * ~step.in_opening()[:, None]

    def _read_last_token(self, step: Step, vectors: Tensor) -> _Tally:
        """Take in the token just drawn."""
        rows, live = step.index, step.live[:, None]
        if not (length := step.ids.shape[1]):
            # A batch that ran out of memory starts again.
            self.evidence[rows], self.pooled[rows] = 0, 0
            return _Tally(torch.zeros_like(self.asked[rows]), self.asked.new_zeros(len(rows)))
        offer, tally = (
            _Offer(*map(step.follow, self._offer)),
            _Tally(*map(step.follow, self._tally)),
        )
        drawn = (offer.tokens == step.ids[:, -1:]) & live
        news = (offer.ratios * drawn[:, None]).sum(2)
        self.evidence[rows] += news
        change = (self.terms.head.standardise(vectors) - self.pooled[rows]) / length
        self.pooled[rows] += torch.where(live, change, 0)
        recent = self.settings.memory * tally.recent + news
        return _Tally(recent, tally.excess + (offer.excesses * drawn).sum(1))
