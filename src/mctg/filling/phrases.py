"""How far a text strays from the table's wording.

A small model goes wrong where it leaves the phrases that it was tuned on, and each new run of
three words is another chance to do so.
"""

from collections.abc import Iterable

from mctg.data.words import words


def new_phrases(texts: Iterable[str], table: Iterable[str]) -> dict[str, int]:
    """For each text, how many of its word trigrams no row of the table has."""
    own = {text: _trigrams(text) for text in texts}
    new = {trigram for trigrams in own.values() for trigram in trigrams}
    for row in table:
        new.difference_update(_trigrams(row))
    return {text: sum(trigram in new for trigram in trigrams) for text, trigrams in own.items()}


def _trigrams(text: str) -> list[tuple[str, str, str]]:
    """The start and the end of the text count as words."""
    padded = ["", *words(text), ""]
    return list(zip(padded, padded[1:], padded[2:]))
