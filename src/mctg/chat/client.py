"""A model behind an OpenAI-compatible chat API."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeVar
from urllib.parse import urlsplit

from mctg.core.errors import MctgError, import_extra
from mctg.core.progress import progress

KEY_VARIABLE = "OPENAI_API_KEY"
SAMPLING = {"max_tokens", "temperature", "top_p"}
"""The settings of generation that an API takes."""
THINKING_TOKENS = 8000
"""What a reasoning model may spend beyond the reply that was asked for."""

T = TypeVar("T")


def client_library() -> ModuleType:
    return import_extra("openai", "api")


def check_url(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("endpoint must be a URL such as http://localhost:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError(f"settings are stored, so put the key in {KEY_VARIABLE}, not in the URL")


@dataclass(frozen=True)
class Reply:
    text: str
    """Without any reasoning. It is empty if the server says that the model refused."""
    cut_off: bool
    tokens: int | None
    """Of prompt and reply together, if the server counts them."""


@dataclass
class Endpoint:
    """The key is read from the environment for each call, and is kept nowhere."""

    url: str
    model: str
    timeout: float
    retries: int
    concurrency: int = 16
    thinks: bool = False
    """Whether the model has been seen to reason, which takes tokens of its own."""
    _refused: set[str] = field(default_factory=set)

    def ask(self, questions: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str]:
        """The reply to each prompt, under its own sampling options."""

        def answer(question: tuple[str, Mapping[str, Any]]) -> str:
            had_room = self.thinks
            reply = self.reply(client, *question)
            if reply and reply.cut_off and self.thinks and not had_room:
                reply = self.reply(client, *question)
            if reply is None:
                raise self.not_a_chat_api()
            advance(1)
            return reply.text

        with self.connect() as client, progress("asking", len(questions)) as advance:
            return self.concurrently(answer, questions)

    def concurrently(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """After an error or an interrupt, only what is in flight is finished."""
        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(work, items))

    @contextmanager
    def connect(self) -> Iterator[Any]:
        """The library's client, which backs off and honours Retry-After."""
        openai = client_library()
        # Local servers take any key, but the client insists on one.
        key = os.environ.get(KEY_VARIABLE) or "none"
        options = {"api_key": key, "timeout": self.timeout, "max_retries": self.retries}
        try:
            with openai.OpenAI(base_url=self.url, **options) as client:
                yield client
        except openai.OpenAIError as error:
            raise MctgError(
                f"{self.url} failed: {_without_key(str(error))[:300]} Check endpoint, "
                f"endpoint_model and {KEY_VARIABLE}, or raise timeout and retries."
            ) from None

    def reply(self, client: Any, prompt: str, options: Mapping[str, Any]) -> Reply | None:
        """None if the answer is not a chat completion."""
        sent = self._accepted(options)
        try:
            answer = client.chat.completions.create(
                model=self.model, messages=[{"role": "user", "content": prompt}], **sent
            )
            return self._read(answer)
        except client_library().BadRequestError as error:
            # Reasoning models refuse some options, and name the one at fault.
            named = re.findall(r"[Uu]nsupported \w+: \W*(\w+)", error.message)
            if not (refused := {error.param, *named} & sent.keys()):
                raise
            self._refused |= refused
            self.thinks |= "max_tokens" in refused
            return self.reply(client, prompt, options)
        except (AttributeError, TypeError, IndexError, ValueError):
            return None

    def not_a_chat_api(self) -> MctgError:
        return MctgError(
            f"{self.url} did not answer with a chat completion. Check the URL; it usually ends "
            "in /v1."
        )

    def _accepted(self, options: Mapping[str, Any]) -> dict[str, Any]:
        sent = dict(options)
        if limit := sent.pop("max_tokens", None):
            name = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
            sent[name] = limit + (THINKING_TOKENS if self.thinks else 0)
        return {name: value for name, value in sent.items() if name not in self._refused}

    def _read(self, answer: Any) -> Reply:
        choice = answer.choices[0]
        message, content = choice.message, choice.message.content or ""
        text = content.rpartition("</think>")[2].partition("<think>")[0].strip()
        cut_off = choice.finish_reason == "length"
        reasoning = (getattr(message, name, None) for name in ("reasoning", "reasoning_content"))
        if cut_off and (not text or "think>" in content or any(reasoning)):
            self.thinks = True
        if message.refusal or choice.finish_reason == "content_filter":
            text = ""
        return Reply(_without_key(text), cut_off, answer.usage and answer.usage.total_tokens)


def _without_key(text: str) -> str:
    """A placeholder for a local server, such as `x` or `none`, is too short to be a secret."""
    key = os.environ.get(KEY_VARIABLE, "")
    return text.replace(key, "[key]") if len(key) > 7 else text
