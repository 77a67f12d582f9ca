"""The words of a text, in units that suit its script."""

import re
import unicodedata
from collections.abc import Iterable

# Scripts that put no space between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u31f0-\u31ff"
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
# Vowel signs and points, from Hebrew to Khmer. They are part of a word, though `\w` omits them.
_MARKS = "".join(c for c in map(chr, range(0x591, 0x1800)) if unicodedata.category(c)[0] == "M")
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_UNIT = re.compile(rf"\W*[{_UNSPACED}]\W*|[^{_UNSPACED}]+")
_SPACE_BETWEEN_CHARACTERS = re.compile(rf"([{_UNSPACED}][^\w ]*) (?=[^\w ]*[{_UNSPACED}])")
_WORD = re.compile(rf"\w[\w{_MARKS}]*")


def units(text: str) -> list[str]:
    """The text's pieces between spaces or, in a script without spaces, its characters.

    Marks and punctuation stay with their unit, so only spaces are lost. A text that merely quotes
    such a script, having fewer of its characters than pieces, is cut at its spaces alone.
    """
    pieces = text.split()
    if text.isascii() or len(_CHARACTER.findall(text)) < len(pieces):
        return pieces
    return [unit for piece in pieces for unit in _UNIT.findall(piece)]


def join_units(parts: Iterable[str]) -> str:
    """A text of these units, with a space between two unless their script has none."""
    return _SPACE_BETWEEN_CHARACTERS.sub(r"\1", " ".join(parts))


def words(text: str) -> list[str]:
    """The text's units without their case and punctuation."""
    return _WORD.findall(" ".join(units(text.casefold())))
