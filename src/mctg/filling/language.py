"""Whether a backbone can write a table's language, as far as its tokenizer can tell."""

from collections.abc import Sequence
from typing import Any
from unicodedata import east_asian_width

from transformers import AutoTokenizer

from mctg.data.dataset import load
from mctg.lm.loading import ModelRef

_MOST_TEXTS = 300
_LIMIT = 1.4
_LETTERS_A_WIDE_CHARACTER = 2.5


def language_warning(texts: Sequence[str], backbone: ModelRef) -> str | None:
    """A tokenizer is trained on what its model reads, so it cuts any other language into scraps."""
    tokenizer = backbone.load(AutoTokenizer)
    english = _tokens_a_letter(tokenizer, load("sample").corpus.texts)
    if (ratio := _tokens_a_letter(tokenizer, texts) / english) < _LIMIT:
        return None
    return (
        f"{backbone.name} probably cannot write this table's language: it needs {ratio:.1f} times "
        "as many tokens for it as for English. Name a model that knows the language with "
        "--backbone, and an encoder that does with --judge-model."
    )


def _tokens_a_letter(tokenizer: Any, texts: Sequence[str]) -> float:
    """Capitals, numbers and punctuation cost tokens in any language, so they are left out."""
    some = " ".join(text[:500] for text in texts[:: 1 + len(texts) // _MOST_TEXTS]).lower()
    words = "".join(c if c.isalpha() else " " for c in some).split()
    wide = sum(east_asian_width(c) == "W" for word in words for c in word)
    letters = sum(map(len, words)) + (_LETTERS_A_WIDE_CHARACTER - 1) * wide
    tokens = tokenizer(" ".join(words), add_special_tokens=False, verbose=False)["input_ids"]
    return len(tokens) / max(1, letters)
