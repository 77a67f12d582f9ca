"""Whether a model can read the language of some texts."""

from collections.abc import Sequence
from typing import Any
from unicodedata import east_asian_width

from mctg.data.dataset import load
from mctg.lm.models import ModelRef, shared_tokenizer

_TOKENIZED_TEXTS = 300
_FOREIGN_RATIO = 1.4
_LETTERS_A_WIDE_CHARACTER = 2.5


def foreignness(texts: Sequence[str], model: ModelRef) -> float | None:
    """How many times as many tokens it needs as for English, or None if that is about as many.

    A tokenizer is trained on what its model reads, so it cuts any other language into scraps.
    """
    tokenizer = shared_tokenizer(model)
    english = _tokens_a_letter(tokenizer, load("sample").corpus.texts)
    ratio = _tokens_a_letter(tokenizer, texts) / english
    return ratio if ratio >= _FOREIGN_RATIO else None


def _tokens_a_letter(tokenizer: Any, texts: Sequence[str]) -> float:
    """Capitals, numbers and punctuation cost tokens in any language, so they are left out."""
    some = " ".join(text[:500] for text in texts[:: 1 + len(texts) // _TOKENIZED_TEXTS]).lower()
    words = "".join(c if c.isalpha() else " " for c in some).split()
    wide = sum(east_asian_width(c) == "W" for word in words for c in word)
    letters = sum(map(len, words)) + (_LETTERS_A_WIDE_CHARACTER - 1) * wide
    tokens = tokenizer(" ".join(words), add_special_tokens=False, verbose=False)["input_ids"]
    return len(tokens) / max(1, letters)
