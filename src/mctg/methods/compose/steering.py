"""From additive terms to the scores of the next token."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.grid import Grid
from mctg.lm.cpu.kernels import linear
from mctg.lm.layers import head_nll
from mctg.lm.sampler import Step
from mctg.lm.states import joined
from mctg.methods.compose.attribution import Attribution
from mctg.methods.compose.head import AdditiveHead, ComposeSettings, centring
from mctg.methods.compose.states import States
from mctg.methods.draft_classifier import log_chances
from mctg.methods.guidance import guide_within_kinds

_CANDIDATES = 200
_FLOATS_AT_ONCE = 2**25

_STAGES = 8
_SAMPLED_POSITIONS = 16_384
_RIDGE = 10.0


class Terms:
    """The asked terms are summed for every token, and kept apart only for the likeliest."""

    def __init__(
        self, head: AdditiveHead, output: Tensor, centring: Tensor, attribution: Attribution | None
    ) -> None:
        self.head, self.output = head, output
        self.centring, self.attribution = centring, attribution
        self.directions = linear(output, head.directions.detach().flatten(0, 1)).unflatten(
            1, head.directions.shape[:2]
        )
        """[token, attribute, 1 + rank]."""
        if attribution is not None:
            self._directions_of = self.directions.permute(1, 2, 0).contiguous()
            self._mixing_of = attribution.mixing.permute(2, 1, 0).contiguous()

    @property
    def most_rows(self) -> int:
        """How many texts can be written at once within a fixed amount of memory."""
        tokens, attributes, codes = self.directions.shape
        return max(1, _FLOATS_AT_ONCE // (tokens + _CANDIDATES * attributes * (codes + attributes)))

    def __call__(self, vectors: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The likeliest tokens under [row, attribute] `weights`: their [row, candidate]
        log-probabilities, their places in the vocabulary, and their [row, attribute, candidate]
        terms."""
        adapted, codes = self.head(vectors)
        logits = self._with_terms(linear(adapted, self.output).float(), codes, weights)
        log_p, picks = logits.log_softmax(1).topk(min(_CANDIDATES, logits.shape[1]))
        terms = (self.directions[picks] * codes[:, None]).sum(3)
        if self.attribution is None:
            terms = terms @ self.centring
        else:
            mixed = (self.attribution.mixing[picks] * terms[:, :, None]).sum(3)
            terms = (mixed + self.attribution.offset[picks])[..., :-1]
        return log_p, picks, terms.float().transpose(1, 2)

    def _with_terms(self, logits: Tensor, codes: Tensor, weights: Tensor) -> Tensor:
        if self.attribution is None:
            weighted = codes * (weights @ self.centring)[..., None]
            return logits.add_(linear(weighted.flatten(1), self.directions.flatten(1)))
        # The attribution's last effect is the one that every combination has.
        weights = functional.pad(weights, (0, 1), value=1)
        logits += weights @ self.attribution.offset.T
        for code, directions, mixing in zip(codes.unbind(1), self._directions_of, self._mixing_of):
            logits.addcmul_(torch.mm(code, directions).float(), torch.mm(weights, mixing).float())
        return logits


class UsualSurprise(nn.Module):
    """A token's expected NLL: a level for its place in the text, plus a term for each attribute."""

    weight: Tensor

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        self.register_buffer("weight", torch.zeros(1 + _STAGES + sum(grid.shape)))

    def fit(
        self, states: States, rows: Tensor, output: Tensor, targets: Tensor, labels: Tensor
    ) -> None:
        """From some `rows` of `states`. `targets` index `output`, and `labels` has a row a text."""
        if not len(rows):
            return
        rows = rows[:: max(1, len(rows) // _SAMPLED_POSITIONS)]
        nll = [
            head_nll(states.vectors[part, : output.shape[1]].float(), output, targets[part])
            for part in rows.split(1024)
        ]
        x = self._features(states.place[rows], labels[states.text[rows]]).cpu().double()
        y = torch.cat(nll).cpu().double()
        weight = torch.linalg.solve(x.T @ x + _RIDGE * torch.eye(x.shape[1]), x.T @ (y - y.mean()))
        weight[0] += y.mean()
        self.weight.copy_(weight)

    def forward(self, places: Tensor, labels: Tensor) -> Tensor:
        return (self._features(places, labels) * self.weight).sum(1)

    def _features(self, places: Tensor, labels: Tensor) -> Tensor:
        stages = (places + 1).log2().long().clamp(max=_STAGES - 1)
        parts = [functional.one_hot(stages, _STAGES), labels @ centring(self.grid).to(labels)]
        return functional.pad(torch.cat([part.float() for part in parts], 1), (1, 0), value=1)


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
