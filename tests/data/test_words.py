import pytest

from mctg.data.similarity import find_copies
from mctg.data.words import join_units, units, words
from mctg.scoring.measures import dist3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's late - again!", ["It's", "late", "-", "again!"]),
        ("We ate 饺子 at the café", ["We", "ate", "饺子", "at", "the", "café"]),
        ("车很准时。好", ["车", "很", "准", "时。", "好"]),
        ("バスが来た", ["バ", "ス", "が", "来", "た"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("버스가 늦었다", ["버스가", "늦었다"]),
    ],
)
def test_units_suit_the_script_and_join_again(text, expected):
    assert units(text) == expected
    assert join_units(expected) == text


def test_words_lose_case_and_punctuation_but_no_vowel_sign():
    assert words("It's LATE.") == ["it", "s", "late"]
    assert words("用iPhone买票。") == ["用", "iphone", "买", "票"]
    assert words("बस देर से आई।") == ["बस", "देर", "से", "आई"]


def test_measures_count_the_characters_of_chinese():
    assert dist3(["车很准时", "车很准点"]) == 0.75
    text = "".join(map(chr, range(0x4E00, 0x4E20)))
    assert find_copies([text[:20], text[:19]], [text]) == [True, False]
