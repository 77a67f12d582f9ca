"""A model behind an OpenAI-compatible chat API."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from mctg.core.errors import MctgError, import_extra
from mctg.core.progress import progress
from mctg.core.settings import GenerationSettings
from mctg.lm.sampler import Request

KEY_VARIABLE = "OPENAI_API_KEY"
_CONCURRENT_REQUESTS = 4


def client_library() -> ModuleType:
    return import_extra("openai", "api")


def check_url(url: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("endpoint must be a URL such as http://localhost:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError(f"settings are stored, so put the key in {KEY_VARIABLE}, not in the URL")


@dataclass(frozen=True)
class Endpoint:
    """The key is read from the environment for each call, and is kept nowhere."""

    url: str
    model: str
    timeout: float
    retries: int

    def write(
        self, prompts: Sequence[str], requests: Sequence[Request], generation: GenerationSettings
    ) -> list[str]:
        openings = [request.opening.rstrip() for request in requests]
        sampling = generation.model_dump(include={"max_tokens", "temperature", "top_p"})
        questions = [
            (
                f"{prompt}\nBegin the text with: {opening}" if opening else prompt,
                sampling | {"seed": request.key % 2**31},
            )
            for prompt, opening, request in zip(prompts, openings, requests)
        ]
        pairs = zip(openings, self.ask(questions))
        return [
            text if text.startswith(opening) else f"{opening} {text}" for opening, text in pairs
        ]

    def ask(self, questions: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str]:
        """The reply to each prompt, under its own sampling options."""
        openai, key = client_library(), os.environ.get(KEY_VARIABLE)
        # Local servers take any key, but the client insists on one.
        options = {"api_key": key or "none", "timeout": self.timeout, "max_retries": self.retries}
        texts = []
        with (
            openai.OpenAI(base_url=self.url, **options) as client,
            ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool,
            progress("asking", len(questions)) as advance,
        ):
            try:
                for text in pool.map(lambda question: self._reply(client, *question), questions):
                    texts.append(text)
                    advance(1)
            except openai.OpenAIError as error:
                reason = str(error).replace(key, "[key]") if key else str(error)
                raise MctgError(
                    f"{self.url} failed: {reason[:300]} Check endpoint, endpoint_model and "
                    f"{KEY_VARIABLE}, or raise timeout and retries."
                ) from None
        return texts

    def _reply(self, client: Any, prompt: str, options: Mapping[str, Any]) -> str:
        try:
            reply = client.chat.completions.create(
                model=self.model, messages=[{"role": "user", "content": prompt}], **options
            )
            text: str = reply.choices[0].message.content or ""
        except client_library().BadRequestError as error:
            if error.param not in options:
                raise
            # Reasoning models refuse some options, and name the one at fault.
            return self._reply(
                client, prompt, {k: v for k, v in options.items() if k != error.param}
            )
        except (AttributeError, TypeError, IndexError, ValueError) as error:
            raise MctgError(
                f"{self.url} did not answer with a chat completion. Check the URL; it usually "
                "ends in /v1."
            ) from error
        return text.rpartition("</think>")[2].partition("<think>")[0].strip()
