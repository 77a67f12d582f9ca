"""fluent: tune the backbone on the table, and decode against near misses of the asked combination.

For each aspect i, the rival c_i' is the asked combination c with another attribute in that aspect.
A token t after the text x is evidence r_i(t) = log p(t | x, c) - log p(t | x, c_i') for the asked
attribute, and e_i sums that evidence over x. The next token is drawn from

    log p(t | x, c) + sum over i of (s_i - 1) [log sigmoid(e_i + r_i(t)) - log sigmoid(e_i)]

among the tokens that are plausible under c, where s_i is the aspect's strength.
"""

import math
import random
from collections.abc import Sequence
from functools import cached_property

import torch
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from mctg.core.grid import Combination
from mctg.core.settings import GenerationSettings
from mctg.data.corpus import Corpus
from mctg.lm.choosing import top_k
from mctg.lm.prefix import Prefix
from mctg.lm.sampler import Request, Step, sample
from mctg.lm.stream import Stream
from mctg.methods.guidance import aspect_strengths, guide_within_kinds, token_kinds
from mctg.methods.joint import JointMethod
from mctg.training import schedule
from mctg.training.joint import Examples, JointSettings
from mctg.training.loop import Session, Stats

_CANDIDATES = 200
_PART = "\N{REPLACEMENT CHARACTER}"  # What a part of a character decodes to.


class FluentSettings(JointSettings):
    learning_rate: float = Field(5e-4, gt=0, description="peak rate of AdamW")
    epochs: int = Field(3, ge=1, description="passes over the text")
    max_updates: int = Field(200, ge=0, description="cap on updates; 0 is none")
    lora_rank: int = Field(16, ge=0, description="of the adapter; 0 tunes every weight")
    lora_alpha: float = Field(128.0, gt=0, description="the adapter is scaled by alpha / rank")
    strength: float = Field(4.0, ge=0, description="0 is no control, 1 as trained, more guides")
    strengths: dict[str, NonNegativeFloat] = Field(default_factory=dict, description="by aspect")
    memory: float = Field(0.9, ge=0, le=1, description="evidence kept from one token to the next")
    plausible: float = Field(0.07, ge=0, le=1, description="least chance, against the likeliest")


class Fluent(JointMethod):
    """Tune an adapter on labelled text, and decode against the nearest wrong combinations."""

    Settings = FluentSettings
    decoding_settings = ("strength", "strengths", "memory", "plausible")
    partial_combinations = True
    reads_descriptions = True
    max_rows = 128  # Each has a further row of the cache for every aspect.

    def build(self) -> None:
        self.backbone.requires_grad_(True)

    def check(self, generation: GenerationSettings) -> None:
        super().check(generation)
        self.strengths()

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        self.state["seen"] = [list(cell) for cell in corpus.cells]
        used = sorted({token for text in self.encode(corpus.texts) for token in text})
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

    def request_prefix(self, requests: Sequence[Request]) -> Prefix:
        prefix, rows = self.shared_prefix([self.completed(request) for request in requests])
        return prefix.select(rows)

    def write(self, requests: Sequence[Request], generation: GenerationSettings) -> list[str]:
        steering = (self.request_prefix, _Contrast(self).scores, self.max_rows)
        texts = sample(self.backbone, requests, generation, *steering)
        return [self.backbone.decode(tokens) for tokens in texts]

    def strengths(self) -> list[float]:
        return aspect_strengths(self.grid, self.settings.strength, self.settings.strengths)

    def completed(self, request: Request) -> Combination:
        """The request's combination, with each open aspect taken from a nearest seen one. An
        aspect with a strength s under 1 is left open in a share 1 - s of the texts."""
        rng = random.Random(request.key)
        pairs = zip(request.combination, self.strengths())
        asked = [attribute if rng.random() < strength else "" for attribute, strength in pairs]
        nearest = self._nearest(asked, self._seen, rng)
        return tuple(attribute or other for attribute, other in zip(asked, nearest))

    def rival(self, request: Request, aspect: int) -> Combination:
        """A text for an unseen combination drifts to the seen ones nearest to it, so those lend
        the wrong attribute."""
        asked, rng = self.completed(request), random.Random(request.key + 1 + aspect)
        others = [cell for cell in self._seen if cell[aspect] != asked[aspect]] or [asked]
        return (*asked[:aspect], self._nearest(asked, others, rng)[aspect], *asked[aspect + 1 :])

    @cached_property
    def kinds(self) -> Tensor:
        """[token]: as `token_kinds` has them."""
        ends = torch.isin(torch.arange(len(self._pieces)), torch.tensor(self.backbone.ends))
        return token_kinds(self._pieces, ends.to(self.backbone.device))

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
    def _seen(self) -> list[Sequence[str]]:
        return self.state.get("seen") or list(self.grid.combinations())

    @staticmethod
    def _nearest(
        asked: Sequence[str], cells: Sequence[Sequence[str]], rng: random.Random
    ) -> Sequence[str]:
        shared = [sum(map(str.__eq__, asked, cell)) for cell in cells]
        most = max(shared)
        return rng.choice([cell for cell, count in zip(cells, shared) if count == most])


