"""fluent: tune the backbone on the table, and decode against near misses of the asked combination.

For each aspect i, the rival c_i' is the asked combination c with another attribute in that aspect.
A token t after the text x is evidence r_i(t) = log p(t | x, c) - log p(t | x, c_i') for the asked
attribute, and e_i sums that evidence over x. The next token is drawn from

    log p(t | x, c) + sum over i of (s_i - 1) [log sigmoid(e_i + r_i(t)) - log sigmoid(e_i)]

among the tokens that are plausible under c, where s_i is the aspect's strength. The model is
unreliable for a combination that it never saw, so there log p is a signed sum over seen ones.
"""

import math
import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat
from scipy.optimize import LinearConstraint, milp
from torch import Tensor
from torch.nn import functional

from mctg.core.grid import Combination, distance, nearest
from mctg.core.settings import GenerationSettings
from mctg.data.corpus import Corpus
from mctg.lm.batches import Tokens
from mctg.lm.prefix import Prefix
from mctg.lm.sampler import Request, Step, sample, top_k
from mctg.lm.stream import Stream, without_gaps
from mctg.methods.drafts import DraftPolicy
from mctg.methods.guidance import aspect_strengths, guide_within_kinds, token_kinds
from mctg.methods.joint import JointMethod
from mctg.training import schedule
from mctg.training.examples import Examples, JointSettings
from mctg.training.loop import Session, Stats

_CANDIDATES = 200
_LEAST_BATCH = 16
_OPENING_TOKENS = 5
_PART = "\N{REPLACEMENT CHARACTER}"  # What a part of a character decodes to.

_COMMON_TOKENS = 12
_REAL_SHARE = 0.8

Weights = dict[Combination, float]

_NEAREST = 64
_REUSED_COST = 0.01


class FluentSettings(JointSettings):
    learning_rate: float = Field(5e-4, gt=0, description="peak rate of AdamW")
    epochs: int = Field(3, ge=1, description="passes over the text")
    max_updates: int = Field(200, ge=0, description="cap on updates; 0 is none")
    lora_rank: int = Field(16, ge=0, description="of the adapter; 0 tunes every weight")
    lora_alpha: float = Field(128.0, gt=0, description="the adapter is scaled by alpha / rank")
    strength: float = Field(3.0, ge=0, description="0 is no control, 1 as trained, more guides")
    strengths: dict[str, NonNegativeFloat] = Field(default_factory=dict, description="by aspect")
    memory: float = Field(0.9, ge=0, le=1, description="evidence kept from one token to the next")
    plausible: float = Field(0.1, ge=0, le=1, description="least chance, against the likeliest")
    plausible_at_first: float = Field(0.01, ge=0, le=1, description="the same for the first token")
    analogy: float = Field(0.5, ge=0, le=1, description="trust in seen cells over an unseen prompt")
    confidence: float = Field(0.7, gt=0, le=1, description="a draft this likely right is taken")
    rambling: float = Field(3.0, ge=0, description="penalty on a repetitive or cut-off draft")


