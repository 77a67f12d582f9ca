"""A judge that is a chat model."""

import json
import re
from collections.abc import Sequence
from typing import Any

from mctg.chat.client import ChatClient, Question, Task, object_of
from mctg.chat.replies import Reply, json_in, tokens_in
from mctg.chat.settings import ChatSettings
from mctg.scoring.contract import Scorer, ScorerSettings, Scores, Texts

_SPARE_TOKENS = 200


class EndpointJudgeSettings(ChatSettings, ScorerSettings):
    pass


class EndpointJudge(Scorer[EndpointJudgeSettings]):
    """It is shown a text and the attributes to choose from, and never the ones that were asked."""

    Settings = EndpointJudgeSettings
    reads = ("real",)

    def check(self) -> None:
        self.verdicts(["This is a test."])

    def score(self, texts: Texts) -> Scores:
        return {"verdict": self.verdicts(texts.texts)}

    def estimate(self, count: int) -> dict[str, Any]:
        texts = sorted(self.reference.real.texts, key=len)
        question = self._question(texts[len(texts) // 2][: 4 * 64])
        reply = question.max_tokens - _SPARE_TOKENS
        return ChatClient(self.settings).estimate([(question, reply, count)])

    def verdicts(self, texts: Sequence[str]) -> list[dict[str, str | None]]:
        def task(question: Question) -> Task[dict[str, str | None]]:
            return Task(lambda _: question, self.read)

        distinct = [text for text in dict.fromkeys(texts) if text.strip()]
        answers = ChatClient(self.settings).ask([task(self._question(text)) for text in distinct])
        found = {text: answer.value for text, answer in zip(distinct, answers)}
        return [
            found.get(text) or dict.fromkeys(self.reference.real.grid.aspects) for text in texts
        ]

    def _question(self, text: str) -> Question:
        aspects = self.reference.real.grid.aspects
        fields = {a: {"type": "string", "enum": list(names)} for a, names in aspects.items()}
        longest = json.dumps({aspect: max(names, key=len) for aspect, names in aspects.items()})
        most = tokens_in(longest) + _SPARE_TOKENS
        return Question(self.prompt(text), most, temperature=0, schema=object_of(fields))

    def prompt(self, text: str) -> str:
        grid = self.reference.real.grid
        lines = ["Label the text below. Choose one value for each key."]
        for aspect, names in grid.aspects.items():
            meanings = grid.descriptions.get(aspect, {})
            listed = (
                f"{_quoted(n)} ({meanings[n]})" if n in meanings else _quoted(n) for n in names
            )
            lines.append(f"{_quoted(aspect)}: {' or '.join(listed)}")
        lines.append("Reply with one JSON object that has these keys, and nothing else.")
        return "\n".join([*lines, "", f"Text: {_quoted(text)}"])

    def read(self, reply: Reply) -> dict[str, str | None] | None:
        """The last value that follows each aspect's name, in JSON or in plain lines."""
        if reply.cut_off and not reply.text.lstrip("`json\n").startswith("{"):
            return None
        found_json, verdict = json_in(reply), dict[str, str | None]()
        said = json.dumps(found_json, ensure_ascii=False) if found_json else reply.text
        for aspect, names in self.reference.real.grid.aspects.items():
            longest_first = sorted(names, key=len, reverse=True)
            choices = "|".join(f"({re.escape(name)})" for name in longest_first)
            pattern = rf"""(?<!\w){re.escape(aspect)}["'*\s]*[:=]["'*\s]*(?:{choices})(?!\w)"""
            found = [m.lastindex or 0 for m in re.finditer(pattern, said, re.IGNORECASE)]
            verdict[aspect] = longest_first[found[-1] - 1] if found else None
        return verdict if any(verdict.values()) else None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