class _Contrast:
    """Follows each text under its rivals too. Its tensors are [row, guided aspect, ...]."""

    rivals: Stream
    weights: Tensor
    evidence: Tensor
    log_q: Tensor
    """The last step's log-probabilities under the rivals, and `log_p` those under the asked."""
    log_p: Tensor

    def __init__(self, method: Fluent) -> None:
        self.method, self.backbone, self.settings = method, method.backbone, method.settings
        self.guided = {i: s - 1 for i, s in enumerate(method.strengths()) if s > 1}

    def scores(self, step: Step) -> Tensor:
        log_p = self.backbone.logits(step.hidden).log_softmax(1)
        likeliest, tokens = top_k(log_p.masked_fill(self.method.banned, -1e4), _CANDIDATES)
        bonus = torch.zeros_like(likeliest)
        if self.guided:
            inputs = self._advance(step) if step.ids.shape[1] else self._start(step)
            hidden = self.rivals.feed(inputs[:, None]).last_hidden_state[:, 0]
            self.log_p = log_p
            self.log_q = (
                self.backbone.logits(hidden).log_softmax(1).unflatten(0, self.weights.shape)
            )
            ratios = likeliest[:, None] - self.log_q.take_along_dim(tokens[:, None], 2)
            # log sigmoid has a ceiling, so a text that shows an attribute earns nothing by piling
            # up more signs of it. The term for the text so far is the same for every token.
            gains = functional.logsigmoid(self.evidence[..., None] + ratios)
            bonus = (self.weights[..., None] * gains).sum(1)
        kinds = self.method.kinds[tokens]
        guided = guide_within_kinds(likeliest, bonus, kinds, self.settings.plausible)
        return torch.full_like(log_p, -math.inf).scatter_(1, tokens, guided)

    def _start(self, step: Step) -> Tensor:
        rivals = [self.method.rival(r, aspect) for r in step.requests for aspect in self.guided]
        shared, rows = self.method.shared_prefix(rivals)
        prefix = shared.select(rows)
        self.rivals = Stream(self.backbone.body, prefix, step.settings.max_tokens)
        weights = [
            [w if r.combination[i] else 0 for i, w in self.guided.items()] for r in step.requests
        ]
        self.weights = step.hidden.new_tensor(weights)
        self.evidence = torch.zeros_like(self.weights)
        return prefix.lead

    def _advance(self, step: Step) -> Tensor:
        """Take in the token just drawn, and return it as each rival's next input."""
        width = len(self.guided)
        rows = step.follow(torch.arange(len(self.log_p), device=step.ids.device))
        if step.kept is not None:
            self.rivals.keep((rows[:, None] * width + torch.arange(width).to(rows)).flatten())
        drawn = step.ids[:, -1]
        ratios = self.log_p[rows, drawn][:, None] - self.log_q[rows, :, drawn]
        self.weights = step.follow(self.weights)
        self.evidence = self.settings.memory * step.follow(self.evidence) + ratios
        return step.inputs.repeat_interleave(width, 0)