class Fluent(JointMethod):
    """Tune an adapter on labelled text, and decode against the nearest wrong combinations."""

    Settings = FluentSettings
    decoding_settings = (
        *("strength", "strengths", "memory"),
        *("plausible", "plausible_at_first", "analogy", "confidence", "rambling"),
    )
    draft_settings = ("confidence", "rambling")
    partial_combinations = True
    reads_descriptions = True

    def build(self) -> None:
        self.backbone.requires_grad_(True)

    def check(self, generation: GenerationSettings) -> None:
        super().check(generation)
        self.strengths()

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        self.state["seen"] = [list(cell) for cell in corpus.cells]
        texts = self.backbone.encode(corpus.texts, self.settings.max_tokens)
        self.state["repetition"] = asdict(Repetition.of(texts))
        used = sorted({token for text in texts for token in text})
        self.state["whole_characters"] = _PART not in "".join(self.backbone.pieces(used))
        return super().fit(corpus, session)

    def _epoch(self, examples: Examples, rng: Generator) -> list[schedule.Rows]:
        lengths = [len(text) for text in examples.tokens]
        return schedule.similar_lengths(lengths, self.settings.batch_size, rng)

    def prompt(self, combination: Combination) -> str:
        names = [aspect.replace("_", " ") for aspect in self.grid.aspects]
        return ", ".join(map("{}: {}".format, names, self.grid.words(combination))) + "\n"

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        prompts = [self.prompt(combination) for combination in combinations]
        return self.backbone.token_prefix(self.backbone.encode(prompts))

    def write(self, requests: Sequence[Request], generation: GenerationSettings) -> list[str]:
        contrast = _Contrast(self, {request: self.mixtures(request) for request in requests})
        rows = self.max_rows // contrast.width
        steering = (contrast.prefix, contrast.scores, rows, contrast.width)
        texts = sample(self.backbone, requests, generation, *steering)
        return [self.backbone.decode(tokens) for tokens in texts]

    def _drafting(self, generation: GenerationSettings) -> DraftPolicy:
        repetition = Repetition(**self.state["repetition"])
        cost: float = self.settings.rambling

        def penalty(text: str) -> float:
            [tokens] = self.backbone.encode([text])
            cut_off = generation.stop_at_end and len(tokens) >= generation.max_tokens
            return cost * sum([cut_off, repetition.excessive(tokens)])

        return DraftPolicy(self.settings.confidence, _LEAST_BATCH, penalty)

    def strengths(self) -> list[float]:
        return aspect_strengths(self.grid, self.settings.strength, self.settings.strengths)

    def completed(self, request: Request) -> Combination:
        """The request's combination, with each open aspect taken from a nearest seen one. An
        aspect with a strength s under 1 is left open in a share 1 - s of the texts."""
        rng = random.Random(request.key)
        pairs = zip(request.combination, self.strengths())
        asked = [attribute if rng.random() < strength else "" for attribute, strength in pairs]
        lender = rng.choice(nearest(asked, self._seen))
        return tuple(attribute or other for attribute, other in zip(asked, lender))

    def mixtures(self, request: Request) -> list[Weights]:
        """The prompts that stand for the asked combination, and for each guided aspect's rival."""
        asked, rng = self.completed(request), random.Random(request.key + 1)
        share, guided = self.settings.analogy, [i for i, s in enumerate(self.strengths()) if s > 1]
        own = as_sum(asked, self._seen, rng) if share and asked not in self._seen else None
        rivals = [self._rival(asked, aspect, list(own or ()), rng) for aspect in guided]
        if own is None:
            return [{cell: 1} for cell in [asked, *rivals]]
        blend = {cell: share * weight for cell, weight in own.items()} | {asked: 1 - share}
        sums, used = [own if share == 1 else blend], set(own)
        for rival in rivals:
            sums.append(as_sum(rival, self._seen, rng, used) or {rival: 1})
            used |= sums[-1].keys()
        return sums

    def _rival(
        self, asked: Combination, aspect: int, lenders: Sequence[Combination], rng: random.Random
    ) -> Combination:
        """A text for an unseen combination drifts to the seen ones that it is made from, or else
        to the nearest, so those lend the wrong attribute."""
        near, seen = ([c for c in cs if c[aspect] != asked[aspect]] for cs in (lenders, self._seen))
        wrong = rng.choice(nearest(asked, near or seen or [asked]))[aspect]
        return (*asked[:aspect], wrong, *asked[aspect + 1 :])

    @cached_property
    def kinds(self) -> Tensor:
        """[token]: as `token_kinds` has them, but with all pieces of words as one kind."""
        ends = torch.isin(torch.arange(len(self._pieces)), torch.tensor(self.backbone.ends))
        return token_kinds(self._pieces, ends.to(self.backbone.device)).clamp(min=1)

    @cached_property
    def banned(self) -> Tensor:
        """[token]: the parts of characters, unless the corpus has a character that needs them."""
        whole = self.state.get("whole_characters", False)
        return torch.tensor([whole and _PART in p for p in self._pieces]).to(self.backbone.device)

    @cached_property
    def _pieces(self) -> list[str]:
        """A model may have more rows than it has tokens."""
        size = len(self.backbone.model.get_output_embeddings().weight)
        pieces = self.backbone.pieces(range(min(size, len(self.backbone.tokenizer))))
        return pieces + [""] * (size - len(pieces))

    @property
    def _seen(self) -> list[Combination]:
        return [tuple(cell) for cell in self.state.get("seen") or self.grid.combinations()]


