"""The chat model labels the candidates itself, without being told what was asked for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from mctg.chat.client import Answer, ChatClient, Question, Size, Task, array_of, object_of
from mctg.chat.ledger import CapError
from mctg.chat.replies import Reply, json_in, tokens_in
from mctg.core.grid import Combination
from mctg.core.hashing import digest
from mctg.core.progress import log
from mctg.data.labels import attribute_key
from mctg.filling.cells import Asked, Verdict
from mctg.filling.prompts import Prompts

Labels = Mapping[str, Sequence[str]]
"""For each aspect, the attributes that may fit a text, from the best on."""

_HOPELESS_REPLIES = 4
_ROOM = 3
_UNCHECKED = Verdict(0.85, "Its labels could not be checked.")


@dataclass
class Critic:
    prompts: Prompts
    client: ChatClient
    batch: int
    _unread: int = 0
    _read: int = 0

    def verdicts(self, candidates: Sequence[Asked]) -> list[Verdict]:
        """A text is dropped only if the model has named other labels for it."""
        # The order mixes the cells, so that a text's neighbours do not give its labels away.
        texts = sorted({text for text, _ in candidates}, key=digest)
        count = math.ceil(len(texts) / self.batch)
        batches, found = [texts[start::count] for start in range(count)], dict[str, Labels]()

        def take(index: int, answer: Answer[dict[int, Labels]]) -> None:
            labels = answer.value or {}
            found.update({t: labels[n] for n, t in enumerate(batches[index], 1) if n in labels})
            self._read, self._unread = self._read + bool(labels), self._unread + (not labels)

        cause = "The model gave no labels for"
        if batches and (self._read or self._unread < _HOPELESS_REPLIES):
            tasks = [Task(partial(self.question, own), self._labels_in, True) for own in batches]
            try:
                self.client.ask(tasks, take)
            except CapError:
                cause = "The cap left no room to check the labels of"
        if unchecked := len(texts) - len(found):
            log.warning(f"{cause} {unchecked} text(s), which pass unchecked.")
        return [self._verdict(cell, found.get(text, {})) for text, cell in candidates]

    def question(self, texts: Sequence[str], size: Size) -> Question:
        """On a server with little room, the last texts go unchecked."""
        shown, aspects = texts[: math.ceil(size.texts * self.batch)], self.prompts.grid.aspects
        choices = {a: array_of({"type": "string", "enum": list(n)}) for a, n in aspects.items()}
        row = object_of({"number": {"type": "integer"}, "labels": object_of(choices)})
        most = _ROOM * self.reply_tokens(len(shown) + 1)
        prompt, schema = self.prompts.critique(shown, size.examples), {"rows": array_of(row)}
        return Question(prompt, most, temperature=0, schema=object_of(schema))

    def reply_tokens(self, texts: int) -> int:
        labels = {a: [max(names, key=len)] for a, names in self.prompts.grid.aspects.items()}
        return texts * tokens_in(str({"number": 10, "labels": labels}))

    def _labels_in(self, reply: Reply) -> dict[int, Labels] | None:
        found = json_in(reply)
        rows = found.get("rows") if isinstance(found, dict) else found
        rows = [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
        labels = {}
        for row in rows[:-1] if reply.cut_off else rows:
            given = row.get("labels", row)
            if str(row.get("number")).isdecimal() and isinstance(given, dict):
                labels[int(row["number"])] = self._known(given)
        return {number: own for number, own in labels.items() if own} or None

    def _known(self, given: Mapping[str, object]) -> Labels:
        """An aspect for which it names anything that the table lacks is left out."""
        grid, said = self.prompts.grid, {attribute_key(name): v for name, v in given.items()}
        found = {}
        for aspect, names in grid.aspects.items():
            spelt = {attribute_key(f"{n} ({grid.word(aspect, n)})"): n for n in names}
            spelt |= {attribute_key(name): name for name in names}
            values = said.get(attribute_key(aspect), [])
            keys = [
                attribute_key(str(v)) for v in (values if isinstance(values, list) else [values])
            ]
            if keys and spelt.keys() >= set(keys):
                found[aspect] = [spelt[key] for key in keys]
        return found

    def _verdict(self, cell: Combination, labels: Labels) -> Verdict:
        asked = self.prompts.grid.named(cell)

        def read_as(aspects: Sequence[str]) -> str:
            return "; ".join(f"{aspect}: {' or '.join(labels[aspect])}" for aspect in aspects)

        if wrong := [aspect for aspect, own in labels.items() if asked[aspect] not in own]:
            return Verdict(0, f"The model read it as {read_as(wrong)}.", "mislabelled")
        if unsure := [aspect for aspect, own in labels.items() if len(own) > 1]:
            first = all(labels[aspect][0] == asked[aspect] for aspect in unsure)
            return Verdict(0.9 if first else 0.8, f"The model read it as {read_as(unsure)}.")
        return Verdict(1) if len(labels) == len(asked) else _UNCHECKED
