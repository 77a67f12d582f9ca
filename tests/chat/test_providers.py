"""Each provider's own protocol, through its library, against a mock of its documentation."""

import json
import socket

import pytest

import mctg
from mctg.chat.client import object_of
from mctg.chat.providers import PROVIDERS
from tests.api import completion

SCHEMA = object_of({"text": {"type": "string"}})
NO_ENDPOINT = {"endpoint": "", "endpoint_model": ""}


def like_openai(body):
    if "max_tokens" in body:
        return 400, {"error": {"message": "Use 'max_completion_tokens' instead of 'max_tokens'."}}
    return "Hello."


def like_anthropic(body):
    if {"temperature", "top_p"} <= body.keys() or "seed" in body:
        message = "`temperature` and `top_p` cannot both be specified for this model."
        return 400, {
            "type": "error",
            "error": {"type": "invalid_request_error", "message": message},
        }
    return 200, {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "served-1",
        "content": [
            {"type": "thinking", "thinking": "Hmm.", "signature": "s"},
            {"type": "text", "text": "Hello."},
        ],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 100, "output_tokens": 10},
    }


def like_gemini(body):
    roomy = body["generationConfig"]["maxOutputTokens"] > 1000
    candidate = {
        "content": {"role": "model", "parts": [{"text": "Hello." if roomy else "He"}]},
        "finishReason": "STOP" if roomy else "MAX_TOKENS",
    }
    counts = {"promptTokenCount": 100, "candidatesTokenCount": 1, "thoughtsTokenCount": 9}
    return 200, {"candidates": [candidate], "usageMetadata": counts, "modelVersion": "served-1"}


def like_mistral(body):
    if extra := body.keys() & {"seed", "max_completion_tokens"}:
        detail = [{"type": "extra_forbidden", "loc": ["body", name]} for name in extra]
        return 422, {"object": "error", "message": {"detail": detail}}
    return "Hello."


def like_openrouter(body):
    reply = completion("Hello.") | {"provider": "Someone"}
    reply["choices"][0]["native_finish_reason"] = "end_turn"
    return 200, reply


DOCUMENTED = {
    "openai/gpt-4o": (like_openai, "/chat/completions", "Authorization"),
    "anthropic/claude-sonnet-5-5": (like_anthropic, "/v1/messages", "Authorization"),
    "gemini/gemini-3.5-flash": (
        like_gemini,
        "/v1beta/models/gemini-3.5-flash:generateContent",
        "x-goog-api-key",
    ),
    "mistral/mistral-large-latest": (like_mistral, "/v1/chat/completions", "Authorization"),
    "azure/gpt-4o": (
        like_openai,
        "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21",
        "api-key",
    ),
    "openrouter/openai/gpt-4o": (like_openrouter, "/chat/completions", "Authorization"),
    "ollama/llama3.2": (
        lambda body: "Hello." if "max_tokens" in body else None,
        "/v1/chat/completions",
        "Authorization",
    ),
}


@pytest.fixture
def accounts(api, monkeypatch):
    """Each provider has a key of its own, and is reached at the mock and nowhere else."""
    for name, provider in PROVIDERS.items():
        monkeypatch.setenv(provider.key_variables[0], f"key-for-{name}-alone")
        monkeypatch.setenv(provider.url_variable, api.url.removesuffix("/v1"))
    look_up, hosts = socket.getaddrinfo, set()

    def only_loopback(host, *arguments, **options):
        hosts.add(host)
        return look_up("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert hosts <= {"127.0.0.1"}


@pytest.mark.parametrize("model", DOCUMENTED)
def test_a_providers_name_and_key_are_enough(api, accounts, ask, model):
    api.answer, path, header = DOCUMENTED[model]
    texts, usage = ask(NO_ENDPOINT | {"model": model}, schema=SCHEMA, top_p=0.9)
    assert texts == ["Hello."] and usage["models"] == ["served-1"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (
        100 * len(api.calls),
        10 * len(api.calls),
    )
    assert "JSON schema" in usage["parameters"].values()
    assert (usage["price"] is None) == model.startswith("ollama")
    assert {found.removesuffix("?beta=true") for found in api.paths} == {path}
    key = f"key-for-{model.partition('/')[0]}-alone"
    assert key in {name.lower(): value for name, value in api.headers[0].items()}[header.lower()]
    assert "key-for" not in json.dumps(api.headers).replace(key, "")


@pytest.mark.parametrize("model", DOCUMENTED)
def test_an_error_has_the_servers_reason_and_is_sent_once(api, accounts, ask, model):
    api.answer = lambda body: (503, {"error": {"code": 503, "message": "We are moving house."}})
    with pytest.raises(mctg.MctgError, match=r"503, We are moving house\. Try again later"):
        ask(NO_ENDPOINT | {"model": model, "retries": 0})
    assert len(api.calls) == 1


def test_parameters_reach_gemini_under_its_own_names(api, accounts, ask):
    api.answer = like_gemini
    own = {"parameters": {"thinkingConfig": {"thinkingBudget": "0"}}, "omit": "seed,top_p"}
    ask(NO_ENDPOINT | own | {"model": "gemini/gemini-3.5-flash"}, top_p=0.5)
    sent = api.calls[0][1]["generationConfig"]
    assert sent["thinkingConfig"] == {"thinkingBudget": 0} and not sent.keys() & {"seed", "topP"}


def test_geminis_filter_is_no_error(api, accounts, ask):
    api.answer = lambda body: (200, {"promptFeedback": {"blockReason": "SAFETY"}})
    texts, usage = ask(NO_ENDPOINT | {"model": "gemini/gemini-3.5-flash"})
    assert (texts, usage["failed"]) == ([None], {"filtered": 1})


def test_an_azure_url_is_taken_as_the_portal_gives_it(api, ask):
    path = "/openai/deployments/mine/chat/completions?api-version=2025-01-01-preview"
    ask({"endpoint": api.url.removesuffix("/v1") + path})
    assert api.paths == {path} and api.headers[0]["api-key"] == api.key


def test_a_redirect_is_not_followed(api, ask):
    api.answer = lambda body: (307, {}, ("Location", f"{api.url}/elsewhere"))
    with pytest.raises(mctg.MctgError, match="redirects to"):
        ask()
    assert len(api.calls) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "anthropic/claude"}, "Put it in ANTHROPIC_API_KEY"),
        ({"model": "azure/mine"}, "AZURE_OPENAI_ENDPOINT"),
        ({"model": "gpt-4o"}, "as PROVIDER/NAME, with one of openai"),
        ({"endpoint": "http://127.0.0.1:1/v1?key=abc", "endpoint_model": "m"}, "not in the URL"),
    ],
)
def test_what_is_lacking_is_named_before_any_request(ask, settings, message, monkeypatch):
    monkeypatch.setattr("mctg.chat.client.start_blocking_portal", None)
    with pytest.raises(mctg.MctgError, match=message):
        ask(NO_ENDPOINT | settings)