class _Contrast:
    """Follows each text under every prompt that its mixtures name. The sampler holds the first."""

    others: Stream
    owners: Tensor
    """[row of `others`]: the text that it follows. Texts differ in their numbers of prompts."""
    places: Tensor
    """[row of `others`]: which of that text's prompts it has."""
    mixing: Tensor
    """[row, the asked combination and then its rivals, prompt]."""
    weights: Tensor
    """[row, guided aspect], as is `evidence`."""
    evidence: Tensor
    log_p: Tensor
    """[row, the asked combination and then its rivals, token], at the last step."""

    def __init__(self, method: Fluent, mixtures: Mapping[Request, Sequence[Weights]]) -> None:
        self.method, self.backbone, self.settings = method, method.backbone, method.settings
        self.guided = {i: s - 1 for i, s in enumerate(method.strengths()) if s > 1}
        self.mixtures = mixtures
        self.cells = {r: list(dict.fromkeys(chain(*each))) for r, each in mixtures.items()}
        self.width = max(map(len, self.cells.values()), default=1)

    def prefix(self, requests: Sequence[Request]) -> Prefix:
        return self._prefix([self.cells[request][0] for request in requests])

    def scores(self, step: Step) -> Tensor:
        inputs = self._advance(step) if step.ids.shape[1] else self._start(step)
        states = functional.pad(step.hidden[:, None], (0, 0, 0, self.width - 1))
        if len(self.owners):
            others = self.others.feed(inputs[:, None]).last_hidden_state[:, 0]
            states[self.owners, self.places] = others
        # Logits are linear in the last state, so a sum of states is a sum of log-probabilities.
        self.log_p = self.backbone.logits(self.mixing @ states).log_softmax(2)
        allowed = self.log_p[:, 0].masked_fill(self.method.banned, -1e4)
        likeliest, tokens = top_k(allowed, _CANDIDATES)
        ratios = likeliest[:, None] - self.log_p[:, 1:].take_along_dim(tokens[:, None], 2)
        # log sigmoid has a ceiling, so a text that shows an attribute earns nothing by piling up
        # more signs of it. The term for the text so far is the same for every token.
        gains = functional.logsigmoid(self.evidence[..., None] + ratios)
        bonus = (self.weights[..., None] * gains).sum(1)
        late = min(1, step.ids.shape[1] / _OPENING_TOKENS)
        plausible = self.settings.plausible**late * self.settings.plausible_at_first ** (1 - late)
        guided = guide_within_kinds(likeliest, bonus, self.method.kinds[tokens], plausible)
        return torch.full_like(self.log_p[:, 0], -math.inf).scatter_(1, tokens, guided)

    def _prefix(self, cells: Sequence[Combination]) -> Prefix:
        shared, rows = self.method.shared_prefix(cells)
        return shared.select(rows)

    def _start(self, step: Step) -> Tensor:
        mixing, others = [], []
        for row, request in enumerate(step.requests):
            cells = self.cells[request]
            spare = self.width - len(cells)
            mixing += [[[m.get(c, 0) for c in cells] + [0] * spare for m in self.mixtures[request]]]
            others += [(row, place, cells[place]) for place in range(1, len(cells))]
        self.mixing = step.hidden.new_tensor(mixing)
        self.weights = step.hidden.new_tensor(
            [[w if r.combination[i] else 0 for i, w in self.guided.items()] for r in step.requests]
        )
        self.evidence = torch.zeros_like(self.weights)
        self.owners, self.places = (step.ids.new_tensor([o[i] for o in others]) for i in (0, 1))
        if not others:
            return step.inputs
        prefix = self._prefix([cell for *_, cell in others])
        self.others = Stream(self.backbone.body, prefix, step.settings.max_tokens)
        return prefix.lead

    def _advance(self, step: Step) -> Tensor:
        """Take in the token just drawn, and return it as the next input after each other prompt."""
        rows = step.follow(torch.arange(len(self.log_p), device=step.ids.device))
        if step.kept is not None and len(self.owners):
            moved_to = rows.new_full([len(self.log_p)], -1)
            moved_to[rows] = torch.arange(len(rows), device=rows.device)
            kept = rows.new_tensor(without_gaps((moved_to[self.owners] >= 0).tolist()))
            self.owners, self.places = moved_to[self.owners[kept]], self.places[kept]
            self.others.keep(kept)
        drawn = self.log_p[rows, :, step.ids[:, -1]]
        self.mixing, self.weights = step.follow(self.mixing), step.follow(self.weights)
        remembered = self.settings.memory * step.follow(self.evidence)
        self.evidence = remembered + drawn[:, :1] - drawn[:, 1:]
        return step.inputs[self.owners]


