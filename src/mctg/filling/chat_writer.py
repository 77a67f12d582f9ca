"""The writer of `fill` that is a chat model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from mctg.chat.client import Answer, ChatClient, Question, Size, Task, object_of
from mctg.chat.ledger import CapError, Ledger
from mctg.chat.replies import Style, texts_in, tokens_in
from mctg.chat.settings import PACE
from mctg.core.hashing import derive_seed, digest
from mctg.filling.cells import Cells
from mctg.filling.prompts import Prompts
from mctg.filling.writers import Response, Turn, Writer
from mctg.methods.in_context import InContextSettings

_YIELD = 0.8
_SCHEMA = object_of({"texts": {"type": "array", "items": {"type": "string"}}})
_WRAPPING_TOKENS = 16


class ChatWriter(Writer):
    surplus, knows_more = 1.2, True

    @property
    def texts_per_request(self) -> int:
        return self._settings.rows_per_request

    def identity(self) -> list[object]:
        """An answer is paid for, so it outlives a new row in the table and a new address."""
        plan, grid = self.plan, self.corpus.grid
        settings = self._settings.model_dump(exclude={*PACE, "endpoint"})
        labels = [list(grid.aspects), grid.descriptions]
        return [settings, plan.recipe.generation.model_dump(), plan.seed, labels]

    def estimate(self, cells: Cells) -> dict[str, Any]:
        each = _YIELD * self.texts_per_request
        reply = self.texts_per_request * self._text_tokens
        requests = [
            (self._question((c, 0), Size()), reply, math.ceil(cell.needed * self.surplus / each))
            for c, cell in cells.items()
        ]
        return {"prompt": requests[0][0].prompt, **self._client.estimate(requests)}

    def answer(self, turns: Sequence[Turn]) -> None:
        def record(index: int, answer: Answer[list[str]]) -> None:
            shown = self._prompts.examples(*turns[index]).values()
            marks = [digest(text) for texts in shown for text in texts]
            response = {turns[index]: Response(answer.value or [], marks)}
            if answer.value or answer.filtered:
                self.record(response)
            else:  # A later command asks again, since the server may have been mended.
                self.answers |= response

        style = Style.of(self.corpus.real.texts)
        tasks = [
            Task(partial(self._question, turn), lambda reply: texts_in(reply, style) or None)
            for turn in turns
        ]
        with Ledger.open(self.store), suppress(CapError):
            self._client.ask(tasks, record)

    def _question(self, turn: Turn, size: Size) -> Question:
        generation = self.plan.recipe.generation
        count = math.ceil(size.texts * self.texts_per_request)
        return Question(
            self._prompts.prompt(*turn, count, size.examples),
            count * max(generation.max_tokens, 2 * self._text_tokens) + _WRAPPING_TOKENS,
            derive_seed(self.plan.seed, turn) % 2**31,
            generation.temperature,
            generation.top_p,
            _SCHEMA,
        )

    @cached_property
    def _text_tokens(self) -> int:
        """Of a usual text, with the punctuation that an array puts around it."""
        texts = self._prompts.corpus.texts
        return 3 + sum(map(tokens_in, texts)) // len(texts)

    @cached_property
    def _settings(self) -> InContextSettings:
        settings = self.plan.recipe.typed_settings()
        assert isinstance(settings, InContextSettings)
        return settings

    @cached_property
    def _prompts(self) -> Prompts:
        return Prompts(self.corpus.real, self._settings.shots, self.plan.seed)

    @cached_property
    def _client(self) -> ChatClient:
        return ChatClient(self._settings)
