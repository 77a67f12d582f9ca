"""From additive terms to the scores of the next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mctg.lm.kernels import linear
from mctg.lm.sampler import Step
from mctg.methods.compose.settings import ComposeSettings
from mctg.methods.compose.surprise import UsualSurprise
from mctg.methods.compose.terms import Terms
from mctg.methods.drafts.guide import log_chances
from mctg.methods.reading import joined


def token_kinds(texts: Sequence[str], is_end: Tensor) -> Tensor:
    """0 starts a word, 1 goes on with one, 2 is punctuation or spacing, 3 is the end token."""
    words = [any(c.isalnum() or c == "\N{REPLACEMENT CHARACTER}" for c in text) for text in texts]
    kinds = [int(not text[0].isspace()) if word else 2 for text, word in zip(texts, words)]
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


@dataclass(frozen=True)
class Parts:
    """What every round of drafts needs of a trained compose."""

    terms: Terms
    vocabulary: Tensor
    kinds: Tensor
    usual_surprise: UsualSurprise


class Steering:
    """The state of one round of drafts.

    The terms make a classifier too: by Bayes' rule, each token is evidence for the attributes
    under which it is likelier. Guidance adds the log-probability of the asked attribute after a
    token. That has a ceiling, so once a text shows an attribute, guidance only keeps it from being
    undone, and piling up marker words earns nothing.
    """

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
        recent = self._read_last_token(step, rows, vectors)
        weights = self.weights[rows]
        log_p, picks, terms = self.terms(vectors, weights)
        tokens = self.parts.vocabulary[picks]
        # Each attribute in turn takes the place of the asked one in its aspect.
        aspects = zip(terms.split(list(self.shape), 1), weights.split(list(self.shape), 1))
        swapped = torch.cat(
            [part - (part * w[..., None]).sum(1, keepdim=True) for part, w in aspects], 1
        )
        ratios = (log_p[:, None] + swapped).log_softmax(2) - log_p.log_softmax(1)[:, None]
        step.memory.update(tokens=tokens, ratios=ratios)

        asked = self.asked[rows]
        gains = log_chances(recent[..., None] + ratios, asked, self.shape)
        gains -= log_chances(recent, asked, self.shape)[..., None]
        # Saying a word again can count against it, but never for it.
        said = (tokens[..., None] == step.ids[:, None]).any(2)
        gains = torch.where(said[:, None], gains.clamp(max=0), gains)
        # At full strength from the start, all texts would open with the same few telling words.
        share = min(1, (step.ids.shape[1] + 1) / self.settings.ramp)
        bonus = share * (self.guidance[:, None] * gains).sum(1) + self._pace(step, asked, picks)
        guided = guide_within_kinds(log_p, bonus, self.parts.kinds[picks], self.settings.plausible)
        return log_p.new_full((len(rows), size), -math.inf).scatter_(1, tokens, guided)

    def _pace(self, step: Step, asked: Tensor, picks: Tensor) -> Tensor:
        """[row, candidate]: leans on the bare backbone while a text is more surprising to it than
        seen text is. Guidance on its own drops the small words, which show no attribute."""
        logits = linear(step.hidden.float(), self.terms.output).float()
        bare = logits.log_softmax(1).gather(1, picks)
        usual = self.parts.usual_surprise(picks.new_full((len(picks),), step.ids.shape[1]), asked)
        step.memory["excesses"] = (-bare - usual[:, None]) * ~step.in_opening()[:, None]
        excess = step.memory.setdefault("excess", torch.zeros_like(usual))
        lean = (self.settings.pacing * excess).clamp(0, 1) * self.guidance.any()
        return lean[:, None] * bare

    def _read_last_token(self, step: Step, rows: Tensor, vectors: Tensor) -> Tensor:
        """Take in the token just chosen, and return the evidence with older tokens faded."""
        if length := step.ids.shape[1]:
            live = step.live[:, None]
            chosen = (step.memory["tokens"] == step.ids[:, -1:]) & live
            step.memory["excess"] += (step.memory["excesses"] * chosen).sum(1)
            news = (step.memory["ratios"] * chosen[:, None]).sum(2)
            self.evidence[rows] += news
            change = (self.terms.head.standardise(vectors) - self.pooled[rows]) / length
            self.pooled[rows] += torch.where(live, change, 0)
            step.memory["recent"] = self.settings.memory * step.memory["recent"] + news
        else:  # A batch that ran out of memory starts again.
            self.evidence[rows], self.pooled[rows] = 0, 0
        return step.memory.setdefault("recent", torch.zeros_like(self.asked[rows]))