@dataclass(frozen=True)
class Repetition:
    """A small model that loses the thread says things twice. This tells such drafts apart."""

    common: Sequence[int]
    """The corpus's commonest tokens, which any text may repeat."""
    limit: float
    """Most real texts repeat no greater share of their other tokens."""

    @classmethod
    def of(cls, texts: Sequence[Tokens]) -> "Repetition":
        counts = Counter(token for text in texts for token in text)
        common = [token for token, _ in counts.most_common(_COMMON_TOKENS)]
        shares = [cls(common, 0).share(text) for text in texts]
        return cls(common, float(np.quantile(shares, _REAL_SHARE)))

    def share(self, text: Tokens) -> float:
        others = [token for token in text if token not in self.common]
        return 1 - len(set(others)) / len(others) if others else 0

    def excessive(self, text: Tokens) -> bool:
        return self.share(text) > self.limit


def as_sum(
    asked: Combination,
    seen: Sequence[Combination],
    rng: random.Random,
    reuse: Collection[Combination] = (),
) -> Weights | None:
    """Small weights on few `seen` combinations whose attributes add up to those of `asked`, or
    None if there are none. Near combinations are preferred, and those in `reuse` most of all.

    (hotels, confirm) = (hotels, offer) + (events, confirm) - (events, offer), because both sides
    have the same attributes once those of opposite sign cancel.
    """
    costs = {
        cell: (_REUSED_COST if cell in reuse else 1) * (1 + distance(asked, cell) + rng.random())
        for cell in seen
    }
    ranked = sorted(costs, key=costs.__getitem__)
    return _solve(asked, ranked[:_NEAREST], costs) or _solve(asked, ranked, costs)


def _solve(asked: Combination, cells: Sequence[Combination], costs: Weights) -> Weights | None:
    """Minimise the sum of cost * |weight|, as a linear programme in each weight's two signs."""
    attributes = sorted({pair for cell in [asked, *cells] for pair in enumerate(cell)})
    has = np.array([[cell[i] == name for cell in [asked, *cells]] for i, name in attributes], float)
    both_signs = np.hstack([has[:, 1:], -has[:, 1:]])
    adds_up = LinearConstraint(both_signs, has[:, 0], has[:, 0])
    found = milp(2 * [costs[cell] for cell in cells], constraints=adds_up)  # It starts quickest.
    if not found.success:
        return None
    weights = np.subtract(*found.x.reshape(2, -1)).round(6).tolist()
    return {cell: weight for cell, weight in zip(cells, weights) if weight}
