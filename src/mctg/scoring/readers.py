"""Chat models that read texts blind: the reader of a sample, and a judge of every text."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field

from mctg.chat.client import ChatClient, Question, Task, object_of
from mctg.chat.replies import Reply, json_in, tokens_in
from mctg.chat.settings import ChatSettings
from mctg.core.errors import MctgError
from mctg.core.grid import by_turns
from mctg.core.hashing import digest
from mctg.core.progress import log
from mctg.data.personal import masked
from mctg.lm.backbone import Backbone
from mctg.lm.choices import likeliest_parts
from mctg.lm.models import ModelRef
from mctg.scoring.contract import Scorer, ScorerSettings, Scores, Texts
from mctg.scoring.questions import WHAT_SENSE_IS, YES, RatingQuestion, questions

_SPARE_TOKENS = 200
_USUAL_BYTES = 256

Answers = dict[str | None, str | None]
"""By aspect, and under None for the question of sense. A question left unanswered has None."""


class EndpointJudgeSettings(ChatSettings, ScorerSettings):
    pass


class ReaderSettings(EndpointJudgeSettings):
    texts: int = Field(100, ge=1, description="read of each side, for each split and seed")
    seed: int = Field(0, description="picks the sample")
    backbone: str = Field("", description="a chat model to load here: hub id or folder")
    revision: str = Field("", description="of that model")
    precision: Literal["float32", "bfloat16", "int8"] = Field(
        "float32", description="of that model's matrix products"
    )


S = TypeVar("S", bound=EndpointJudgeSettings)


class ChatScorer(Scorer[S], Generic[S]):
    """It is shown one text and the answers to choose from, and never what was asked or by whom."""

    reads = ("real",)

    @property
    def asked(self) -> Mapping[str, RatingQuestion]:
        """By their keys in a reply."""
        raise NotImplementedError

    def check(self) -> None:
        self.answers(["This is a test."])

    def estimate(self, sides: Sequence[int]) -> dict[str, Any]:
        """For sides of these numbers of texts."""
        texts = sorted(self.reference.real.texts, key=len)
        question = self._question(texts[len(texts) // 2][:_USUAL_BYTES])
        reply = question.max_tokens - _SPARE_TOKENS
        return ChatClient(self.settings).estimate([(question, reply, sum(sides))])

    def answers(self, texts: Sequence[str]) -> list[Answers]:
        distinct = [text for text in dict.fromkeys(texts) if text.strip()]
        found = dict(zip(distinct, self._ask(distinct)))
        return [found.get(text) or {q.aspect: None for q in self.asked.values()} for text in texts]

    def prompt(self, text: str) -> str:
        self.settings.check_labels(self.reference.real.grid)
        lines = ["Label the text below. Choose one value for each key."]
        for key, question in self.asked.items():
            listed = (
                _quoted(name) if name == words else f"{_quoted(name)} ({words})"
                for name, words in question.choices.items()
            )
            sense = "" if question.aspect else f". {question.name} {WHAT_SENSE_IS}"
            lines.append(f"{_quoted(key)}: {' or '.join(listed)}{sense}")
        lines.append("Reply with one JSON object that has these keys, and nothing else.")
        shown = masked(text) if self.settings.remote and self.settings.mask else text
        return "\n".join([*lines, "", f"Text: {_quoted(shown)}"])

    def read(self, reply: Reply) -> Answers | None:
        """The last value that follows each key, in JSON or in plain lines."""
        if reply.cut_off and not reply.text.lstrip("`json\n").startswith("{"):
            return None
        found_json, answers = json_in(reply), Answers()
        said = json.dumps(found_json, ensure_ascii=False) if found_json else reply.text
        for key, question in self.asked.items():
            names = [*question.choices, *(() if question.aspect else ("true", "false"))]
            choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            pattern = rf"""(?<!\w){re.escape(key)}["'*\s]*[:=]["'*\s]*({choices})(?!\w)"""
            found = re.findall(pattern, said, re.IGNORECASE)
            answers[question.aspect] = question.understand(found[-1]) if found else None
        return answers if any(answers.values()) else None

    def _ask(self, texts: Sequence[str]) -> list[Answers | None]:
        def task(question: Question) -> Task[Answers]:
            return Task(lambda _: question, self.read)

        tasks = [task(self._question(text)) for text in texts]
        return [answer.value for answer in ChatClient(self.settings).ask(tasks)]

    def _question(self, text: str) -> Question:
        asked = self.asked.items()
        fields = {key: {"type": "string", "enum": list(one.choices)} for key, one in asked}
        longest = json.dumps({key: max(one.choices, key=len) for key, one in asked})
        most = tokens_in(longest) + _SPARE_TOKENS
        return Question(self.prompt(text), most, temperature=0, schema=object_of(fields))


class EndpointJudge(ChatScorer[EndpointJudgeSettings]):
    """Like the main judge, it must name an attribute of every aspect."""

    Settings = EndpointJudgeSettings

    @cached_property
    def asked(self) -> Mapping[str, RatingQuestion]:
        grid = self.reference.real.grid
        return {
            aspect: RatingQuestion(
                aspect, {name: grid.descriptions.get(aspect, {}).get(name, name) for name in names}
            )
            for aspect, names in grid.aspects.items()
        }

    def score(self, texts: Texts) -> Scores:
        return {"verdict": self.answers(texts.texts)}


class Reader(ChatScorer[ReaderSettings]):
    """It is asked what people are asked on a rating sheet."""

    Settings = ReaderSettings

    @cached_property
    def asked(self) -> Mapping[str, RatingQuestion]:
        grid, sense = self.reference.real.grid, "sense"
        while sense in grid.aspects:
            sense += "_"
        return {question.aspect or sense: question for question in questions(grid)}

    def check(self) -> None:
        if self.settings.remote:
            super().check()
        elif not self._model.tokenizer.chat_template:
            log.warning(f"{self.settings.backbone} is no chat model, so it will read badly.")

    def estimate(self, sides: Sequence[int]) -> dict[str, Any]:
        return super().estimate([min(count, self.settings.texts) for count in sides])

    def score(self, texts: Texts) -> Scores:
        sample = self._sample(texts)
        readings: list[dict[str, Any] | None] = [None] * len(texts.texts)
        for row, answers in zip(sample, self.answers([texts.texts[row] for row in sample])):
            # A text that the reader failed on says nothing of its writer, but a blank one does.
            if None not in answers.values() or not texts.texts[row].strip():
                labels = {aspect: answer for aspect, answer in answers.items() if aspect}
                readings[row] = {"sense": answers[None] == YES, "labels": labels}
        if (unanswered := sum(readings[row] is None for row in sample)) > len(sample) / 2:
            raise MctgError(
                f"The reader left {unanswered} of {len(sample)} texts without a whole answer. Name "
                "another model with --reader."
            )
        return {"reading": readings, "unanswered": unanswered}

    def _sample(self, texts: Texts) -> list[int]:
        """Combinations take turns, and a larger sample holds every text of a smaller one."""
        cells = defaultdict(list)
        for row in sorted(range(len(texts.texts)), key=lambda row: digest(self.settings.seed, row)):
            cells[texts.combinations[row]].append(row)
        return by_turns(cells.values())[: self.settings.texts]

    def _ask(self, texts: Sequence[str]) -> list[Answers | None]:
        if self.settings.remote:
            return super()._ask(texts)
        return self._likeliest(texts) if texts else []

    def _likeliest(self, texts: Sequence[str]) -> list[Answers | None]:
        """A small model seldom keeps to a format, so the likeliest choices make its reply."""
        model, asked = self._model, self.asked.values()
        with model.decoding(self.settings.precision):
            prompts = model.chat_tokens([self.prompt(text) for text in texts])
            found = likeliest_parts(model, prompts, self.reply_parts)
        return [{q.aspect: list(q.choices)[i] for q, i in zip(asked, places)} for places in found]

    @property
    def reply_parts(self) -> list[list[str]]:
        # A comma often shares a token with the quote before it.
        return [
            [f"{' ' if place else '{'}{_quoted(key)}: {_quoted(one)}," for one in question.choices]
            for place, (key, question) in enumerate(self.asked.items())
        ]

    @cached_property
    def _model(self) -> Backbone:
        if not self.settings.backbone:
            raise MctgError("Name the reader's model with --reader.")
        return Backbone(ModelRef(self.settings.backbone, self.settings.revision), self.device)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
