"""The writer of `fill` that is a chat model. It plans, writes to the plan, and checks labels."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from mctg.chat.client import Answer, ChatClient, Question, Size, Task, array_of, object_of
from mctg.chat.ledger import CapError, Ledger
from mctg.chat.replies import Reply, Style, records_in, texts_in, tokens_in
from mctg.chat.settings import PACE
from mctg.core.grid import Combination, Grid
from mctg.core.hashing import derive_seed, digest
from mctg.core.jobs import JobStore
from mctg.core.progress import log
from mctg.data.columns import CONTROL, PART, joined
from mctg.filling.cells import Asked, Cell, Cells, Verdict
from mctg.filling.critic import Critic
from mctg.filling.examples import Examples
from mctg.filling.plan import WritingPlan
from mctg.filling.planner import SITUATION_TOKENS, Planner
from mctg.filling.prompts import Prompts
from mctg.filling.setup import ChatSetup
from mctg.filling.writers import Response, Turn, Writer

_MARGIN = 1.2
"""Texts to ask for, for each row that is needed. Those left over are spares."""
_WRAPPING_TOKENS = 16


@dataclass
class ChatWriter(Writer):
    surplus, knows_more, first_yield = 1, True, 1 / _MARGIN

    setup: ChatSetup
    fields: Sequence[str] = ()
    """The names of the text columns, if there are several."""
    instructions: str = ""
    plans: bool = True
    plan_file: Path | None = None
    keeps_plan: bool = True
    """Whether what is planned is added to that file."""
    criticises: bool = True
    plan: WritingPlan = field(init=False)

    def __post_init__(self) -> None:
        self.plan, self._planned = WritingPlan.read(self.plan_file), not self.plans
        self._situations = self.plan.situations(self.corpus.grid)

    @property
    def name(self) -> str:
        return self._client.server.model

    def texts_per_request(self, cell: Cell) -> int:
        """As few as fill the cell in the fewest requests."""
        total = _wanted(cell)
        return math.ceil(total / math.ceil(total / self.setup.settings.rows_per_request))

    def identity(self) -> list[object]:
        """An answer is paid for, so it outlives a new row in the table and a new address."""
        setup, grid = self.setup, self.corpus.grid
        settings = setup.settings.model_dump(exclude={*PACE, "endpoint"})
        labels = [list(grid.aspects), grid.descriptions, self.fields, self.instructions]
        return [settings, setup.generation.model_dump(), setup.seed, labels]

    def sources(self) -> list[str]:
        return [*super().sources(), *self.plan.sentences()]

    def unchecked(self, table: Grid, cell: Combination) -> list[str]:
        return [] if self.criticises else list(table.aspects)

    def check(self, table: Grid, cells: Cells) -> None:
        self.setup.settings.check_labels(self.corpus.grid)

    def estimate(self, cells: Cells) -> dict[str, Any]:
        requests = self._planner(cells).requests() if self.plans else []
        critic, unplanned = self._critic, len(requests) > 0
        for combination, cell in cells.items():
            each = self.texts_per_request(cell)
            count = math.ceil(_wanted(cell) / each) if cell.lacking else 0
            question = self._question((combination, cell.first_request), each, Size())
            # A plan that is yet to be made will add a line for each text, and a few for the labels.
            more = " ".join(["word"] * SITUATION_TOKENS * (each + 8) * unplanned)
            requests.append((Question(question.prompt + more, 0), each * self._text_tokens, count))
        total = sum(_wanted(cell) for cell in cells.values() if cell.lacking)
        if self.criticises and total:
            count = math.ceil(total / critic.batch)
            usual = ["word" * self._text_tokens] * math.ceil(total / count)
            requests.append(
                (critic.question(usual, Size()), critic.reply_tokens(len(usual)), count)
            )
        combination, cell = next(iter(cells.items()))
        first = self._question(
            (combination, cell.first_request), self.texts_per_request(cell), Size()
        )
        return {"prompt": first.prompt, **self._client.estimate(requests)}

    def prepare(self, cells: Cells) -> None:
        if self._planned:
            return
        self._planned, caps, cost = True, self.store.caps, self.estimate(cells)
        if (caps.requests or math.inf) < cost["requests"] or (caps.tokens or math.inf) < cost[
            "tokens"
        ]:
            log.warning("The cap leaves no room for a plan, so the model writes without one.")
        else:
            self.make_plan(cells, self.store)

    def make_plan(self, cells: Cells, store: JobStore) -> None:
        planner, before = self._planner(cells), self.plan
        with Ledger.open(store), suppress(CapError):
            self.plan = planner.described()
            self.plan = planner.with_situations(self.plan)
        self._situations = self.plan.situations(self.corpus.grid)
        if self.plan_file and self.keeps_plan and self.plan != before:
            self.plan.write(self.plan_file, before)
            log.info(f"The model's plan is in {self.plan_file}, where you can edit it.")

    def answer(self, turns: Sequence[Turn], cells: Cells) -> None:
        counts = [self.texts_per_request(cells[cell]) for cell, _ in turns]

        def record(index: int, answer: Answer[list[str]]) -> None:
            turn, plan = turns[index], self.plan
            shown = [text for texts in self._examples.near(*turn).values() for text in texts]
            meanings = (
                plan.meanings.get(a, {}).get(n) for a, n in self.corpus.grid.named(turn[0]).items()
            )
            shown += [plan.voice, *filter(None, meanings), *self._covered(turn, counts[index])]
            response = {turn: Response(answer.value or [], list(map(digest, filter(None, shown))))}
            if answer.value or answer.filtered:
                self.record(response)
            else:  # A later command asks again, since the server may have been mended.
                self.answers |= response

        tasks = [Task(partial(self._question, *one), self._read) for one in zip(turns, counts)]
        with Ledger.open(self.store), suppress(CapError):
            self._client.ask(tasks, record)

    def verdicts(self, candidates: Sequence[Asked]) -> list[Verdict]:
        if not self.criticises:
            return [Verdict(1)] * len(candidates)
        self._critic.prompts = self._prompts
        with Ledger.open(self.store):
            return self._critic.verdicts(candidates)

    def _question(self, turn: Turn, each: int, size: Size) -> Question:
        generation, count = self.setup.generation, math.ceil(size.texts * each)
        text = {"type": "string"}
        row = object_of(dict.fromkeys(self.fields, text)) if self.fields else text
        return Question(
            self._prompts.write(*turn, count, self._covered(turn, count), size.examples),
            count * max(generation.max_tokens, 3 * self._text_tokens) + _WRAPPING_TOKENS,
            derive_seed(self.setup.seed, turn) % 2**31,
            generation.temperature,
            generation.top_p,
            object_of({"texts": array_of(row)}),
        )

    def _covered(self, turn: Turn, count: int) -> list[str]:
        """The situations of one request. A cell's requests go through them all, and round again."""
        own = self._situations.get(turn[0], [])
        own = random.Random(derive_seed(self.setup.seed, turn[0])).sample(own, len(own))
        return [own[(turn[1] * count + i) % len(own)] for i in range(count if own else 0)]

    def _read(self, reply: Reply) -> list[str] | None:
        if self.fields:
            texts = list(map(joined, records_in(reply, self.fields, self._style)))
        else:
            texts = [text.replace(PART, "\n") for text in texts_in(reply, self._style)]
        return [CONTROL.sub("", text) for text in texts] or None

    def _planner(self, cells: Cells) -> Planner:
        wanted = {combination: _wanted(cell) for combination, cell in cells.items() if cell.lacking}
        return Planner(self._prompts, self._client, wanted)

    @property
    def _prompts(self) -> Prompts:
        return Prompts(self._examples, self.plan, self.instructions)

    @cached_property
    def _critic(self) -> Critic:
        return Critic(self._prompts, self._client, self.setup.settings.rows_per_request)

    @cached_property
    def _examples(self) -> Examples:
        settings = self.setup.settings
        return Examples(
            self.corpus.real, self.fields, settings.shots, self.setup.seed, settings.mask
        )

    @cached_property
    def _style(self) -> Style:
        return Style.of(self.corpus.real.texts)

    @cached_property
    def _text_tokens(self) -> int:
        """Of a usual text, with the punctuation that an array puts around it."""
        texts = self._examples.corpus.texts
        return 3 + tokens_in(str(self.fields)) + sum(map(tokens_in, texts)) // len(texts)

    @cached_property
    def _client(self) -> ChatClient:
        return ChatClient(self.setup.settings)


def _wanted(cell: Cell) -> int:
    return max(1, math.ceil(round(_MARGIN * cell.lacking, 6)))
