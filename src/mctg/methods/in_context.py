"""In-context learning: an instruction and demonstrations, in a prompt of our own wording."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mctg.chat.client import ChatClient, Question, Size, Task
from mctg.chat.replies import Style, one_text_in, tokens_in
from mctg.chat.settings import PACE, ChatSettings
from mctg.core.errors import MctgError, unknown
from mctg.core.grid import Combination, by_nearness, by_turns
from mctg.core.settings import FrozenSettings, GenerationSettings
from mctg.data.corpus import Corpus
from mctg.data.formats.source import read_bytes
from mctg.data.personal import masked
from mctg.lm.prefix import Prefix
from mctg.lm.sampler import Request, Step
from mctg.methods.contract import Method
from mctg.training.loop import Session

_INSTRUCTION = (
    "Each example is a line of attributes, then a text that has them. "
    "Write one new text for the last line. Reply with the text alone."
)
_FIELD = re.compile(r"\{(\w[\w .-]*)\}")
_DRAWS = 3
_GREETING_TOKENS = 32


class InContextSettings(ChatSettings, FrozenSettings):
    shots: int = Field(8, ge=0, description="demonstrations in a prompt")
    template: str = Field("", description="your own prompt, or its file: {examples}, {labels}")
    rows_per_request: int = Field(20, ge=1, description="the most texts in a request of `fill`")

    def with_files_read(self) -> Self:
        if not self.template or _FIELD.search(self.template):
            return self
        text = read_bytes(Path(self.template).expanduser()).decode("utf-8-sig", "replace")
        return self.model_copy(update={"template": text})


class InContext(Method):
    """Prompt a local model or an API with demonstrations from the seen combinations."""

    Settings = InContextSettings
    decoding_settings = (*PACE, "rows_per_request")
    reads_descriptions = True
    _read_once: Callable[[tuple[str, ...]], Prefix] | None = None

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

    def demonstrations(
        self, wanted: Combination, share: float = 1, draw: int = 0
    ) -> list[tuple[Combination, str]]:
        """Texts of the closest seen combinations, by turns, with the closest of all last. Each
        `draw` takes the next ones."""
        stored = {tuple(cell): texts for cell, texts in self.state.get("demonstrations", [])}
        ranked, count = by_nearness(wanted, stored), math.ceil(share * self.settings.shots)
        # The closest cell for each attribute goes first, so that few shots still show them all.
        carriers = [next((c for c in ranked if c[i] == a), None) for i, a in enumerate(wanted)]
        cells = [cell for cell in dict.fromkeys([*carriers, *ranked]) if cell]
        shots = by_turns([(c, text) for text in stored[c]] for c in cells)[draw * count :][:count]
        return sorted(shots, key=lambda shot: -ranked.index(shot[0]))

    def prompt(self, wanted: Combination, share: float = 1, draw: int = 0) -> str:
        self.settings.check_labels(self.grid)
        shots = self.demonstrations(wanted, share, draw)
        hide = masked if self.settings.remote and self.settings.mask else str
        shown = [f"{self._labels(cell)}\n{hide(text)}" for cell, text in shots]
        if not self.settings.template:
            return "\n\n".join([_INSTRUCTION, *shown, f"{self._labels(wanted)}\n"])
        fields = dict(zip(self.grid.aspects, self.grid.words(wanted)))
        fields |= {"examples": "\n\n".join(shown), "labels": self._labels(wanted)}
        return _FIELD.sub(lambda field: fields[field[1]], self.settings.template)

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        read = self._read_once or self.backbone.chat_prefix
        return read(tuple(map(self.prompt, combinations)))

    def next_logits(self, step: Step) -> Tensor:
        """A demonstration ends at a line break, so here a line break ends the text."""
        logits = self.backbone.logits(step.hidden)
        if step.settings.stop_at_end:
            breaks, last_words = self._line_breaks
            ending = logits[:, breaks].logsumexp(1)
            logits[:, breaks] = -math.inf
            if len(last_words):
                ended = torch.isin(step.ids[:, -1:], last_words).any(1)
                logits, ending = logits.masked_fill(ended[:, None], -math.inf), ending * ~ended
            logits[:, self.backbone.end] = ending
        return logits

    def write(self, requests: Sequence[Request], generation: GenerationSettings) -> list[str]:
        if self.settings.remote:
            return self._ask(requests, generation)
        # To read a prompt costs as much as to write ten texts, so the next batch may reuse it.
        self._read_once = lru_cache(1)(self.backbone.chat_prefix)
        try:
            texts = super().write(requests, generation)
        finally:
            self._read_once = None
        if not generation.stop_at_end:
            return texts
        starts = [len(request.opening.rstrip(" ")) for request in requests]
        return [text[:n] + text[n:].partition("\n")[0] for n, text in zip(starts, texts)]

    def estimate(
        self, requests: Sequence[Request], generation: GenerationSettings
    ) -> dict[str, Any]:
        usual = round(fmean(map(tokens_in, self._shown_texts))) if self._shown_texts else None
        questions = (self._question(request, generation, 0, Size()) for request in requests)
        reply = usual or generation.max_tokens
        return ChatClient(self.settings).estimate([(one, reply, 1) for one in questions])

    def check(self, generation: GenerationSettings) -> None:
        settings, aspects = self.settings, list(self.grid.aspects)
        if settings.template:
            named, known = set(_FIELD.findall(settings.template)), ["examples", "labels", *aspects]
            if stray := named - {*known}:
                raise unknown("field in the template:", min(stray), known)
            if "labels" not in named and (lacking := [a for a in aspects if a not in named]):
                raise MctgError(
                    f"The template does not ask for {lacking[0]}. Add {{labels}} or "
                    f"{{{lacking[0]}}} to it."
                )
        if settings.remote:
            return
        super().check(generation)
        first = tuple(names[0] for names in self.grid.aspects.values())
        words = [settings.template or _INSTRUCTION, self._labels(first)]
        instruction, labels = map(len, self.backbone.encode(words))
        shots = settings.shots * (labels + settings.max_tokens + 3)
        self.backbone.check_context(instruction + shots + labels, generation.max_tokens)

    def _ask(self, requests: Sequence[Request], generation: GenerationSettings) -> list[str]:
        """A request that gets no text has an empty one. A filtered prompt is drawn again."""
        client, style = ChatClient(self.settings), Style.of(self._shown_texts)
        texts, waiting = dict.fromkeys(requests, ""), list(dict.fromkeys(requests))
        for draw in range(_DRAWS):
            tasks = [
                Task(
                    partial(self._question, request, generation, draw),
                    lambda reply: one_text_in(reply, style) or None,
                )
                for request in waiting
            ]
            answers = list(zip(waiting, client.ask(tasks)))
            texts |= {r: self._fitted(a.value, r, generation) for r, a in answers if a.value}
            if not (waiting := [request for request, answer in answers if answer.filtered]):
                break
        return [texts[request] for request in requests]

    def _question(
        self, request: Request, generation: GenerationSettings, draw: int, size: Size
    ) -> Question:
        prompt = self.prompt(request.combination, size.examples, draw)
        if opening := request.opening.rstrip():
            prompt += f"\nBegin the text with: {opening}"
        most, seed = generation.max_tokens + _GREETING_TOKENS, request.key % 2**31
        return Question(prompt, most, seed, generation.temperature, generation.top_p)

    def _fitted(self, text: str, request: Request, generation: GenerationSettings) -> str:
        """With its opening, and no longer than the backbone's tokens let any other method's be."""
        opening = request.opening.rstrip()
        text = text if text.startswith(opening) else f"{opening} {text}"
        [tokens] = self.backbone.encode([text])
        most = generation.max_tokens
        return text if len(tokens) <= most else self.backbone.decode(tokens[:most])

    @property
    def _shown_texts(self) -> list[str]:
        return [text for _, texts in self.state.get("demonstrations", []) for text in texts]

    @cached_property
    def _line_breaks(self) -> tuple[Tensor, Tensor]:
        """The tokens that start with a line break, and those that have text before one, as a
        full stop may be."""
        pieces = self.backbone.pieces(range(len(self.backbone.tokenizer)))
        before = {t: piece.partition("\n")[0] for t, piece in enumerate(pieces) if "\n" in piece}
        last_words = {token for token, text in before.items() if text.strip()}
        breaks = before.keys() - last_words | {self.backbone.end}
        place = partial(torch.tensor, dtype=torch.long, device=self.backbone.device)
        return place(sorted(breaks)), place(sorted(last_words))

    def _labels(self, combination: Combination) -> str:
        return "; ".join(map("{}: {}".format, self.grid.aspects, self.grid.words(combination)))

    def _one_line(self, text: str) -> str:
        [tokens] = self.backbone.encode([" ".join(text.split())], self.settings.max_tokens)
        return self.backbone.decode(tokens)
