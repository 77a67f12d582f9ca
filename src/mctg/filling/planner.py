"""Have a chat model describe a table, and list what each cell's rows should cover."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mctg.chat.client import ChatClient, Question, Size, Task, array_of, object_of
from mctg.chat.replies import Reply, json_in
from mctg.core.grid import Combination
from mctg.core.hashing import derive_seed
from mctg.core.progress import log
from mctg.data.labels import attribute_key
from mctg.filling.plan import CellPlan, WritingPlan
from mctg.filling.prompts import Prompts

MOST_SITUATIONS = 60
SITUATION_TOKENS = 22
_VOICE_TOKENS, _MEANING_TOKENS = 160, 50
_ROOM = 3
"""A reply may be this many times as long as usual."""

_WORDS = {"type": "string"}
_MEANING = object_of(dict.fromkeys(("column", "label", "meaning"), _WORDS))
_DESCRIPTION = object_of({"voice": _WORDS, "labels": array_of(_MEANING)})


@dataclass(frozen=True)
class Planner:
    prompts: Prompts
    client: ChatClient
    wanted: Mapping[Combination, int]
    """The number of texts that each cell is to be asked for."""

    def described(self) -> WritingPlan:
        """The plan with its voice and meanings, unless the model's reply cannot be read."""
        plan = self.prompts.plan
        if plan.voice and plan.meanings:
            return plan
        [answer] = self.client.ask([Task(self._description, self._read_description, optional=True)])
        if answer.value is None:
            log.warning("The model's plan could not be read, so it writes without one.")
            return plan
        found = {n: getattr(plan, n) or getattr(answer.value, n) for n in ("voice", "meanings")}
        return plan.model_copy(update=found)

    def with_situations(self, plan: WritingPlan) -> WritingPlan:
        planner, grid = replace(self, prompts=replace(self.prompts, plan=plan)), self.prompts.grid
        cells = planner._unplanned() if plan.voice else []
        tasks = [Task(partial(planner._situations, c), _read_situations, True) for c in cells]
        added = [
            CellPlan(labels=grid.named(cell), situations=answer.value)
            for cell, answer in zip(cells, self.client.ask(tasks) if tasks else ())
            if answer.value
        ]
        return plan.model_copy(update={"cells": [*plan.cells, *added]})

    def requests(self) -> list[tuple[Question, int, int]]:
        """As `ChatClient.estimate` takes them."""
        plan = self.prompts.plan
        questions = [] if plan.voice and plan.meanings else [self._description(Size())]
        questions += [self._situations(cell, Size()) for cell in self._unplanned()]
        return [(question, question.max_tokens // _ROOM, 1) for question in questions]

    def _unplanned(self) -> list[Combination]:
        planned = self.prompts.plan.situations(self.prompts.grid)
        return [cell for cell in self.wanted if cell not in planned]

    def _description(self, size: Size) -> Question:
        usual = _VOICE_TOKENS + _MEANING_TOKENS * len(self.prompts.grid.attributes())
        prompt = self.prompts.describe(size.examples)
        return Question(
            prompt, round(_ROOM * usual * size.texts), self._seed(), schema=_DESCRIPTION
        )

    def _situations(self, cell: Combination, size: Size) -> Question:
        count = max(1, round(size.texts * min(self.wanted[cell], MOST_SITUATIONS)))
        prompt = self.prompts.situations(cell, count, size.examples)
        schema = object_of({"situations": array_of(_WORDS)})
        return Question(
            prompt, _ROOM * SITUATION_TOKENS * (count + 1), self._seed(cell), schema=schema
        )

    def _seed(self, *parts: object) -> int:
        return derive_seed(self.prompts.examples.seed, "plan", *parts) % 2**31

    def _read_description(self, reply: Reply) -> WritingPlan | None:
        found = json_in(reply)
        if not isinstance(found, dict) or not isinstance(found.get("voice"), str):
            return None
        attributes = self.prompts.grid.attributes()
        known = {tuple(map(attribute_key, pair)): pair for pair in attributes}
        meanings: dict[str, dict[str, str]] = {}
        for entry in _items(found, "labels", dict):
            pair = known.get(tuple(attribute_key(str(entry.get(k))) for k in ("column", "label")))
            if pair and isinstance(entry.get("meaning"), str):
                meanings.setdefault(pair[0], {})[pair[1]] = _line(entry["meaning"])
        return WritingPlan(voice=_line(found["voice"]), meanings=meanings)


def _read_situations(reply: Reply) -> list[str] | None:
    lines = list(filter(None, map(_line, _items(json_in(reply), "situations", str))))
    return (lines[:-1] if reply.cut_off else lines) or None


def _items(found: Any, key: str, kind: type) -> list[Any]:
    listed = found.get(key) if isinstance(found, dict) else None
    return [item for item in listed if isinstance(item, kind)] if isinstance(listed, list) else []


def _line(text: str) -> str:
    """Half of a surrogate pair could not be saved."""
    return " ".join(text.encode(errors="ignore").decode().split())
