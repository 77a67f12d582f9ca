"""In-context learning: an instruction and demonstrations, in a prompt of our own wording."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from mctg.chat.client import SAMPLING, Endpoint, check_url, client_library
from mctg.core.grid import Combination, by_nearness, by_turns
from mctg.core.settings import FrozenSettings, GenerationSettings
from mctg.data.corpus import Corpus
from mctg.lm.prefix import Prefix
from mctg.lm.sampler import Request, Step
from mctg.methods.contract import Method
from mctg.training.loop import Session

_INSTRUCTION = (
    "Each example is a line of attributes, then a text that has them. "
    "Write one new text for the last line. Reply with the text alone."
)


class InContextSettings(FrozenSettings):
    shots: int = Field(8, ge=0, description="demonstrations in a prompt")
    endpoint: str = Field("", description="base URL of an OpenAI-compatible API; empty is local")
    endpoint_model: str = Field("", description="the model to ask there")
    timeout: float = Field(60, gt=0, description="seconds a request")
    retries: int = Field(5, ge=0, description="further tries, with back-off")
    concurrency: int = Field(16, ge=1, description="the most requests in flight")
    rows_per_request: int = Field(20, ge=1, description="texts that `fill` asks for at a time")

    @model_validator(mode="after")
    def _endpoint_is_whole(self) -> Self:
        if bool(self.endpoint) != bool(self.endpoint_model):
            raise ValueError("give both endpoint and endpoint_model, or neither")
        if self.endpoint:
            check_url(self.endpoint)
        return self

    def api(self) -> Endpoint:
        where = (self.endpoint, self.endpoint_model)
        return Endpoint(*where, self.timeout, self.retries, self.concurrency)


class InContext(Method):
    """Prompt a local model or an API with demonstrations from the seen combinations."""

    Settings = InContextSettings
    decoding_settings = ("timeout", "retries", "concurrency", "rows_per_request")
    reads_descriptions = True

    def fit(self, corpus: Corpus, session: Session) -> None:
        rng, corpus = np.random.default_rng(session.seed), corpus.real
        self.state["demonstrations"] = [
            [
                list(cell),
                [
                    self._one_line(corpus.texts[row])
                    for row in rng.permutation(rows)[: self.settings.shots]
                ],
            ]
            for cell, rows in corpus.rows_by_combination().items()
        ]

    def demonstrations(self, wanted: Combination) -> list[tuple[Combination, str]]:
        """Texts of the closest seen combinations, by turns, with the closest of all last."""
        stored = {tuple(cell): texts for cell, texts in self.state.get("demonstrations", [])}
        ranked = by_nearness(wanted, stored)
        # The closest cell for each attribute goes first, so that few shots still show them all.
        carriers = [next((c for c in ranked if c[i] == a), None) for i, a in enumerate(wanted)]
        cells = [cell for cell in dict.fromkeys([*carriers, *ranked]) if cell]
        shots = by_turns([(c, text) for text in stored[c]] for c in cells)[: self.settings.shots]
        return sorted(shots, key=lambda shot: -ranked.index(shot[0]))

    def prompt(self, wanted: Combination) -> str:
        shown = [f"{self._labels(cell)}\n{text}" for cell, text in self.demonstrations(wanted)]
        return "\n\n".join([_INSTRUCTION, *shown, f"{self._labels(wanted)}\n"])

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        return self.backbone.chat_prefix([self.prompt(c) for c in combinations])

    def next_logits(self, step: Step) -> Tensor:
        """A demonstration ends at a line break, so here a line break ends the text."""
        logits = self.backbone.logits(step.hidden)
        if step.settings.stop_at_end:
            ending = logits[:, self._line_breaks].logsumexp(1)
            logits[:, self._line_breaks] = -math.inf
            logits[:, self.backbone.end] = ending
        return logits

    def write(self, requests: Sequence[Request], generation: GenerationSettings) -> list[str]:
        settings = self.settings
        if not settings.endpoint:
            return super().write(requests, generation)
        prompts = {c: self.prompt(c) for c in {request.combination for request in requests}}
        openings = [request.opening.rstrip() for request in requests]
        sampling = generation.model_dump(include=SAMPLING)
        questions = [
            (
                prompts[r.combination] + (f"\nBegin the text with: {opening}" if opening else ""),
                sampling | {"seed": r.key % 2**31},
            )
            for r, opening in zip(requests, openings)
        ]
        pairs = zip(openings, settings.api().ask(questions))
        return [text if text.startswith(start) else f"{start} {text}" for start, text in pairs]

    def check(self, generation: GenerationSettings) -> None:
        if self.settings.endpoint:
            client_library()
            return
        super().check(generation)
        first = tuple(names[0] for names in self.grid.aspects.values())
        instruction, labels = map(len, self.backbone.encode([_INSTRUCTION, self._labels(first)]))
        shots = self.settings.shots * (labels + self.settings.max_tokens + 3)
        self.backbone.check_context(instruction + shots + labels, generation.max_tokens)

    @cached_property
    def _line_breaks(self) -> Tensor:
        pieces = self.backbone.pieces(range(len(self.backbone.tokenizer)))
        tokens = {token for token, piece in enumerate(pieces) if "\n" in piece}
        return torch.tensor(sorted({*tokens, self.backbone.end}), device=self.backbone.device)

    def _labels(self, combination: Combination) -> str:
        return "; ".join(map("{}: {}".format, self.grid.aspects, self.grid.words(combination)))

    def _one_line(self, text: str) -> str:
        [tokens] = self.backbone.encode([" ".join(text.split())], self.settings.max_tokens)
        return self.backbone.decode(tokens)
