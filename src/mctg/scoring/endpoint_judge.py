"""A judge that is a model behind an OpenAI-compatible API."""

import json
import re
from collections.abc import Sequence

from pydantic import Field, field_validator

from mctg.chat.client import Endpoint, check_url
from mctg.scoring.contract import Scorer, ScorerSettings, Scores, Texts


class EndpointJudgeSettings(ScorerSettings):
    endpoint: str = Field(description="base URL of the API")
    endpoint_model: str = Field(min_length=1, description="the model to ask there")
    timeout: float = Field(60, gt=0, description="seconds a request")
    retries: int = Field(5, ge=0, description="further tries, with back-off")

    @field_validator("endpoint")
    @classmethod
    def _is_a_url(cls, url: str) -> str:
        check_url(url)
        return url


class EndpointJudge(Scorer[EndpointJudgeSettings]):
    """It is shown a text and the attributes to choose from, and never the ones that were asked."""

    Settings = EndpointJudgeSettings
    reads = ("real",)

    def check(self) -> None:
        self.verdicts(["This is a test."])

    def score(self, texts: Texts) -> Scores:
        return {"verdict": self.verdicts(texts.texts)}

    def verdicts(self, texts: Sequence[str]) -> list[dict[str, str | None]]:
        s = self.settings
        api = Endpoint(s.endpoint, s.endpoint_model, s.timeout, s.retries)
        replies = api.ask([(self.prompt(text), {"temperature": 0, "seed": 0}) for text in texts])
        return [self.read(reply) for reply in replies]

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

    def read(self, reply: str) -> dict[str, str | None]:
        """The last value that follows each aspect's name, in JSON or in plain lines."""
        verdict: dict[str, str | None] = {}
        for aspect, names in self.reference.real.grid.aspects.items():
            longest_first = sorted(names, key=len, reverse=True)
            choices = "|".join(f"({re.escape(name)})" for name in longest_first)
            pattern = rf"""(?<!\w){re.escape(aspect)}["'*\s]*[:=]["'*\s]*(?:{choices})(?!\w)"""
            found = [m.lastindex or 0 for m in re.finditer(pattern, reply, re.IGNORECASE)]
            verdict[aspect] = longest_first[found[-1] - 1] if found else None
        return verdict


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
