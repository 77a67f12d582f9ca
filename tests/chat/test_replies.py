import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mctg.chat.replies import Reply, Style, one_text_in, texts_in
from tests.helpers import ROOT

BOTH = ["One.", "Two."]
CASES = ROOT.parent / "shared" / "cases" / "replies"


def read(content, cut_off=False, **style):
    return texts_in(Reply.of(content, cut_off), Style(**style))


@pytest.mark.parametrize(
    "content",
    [
        '["One.", "Two."]',
        '{"texts": ["One.", "Two."]}',
        '{"tone": "calm", "labels": ["a"], "rows": [{"text": "One."}, {"text": "Two."}]}',
        '[{"id": 1, "note": "One.", "tag": "a"}, {"id": 2, "note": "Two.", "tag": "b"}]',
        '{"1": "One.", "2": "Two."}',
        '{"text": "One."}\n{"text": "Two."}',
        '[["One."], ["Two."]]',
        '[\n  "One."\n  "Two."\n]',
        "['One.', 'Two.']",
        "[\u201cOne.\u201d, \u201cTwo.\u201d]",
        '["One.", "Two.", "..."]',
        'Gladly!\n```json\n[\n"One.",\n"Two.",\n]\n```\nAsk me for ["more"] at any time.',
        '["One.", "Two.",]\nAnything else?',
        '["One.", "A 5" nail", "Two."]',
        '["One.", "Dear [Name], hi.", "Ask {agent}.", "See <order number>.", "Two."]',
        '<think>["a", "draft", "plan"]</think>["One.", "Two."]',
        'Maybe ["a", "draft", "plan"].\n</think>\n["One.", "Two."]',
        'Okay, the user wants two. Say ["a", "b", "c"]? No.\n\n["One.", "Two."]',
        "Sure!\n\n1. One.\n2. Two.\n\nThey all fit.",
        "Certainly! Here are two new texts.\n\nOne.\nTwo.\n\nLet me know if you need more.",
        "One.\nTwo.\nI hope these help!",
        "**Texts:**\n- **One.**\n- 'Two.'",
    ],
)
def test_a_reply_gives_its_whole_texts_and_nothing_else(content):
    assert read(content) == BOTH


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('["One.", "Two is cut', ["One."]),
        ('```json\n{\n"texts": [\n{"text": "One."}, {"text": "Two is', ["One."]),
        ('Here they are:\n1. "One."\n2) Two.\n3. Three is cut', BOTH),
        ("The bed was", []),
        ("<think>It should be", []),
        ('They must be calm.\nAnd short.\nA draft:\n1. One.\n["One.", "Two."]\nWait, no', []),
    ],
)
def test_a_reply_that_is_cut_off_gives_no_fragment_and_no_reasoning(content, texts):
    assert read(content, cut_off=True) == texts


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("\u201cThe bed was hard.\u201d", ["The bed was hard."]),
        ('"Yes," she said, "now."', ['"Yes," she said, "now."']),
        ('["It said "open" all day.", "Two."]', ['It said "open" all day.', "Two."]),
        ("I'm sorry, but I can't help with that.", []),
        ('{"error": "I will not write those."}', []),
        ("I can't help loving this place.", ["I can't help loving this place."]),
        ("[]", []),
        ('"act": "ask",\n"text": "One?",\n"act": "ask",\n"text": "Two?"', ["One?", "Two?"]),
        ('["At **8:30**, in **Oslo**.", "f**k, 2**3"]', ["At 8:30, in Oslo.", "f**k, 2**3"]),
        ('["Let me know if it comes.", "Sure!"]', ["Let me know if it comes.", "Sure!"]),
    ],
)
def test_what_only_looks_like_framing_stays(content, texts):
    assert read(content) == texts


def test_what_the_table_has_too_is_no_fault():
    style = Style.of(["Dear [NAME],\n**no**"])
    assert texts_in(Reply("Hi [NAME],\n**yes**"), style) == ["Hi [NAME],\n**yes**"]


@given(
    st.lists(st.text('ab ,:]}\\"\n\u00e9', min_size=1).map("x{}x".format), min_size=1), st.data()
)
def test_json_is_read_exactly_and_a_cut_loses_only_the_end(texts, data):
    content = json.dumps({"texts": texts}, ensure_ascii=data.draw(st.booleans()))
    assert read(content) == texts
    found = read(content[: data.draw(st.integers(0, len(content)))], cut_off=True)
    assert found == texts[: len(found)]


@pytest.mark.parametrize(
    ("content", "cut_off", "text"),
    [
        (
            'Sure! Here is a new review:\n\n"It was cold."\n\nI hope this helps!',
            False,
            "It was cold.",
        ),
        ("Hmm.\n</think>\n\nIt was cold.\n\nAnd wet.", False, "It was cold.\n\nAnd wet."),
        ('{"text": "It was cold."}', False, "It was cold."),
        ("Let me know when it ships.", False, "Let me know when it ships."),
        ("It was cold and", True, "It was cold and"),
        ("<think>Hmm.</think>It", True, ""),
        ("We need to write a new text about hotels, so", True, ""),
        ("I cannot help with that request.", False, ""),
        (" ... ", False, ""),
    ],
)
def test_a_reply_for_one_text(content, cut_off, text):
    assert one_text_in(Reply.of(content, cut_off), Style()) == text


@pytest.mark.skipif(not CASES.is_dir(), reason="the recorded replies are not here")
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("trailing-comma", 8),
        ("stray-quote", 8),
        ("objects", 8),
        ("thinking", 0),
        ("placeholders", 2),
    ],
)
def test_recorded_replies(name, count):
    found = read((CASES / f"{name}.reply.txt").read_text(), cut_off=name == "thinking")
    whole = [
        text for text in found if not text.endswith('"fragile" but it is fine, just so you know.')
    ]
    assert whole == json.loads((CASES / "good.json").read_text())[:count]
