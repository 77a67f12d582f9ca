"""The client, against the ways in which OpenAI-compatible servers differ."""

import signal
import threading
import time

import pytest

import mctg
from mctg.core.jobs import Caps, JobStore
from tests.api import completion, prompt_of


def bodies(api):
    return [body for _, body in api.calls]


def test_only_what_is_needed_is_sent_and_the_user_has_the_last_word(api, ask):
    assert ask()[1]["parameters"] == {"max_tokens": 100, "seed": 0, "temperature": 1}
    api.answer = lambda body: "Yes."
    own = {"parameters": {"top_k": "5", "effort": "low"}, "omit": "seed, temperature"}
    assert ask(own)[1]["parameters"] == {"max_tokens": 100, "top_k": 5, "effort": "low"}
    assert bodies(api)[1].keys() == {"model", "messages", "stream", "max_tokens", "top_k", "effort"}


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("seed", (400, [{"error": {"message": 'Unknown name "seed": Cannot find field.'}}])),
        ("seed", (422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]})),
        ("temperature", (400, {"error": {"message": "`temperature` and `top_p` cannot both be"}})),
        ("response_format", (400, {"error": {"message": "JSON mode is not enabled."}})),
        ("max_tokens", (400, {"error": {"message": "Use 'max_completion_tokens' instead."}})),
    ],
)
def test_a_refused_parameter_is_left_out_and_found_only_once(api, ask, name, refusal):
    api.answer = lambda body: refusal if name in body else "Yes."
    texts, usage = ask(count=5, top_p=0.9, schema={"type": "object", "properties": {}})
    assert (texts, usage["requests"], usage["tokens"]) == (["Yes."] * 5, 6, 550)
    assert name not in usage["parameters"] and len(usage["parameters"]) >= 4


def test_a_limit_on_the_reply_lowers_it_and_keeps_the_examples(api, ask):
    refusal = 400, {"error": {"param": "max_tokens", "message": "max_tokens is too large: 100."}}
    api.answer = lambda body: refusal if body["max_tokens"] > 30 else "Yes."
    assert ask(count=2)[0] == ["Yes."] * 2
    assert [(b["max_tokens"], prompt_of(b)) for b in bodies(api)] == [
        (limit, "Hi.") for limit in (100, 50, 25, 25)
    ]


@pytest.mark.parametrize("window", [1000, 4096])
def test_a_prompt_that_is_cut_in_silence_is_shortened(api, ask, window):
    def answer(body):
        tokens = len(prompt_of(body)) // 4
        reply = completion("whole" if tokens < window else "cut")
        return 200, reply | {
            "usage": {"prompt_tokens": min(window, tokens), "completion_tokens": 1}
        }

    api.answer = answer
    texts, usage = ask(prompt="a longer word " * 1400)
    assert texts == ["whole"] and set(usage["failed"]) == {"prompt cut"}


@pytest.mark.parametrize(
    "stub",
    [
        completion("<think>Well", "length"),
        completion("First I weigh the", "length"),
        completion(None, "length", reasoning_content="Well"),
        completion("The", "length")
        | {"usage": {"completion_tokens_details": {"reasoning_tokens": 99}}},
    ],
)
def test_a_reply_cut_off_while_thinking_is_asked_again_with_room(api, ask, stub):
    api.answer = lambda body: "Well.</think>Yes." if body["max_tokens"] > 1000 else (200, stub)
    assert ask(count=3)[0] == ["Yes."] * 3 and len(api.calls) == 4


def test_room_to_think_gives_way_to_the_window(api, ask):
    def answer(body):
        if body["max_tokens"] > 3000:
            return 400, {"message": "This model's maximum context length is 3000 tokens."}
        return "Yes." if body["max_tokens"] > 1000 else (200, completion("<think>", "length"))

    api.answer = answer
    assert ask()[0] == ["Yes."] and prompt_of(bodies(api)[-1]) == "Hi."


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((400, [{"error": {"message": "Bad\nnews."}}]), "400, Bad news. To leave a parameter out"),
        ((400, {"error": {"message": "API key not valid."}}), "Check the key in OPENAI_API_KEY"),
        ((404, {"error": "model 'm' not found"}), "model 'm' not found. Check the model's name"),
        ((429, {"error": {"code": "insufficient_quota", "message": "No."}}), "Add credit"),
        ((200, {"error": {"code": 402, "message": "Pay up"}}), "402, Pay up. Add credit"),
        ((200, {"hello": "world"}), "not a chat completion"),
    ],
)
def test_an_error_has_its_reason_and_fitting_advice(api, ask, response, message):
    api.answer = lambda body: response
    with pytest.raises(mctg.MctgError, match=message):
        ask(count=20)
    assert len(api.calls) == 1


def test_a_reply_that_ends_in_an_error_is_tried_again(api, ask, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("mctg.chat.client.anyio.sleep", sleep)
    script = ["Yes.", (200, completion("Half a", "error")), (429, {}, ("Retry-After", "200"))]
    api.answer = lambda body: script.pop()
    assert ask()[0] == ["Yes."] and 200 in waits


def test_replies_that_cannot_be_read_stop_it_early_and_one_is_shown(api, ask):
    api.answer = lambda body: (200, completion("Once upon a time", "length"))
    with pytest.raises(mctg.MctgError, match=r"began:\s+Once upon a time"):
        ask(count=100)
    assert len(api.calls) <= 16


def test_answers_are_kept_as_they_arrive(api, ask, tmp_path):
    good, store = api.answer, JobStore(tmp_path)
    api.answer = lambda body: (401, {}) if body["seed"] == 3 else good(body)
    with pytest.raises(mctg.MctgError):
        ask({"concurrency": 1}, count=6, store=store)
    api.answer = good
    assert ask(count=6, store=store)[0] == [f"reply {i}" for i in range(6)]
    assert sorted(body["seed"] for body in bodies(api)) == [0, 1, 2, 3, 3, 4, 5]


def test_a_cap_on_tokens_holds_with_requests_in_flight_and_is_nearly_reached(api, ask, tmp_path):
    with pytest.raises(mctg.MctgError, match="after 8 requests and 880 tokens"):
        ask(count=50, store=JobStore(tmp_path, caps=Caps(tokens=1000)), prompt="word " * 40)
    assert len(api.calls) == 8  # A ninth could have taken 200 tokens.


def test_an_interrupt_does_not_wait_for_a_server_that_hangs(api, ask):
    finished = []

    def hang(body):
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        api.released.wait(10)
        finished.append(body)
        return "Late."

    api.answer = hang
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    with pytest.raises(KeyboardInterrupt):
        ask()
    signal.signal(signal.SIGINT, before)
    assert not finished


def test_a_model_that_loops_is_not_given_room_to_think(api, ask):
    api.answer = lambda body: (200, completion("It was so good. " * body["max_tokens"], "length"))
    assert ask({"concurrency": 1}, count=2)[0] == [None, None]
    assert [body["max_tokens"] for body in bodies(api)] == [100, 1100, 100]
