"""What kind of failure a response is, in the server's own words, and what the user can do."""

import re
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import time
from typing import TYPE_CHECKING, Any, Literal

from mctg.chat.providers import Server
from mctg.core.errors import MctgError

if TYPE_CHECKING:
    import httpx2

Kind = Literal[
    "timed out",
    "unreachable",
    "server busy",
    "out of credit",
    "key refused",
    "not found",
    "filtered",
    "too long",
    "reply limit",
    "prompt cut",
    "bad request",
    "not a completion",
]
TEMPORARY = ("timed out", "unreachable", "server busy")

_LONGEST_REASON = 500
_BY_WORDS: dict[Kind, str] = {
    "out of credit": r"insufficient.(quota|credits|funds)|credit balance",
    "key refused": r"api.key.(not.valid|invalid|expired)|(invalid|incorrect).api.key",
    "filtered": r"content.(filter|management|policy)|moderation|was flagged|prohibited.content",
    "too long": r"context.(length|size|window)|prompt is too long|max_model_len|input token count"
    r"|maximum model length|too large for model|request too large|tokens \+ `max_new_tokens`",
    "reply limit": r"max.?(completion.?|output.?|new.?)?tokens.{0,60}"
    r"(too large|> \d|at most|less than|exceed|range|maximum|<=)",
}
_BY_STATUS: dict[int, Kind] = {
    401: "key refused",
    402: "out of credit",
    403: "key refused",
    404: "not found",
    405: "not a completion",
    408: "server busy",
    413: "too long",
    429: "server busy",
}
_ADVICE: dict[Kind, str] = {
    "timed out": "Raise the setting timeout, or lower concurrency.",
    "unreachable": "Check the address, and that the server is running.",
    "server busy": "Try again later, lower the setting concurrency, or raise retries.",
    "out of credit": "Add credit to the account, or name another model.",
    "key refused": "Check the key in {variable}, and that it may use this model.",
    "not found": "Check the model's name and the address, which usually ends in /v1.",
    "filtered": "Its filter stopped every prompt. Send no examples with shots=0, or name another "
    "model.",
    "too long": "Even the smallest request is too long for it. Give the server a larger context, "
    "or name another model.",
    "reply limit": "Even the shortest reply is over its limit. Lower generation.max_tokens.",
    "prompt cut": "Give the server a larger context, as OLLAMA_CONTEXT_LENGTH does for Ollama.",
    "bad request": "To leave a parameter out, use -O omit=NAME, and to set one, "
    "-O parameters.NAME=VALUE.",
    "not a completion": "That is not a chat completion. Check the address, which usually ends in "
    "/v1.",
}


@dataclass(frozen=True)
class Fault:
    kind: Kind
    reason: str
    body: str = ""
    """All that the server said."""
    wait: float | None = None
    """The seconds that it asks for before the next try."""

    def error(self, server: Server) -> MctgError:
        reason = " ".join(server.without_key(self.reason).split())[:_LONGEST_REASON].rstrip(".")
        advice = _ADVICE[self.kind].format(variable=server.provider.key_variables[0])
        return MctgError(f"{server.model} at {server.url} failed: {reason}. {advice}")


def fault_in(response: "httpx2.Response | None", error: Exception) -> Fault:
    if response is None:
        if isinstance(error, TimeoutError):
            return Fault("timed out", "it did not answer in time")
        return Fault("unreachable", str(error) or type(error).__name__)
    status, found = response.status_code, _error_in(response)
    if response.is_redirect:
        return Fault("not found", f"it redirects to {response.headers.get('location')}")
    if response.is_success and found is not None:  # The true status is inside.
        code = found.get("code")
        status = code if isinstance(code, int) and code >= 400 else 502
    reason = f"status {status}, {(found or {}).get('message') or response.text}"
    if "blockReason" in response.text:  # Gemini's filter answers with status 200.
        return Fault("filtered", reason)
    if status < 400:
        return Fault("not a completion", reason)
    usual = _BY_STATUS.get(status, "server busy" if status >= 500 else "bad request")
    worded = (k for k, words in _BY_WORDS.items() if re.search(words, response.text, re.I))
    return Fault(next(worded, usual), reason, response.text, _wait(response))


def _error_in(response: "httpx2.Response") -> dict[str, Any] | None:
    """Gemini puts its error in a list, and OpenRouter may put it in a choice."""
    try:
        body = response.json()
        body = body[0] if isinstance(body, list) else body
        choice = (body.get("choices") or [{}])[0]
        found = body.get("error") or choice.get("error")
    except (ValueError, LookupError, AttributeError):
        return None
    if found:
        return found if isinstance(found, dict) else {"message": found}
    return body if choice.get("finish_reason") == "error" or body.get("message") else None


def _wait(response: "httpx2.Response") -> float | None:
    if delay := re.search(r'"retryDelay":\s*"([\d.]+)s"', response.text):
        return float(delay[1])
    asked = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return float(asked)
    with suppress(ValueError):
        return parsedate_to_datetime(asked).timestamp() - time()
    return None
