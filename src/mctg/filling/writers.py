"""The two kinds of writer: a generator on this machine, and a chat model behind an endpoint."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from mctg.core.grid import Grid
from mctg.core.hashing import derive_seed
from mctg.core.settings import GenerationSettings
from mctg.data.corpus import Corpus
from mctg.filling.journal import Answer, Ask, Journal
from mctg.filling.prompts import Prompts
from mctg.filling.replies import texts_in
from mctg.lm.endpoint import THINKING_TOKENS, Endpoint
from mctg.lm.sampler import Request
from mctg.methods.generator import Generator
from mctg.methods.in_context import InContextSettings

_BYTES_A_TOKEN = 4
_UNREADABLE_TRIES = 3


class Writer(Protocol):
    surplus: float
    """Good candidates to collect for each row that is needed, so that there is a choice."""
    strays: bool
    """Whether its texts make less sense the further they are from the table's wording."""

    @property
    def texts_an_ask(self) -> int: ...

    def prepare(self) -> None:
        """Do any training that is still to be done."""

    def answer(self, asks: Sequence[Ask], journal: Journal) -> None:
        """Record an answer to each ask, or to as many as a cap allows."""


@dataclass
class LocalWriter:
    make: Callable[[], Generator]
    grid: Grid
    """The table's. A saved generator may order or spell its aspects otherwise."""
    seed: int
    surplus: float = 3
    strays: bool = True
    texts_an_ask: int = 1

    @cached_property
    def generator(self) -> Generator:
        return self.make()

    def prepare(self) -> None:
        _ = self.generator

    def answer(self, asks: Sequence[Ask], journal: Journal) -> None:
        own = {cell: self.generator.grid.combination(self.grid.named(cell)) for cell, _ in asks}
        requests = [Request(own[cell], "", turn, self.seed) for cell, turn in asks]
        tidied = map(self._tidy, self.generator.write(requests))
        journal.record({ask: Answer([text] if text else []) for ask, text in zip(asks, tidied)})

    def _tidy(self, text: str) -> str:
        """A text that ran into the length limit goes back to its last sentence end. One that
        splits a character between tokens becomes empty."""
        [tokens] = self.generator.method.backbone.encode([text])
        if len(tokens) >= self.generator.recipe.generation.max_tokens:
            whole = re.match(r".*(?:[.!?](?=\s|$)|[\u3002\uff01\uff1f])", text, re.DOTALL)
            text = whole[0] if whole else text.rstrip("\N{REPLACEMENT CHARACTER}")
        return "" if "\N{REPLACEMENT CHARACTER}" in text else text.strip()


@dataclass(frozen=True)
class Caps:
    requests: int | None = None
    tokens: int | None = None


def usage(journal: Journal) -> dict[str, int]:
    """Of the whole job, so of interrupted runs too. Requests that failed are not counted."""
    tokens = sum(answer.tokens for answer in journal.answers.values())
    return {"requests": len(journal.answers), "tokens": tokens}


@dataclass
class EndpointWriter:
    corpus: Corpus
    settings: InContextSettings
    generation: GenerationSettings
    seed: int
    caps: Caps
    surplus: float = 1.2
    strays: bool = False
    _has_answered: bool = field(default=False, init=False)

    @property
    def texts_an_ask(self) -> int:
        return self.settings.rows_per_request

    def prepare(self) -> None:
        """A chat model needs no training."""

    def prompt(self, ask: Ask) -> str:
        return self._prompts.prompt(*ask, self.texts_an_ask)

    def expected_tokens(self, ask: Ask) -> int:
        return _tokens_in(self.prompt(ask)) + self.texts_an_ask * self._text_tokens

    def answer(self, asks: Sequence[Ask], journal: Journal) -> None:
        waiting, unreadable = list(asks), 0
        with self._endpoint.connect() as client:
            while wave := self._affordable(waiting, journal):
                # One request goes first, to find a wrong key or a refused option only once.
                wave = wave if self._has_answered else wave[:1]
                read = self._endpoint.concurrently(lambda a: self._ask(client, a, journal), wave)
                self._has_answered |= any(read)
                unreadable += read.count(False)
                if not self._has_answered and unreadable >= _UNREADABLE_TRIES:
                    raise self._endpoint.not_a_chat_api()
                waiting = [ask for ask in waiting if ask not in journal.answers]

    def _ask(self, client: Any, ask: Ask, journal: Journal) -> bool:
        """Whether the answer was a chat completion."""
        prompt = self.prompt(ask)
        options = self.generation.model_dump(include={"temperature", "top_p"})
        options |= {"max_tokens": self._reply_tokens, "seed": derive_seed(self.seed, ask) % 2**31}
        if reply := self._endpoint.reply(client, prompt, options):
            tokens = reply.tokens or _tokens_in(prompt + reply.text)
            journal.record({ask: Answer(texts_in(reply, self._multiline, self._bold), tokens)})
        elif self._has_answered:
            journal.record({ask: Answer([])})
        return reply is not None

    def _affordable(self, asks: Sequence[Ask], journal: Journal) -> Sequence[Ask]:
        """As many as stay within the caps even if each reply is as long as it may be."""
        used = usage(journal)
        if self.caps.requests is not None:
            asks = asks[: max(0, self.caps.requests - used["requests"])]
        if self.caps.tokens is None:
            return asks
        left = self.caps.tokens - used["tokens"]
        longest = self._reply_tokens + (THINKING_TOKENS if self._endpoint.thinks else 0)
        for count, ask in enumerate(asks):
            if (left := left - longest - 2 * _tokens_in(self.prompt(ask))) < 0:
                return asks[:count]
        return asks

    @property
    def _reply_tokens(self) -> int:
        return self.texts_an_ask * max(self.generation.max_tokens, 2 * self._text_tokens)

    @cached_property
    def _text_tokens(self) -> int:
        """Of a usual text, with the punctuation that an array puts around it."""
        return 3 + sum(map(_tokens_in, self.corpus.texts)) // len(self.corpus)

    @cached_property
    def _multiline(self) -> bool:
        return 5 * sum("\n" in text for text in self.corpus.texts) > len(self.corpus)

    @cached_property
    def _bold(self) -> bool:
        return 20 * sum("**" in text for text in self.corpus.texts) > len(self.corpus)

    @cached_property
    def _prompts(self) -> Prompts:
        return Prompts(self.corpus, self.settings.shots, self.seed)

    @cached_property
    def _endpoint(self) -> Endpoint:
        return self.settings.api()


def _tokens_in(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_A_TOKEN)
