"""One request and its reply. Pydantic AI speaks each provider's protocol, through a gate of ours.

The gate sees the request as it leaves and the response as it comes. So the user's parameters reach
any provider, what was sent is known, and the server's own reason survives whatever a library would
make of it.
"""

import json
import warnings
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import anyio
import httpx2
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import DeprecatedModelWarning
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition

from mctg.chat.faults import Fault, fault_in
from mctg.chat.providers import Server
from mctg.chat.replies import Reply, tokens_in
from mctg.chat.settings import ChatSettings
from mctg.core.progress import log

_CONTENT = {"model", "messages", "contents", "stream"}
_GEMINI_PARAMETERS = "generationConfig"
_STRUCTURE = ("response_format", "output_config", "responseJsonSchema")
_OWN_NAMES = {
    "top_p": ["topP"],
    "seed": ["random_seed"],
    "max_tokens": ["max_completion_tokens", "maxOutputTokens"],
    "response_format": [*_STRUCTURE, "responseMimeType"],
}


@dataclass
class Exchange:
    prompt: str
    sampling: Mapping[str, Any]
    schema: Mapping[str, Any] | None
    refused: Collection[str]
    """The parameters that the server has turned down."""
    sent: dict[str, Any] = field(default_factory=dict)
    """The parameters as they left, in the provider's names."""
    response: httpx2.Response | None = None
    error: Exception | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    model: str = ""
    """As the server named it."""

    def has(self, parameter: str) -> bool:
        return any(name in self.sent for name in spellings(parameter))


def spellings(parameter: str) -> list[str]:
    return [parameter, *_OWN_NAMES.get(parameter, ())]


_EXCHANGE: ContextVar[Exchange] = ContextVar("exchange")


@cache
def _warn_once(model: str, replacement: str | None) -> None:
    advice = f" It recommends {replacement}." if replacement else ""
    log.warning(f"The provider of {model} is retiring it.{advice}")


class Connection(httpx2.AsyncClient):
    def __init__(self, server: Server, settings: ChatSettings) -> None:
        # The libraries' own timeouts are for each read, and `ask` has one for the whole request.
        limits = httpx2.Limits(max_connections=settings.concurrency)
        super().__init__(timeout=2 * settings.timeout, limits=limits)
        self._server, self._settings = server, settings
        warnings.filterwarnings("ignore", "Sampling parameters", UserWarning, "pydantic_ai")
        warnings.filterwarnings("ignore", category=DeprecatedModelWarning)
        self._model = server.connect(self)
        if deprecation := self._model.profile.get("deprecation"):
            _warn_once(server.model, deprecation.replacement)

    async def ask(self, exchange: Exchange) -> Reply | Fault:
        _EXCHANGE.set(exchange)
        settings: Any = {**exchange.sampling, "max_retries": 0}
        output = ModelRequestParameters()
        if exchange.schema and self._model.profile.get("supports_json_schema_output"):
            shape = OutputObjectDefinition(dict(exchange.schema), "reply", strict=True)
            output = ModelRequestParameters(output_mode="native", output_object=shape)
        try:
            with anyio.fail_after(self._settings.timeout):
                answer = await model_request(
                    self._model,
                    [ModelRequest.user_text_prompt(exchange.prompt)],
                    model_settings=settings,
                    model_request_parameters=output,
                    instrument=False,
                )
        except Exception as error:  # Each provider's library has errors of its own.
            return fault_in(exchange.response, exchange.error or error)
        return self._reply(answer, exchange)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        exchange, own = _EXCHANGE.get(), httpx2.URL(self._server.url)
        if exchange.sent or request.url.netloc != own.netloc:
            raise PermissionError(f"a library tried a request of its own to {request.url.host}")
        body = self._with_parameters(json.loads(await request.aread()), exchange)
        flat = {**body, **body.get(_GEMINI_PARAMETERS, {})}
        left_out = {*_CONTENT, _GEMINI_PARAMETERS}
        exchange.sent = {
            name: "JSON schema" if name in _STRUCTURE else value
            for name, value in flat.items()
            if name not in left_out and value is not None
        }
        request.headers.pop("content-length", None)
        request = httpx2.Request(request.method, request.url, headers=request.headers, json=body)
        try:
            response = exchange.response = await super().send(request, follow_redirects=False)
        except httpx2.HTTPError as error:
            exchange.error = error
            raise
        if not response.is_success:
            return response
        completion = _whole(response.json(), self._server.model)
        return httpx2.Response(200, json=completion, request=request)

    def _with_parameters(self, body: dict[str, Any], exchange: Exchange) -> dict[str, Any]:
        parameters, refused = body.get(_GEMINI_PARAMETERS, body), exchange.refused
        if self._server.is_compatible:
            # Most compatible servers know only the older name, and some ignore the newer.
            limit = body.pop("max_completion_tokens", None) or body.pop("max_tokens", None)
            body["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = limit
        if exchange.schema and self._server.provider.library_name == "mistral":
            # Mistral takes a schema, though Pydantic AI does not send it one.
            shape = {"name": "reply", "schema": exchange.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        parameters |= self._settings.parameters
        for parameter in {*refused} - {"max_tokens"} | {*self._settings.omit}:
            for name in spellings(parameter):
                parameters.pop(name, None)
        return body

    def _reply(self, answer: ModelResponse, exchange: Exchange) -> Reply | Fault:
        assert exchange.response is not None
        raw, usage, content = exchange.response.json(), answer.usage, answer.text or ""
        counts = raw.get("usage") or {}
        # Gemini's compatible server has the tokens of its thinking only in the total.
        written = max(usage.output_tokens, (counts.get("total_tokens") or 0) - usage.input_tokens)
        exchange.input_tokens = usage.input_tokens or tokens_in(exchange.prompt)
        exchange.output_tokens = written or tokens_in(content)
        exchange.model = answer.model_name or self._server.model
        if answer.finish_reason == "content_filter":
            return Fault("filtered", json.dumps(answer.provider_details, default=str))
        hidden = usage.details.get("reasoning_tokens") or usage.details.get("thoughts_tokens")
        reasoned = bool(answer.thinking or hidden or 0 < usage.output_tokens < written)
        return Reply.of(
            self._server.without_key(content), answer.finish_reason == "length", reasoned
        )


def _whole(reply: dict[str, Any], model: str) -> dict[str, Any]:
    """A completion with the fields that small servers leave out and the library demands."""
    choices = reply.get("choices", ())
    if reply.get("error") or any(
        c.get("error") or c.get("finish_reason") == "error" for c in choices
    ):
        raise ValueError("the reply holds an error")
    if not choices:
        return reply
    for index, choice in enumerate(choices):
        choice["index"], choice["message"]["role"] = index, "assistant"
        if choice.get("finish_reason") not in ("length", "content_filter", "model_length"):
            choice["finish_reason"] = "stop"
    if counts := reply.get("usage"):
        for name in ("prompt_tokens", "completion_tokens", "total_tokens"):
            counts[name] = counts.get(name) or 0
    given = {name: value for name, value in reply.items() if value}
    return {"id": "-", "created": 1, "model": model} | given | {"object": "chat.completion"}
