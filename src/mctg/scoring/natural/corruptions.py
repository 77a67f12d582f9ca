"""Ways to spoil real texts. A spoilt text keeps the corpus's content and loses only its form, so
a detector that learns from them has no reason to learn what the corpus is about."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from mctg.data.words import join_units, units

Words = list[str]

# Each kind's turns in a round. Subtle kinds need more examples.
TURNS = {
    "reordered": 1,
    "looped": 1,
    "listed": 1,
    "unfinished": 4,
    "headless": 4,
    "spliced": 4,
    "stuffed": 2,
    "wandering": 1,
    "garbled": 1,
    "thinned": 2,
}
_FUNCTION_WORD_SHARE = 0.4


def is_word(piece: str) -> bool:
    return any(character.isalnum() for character in piece)


def bare(word: str) -> str:
    """A word without its case and punctuation."""
    return "".join(character for character in word.casefold() if character.isalnum())


def common_words(texts: Sequence[str]) -> list[str]:
    """The commonest words, which between them make up much of the text. In any language these
    are mostly its function words."""
    counts = Counter(word for text in texts for word in map(bare, units(text)) if word)
    common, left = [], _FUNCTION_WORD_SHARE * counts.total()
    for word, count in counts.most_common():
        if left <= 0:
            break
        common.append(word)
        left -= count
    return common


class Corruptions:
    """Each kind has a method, which spoils one text that is given as its `units`."""

    def __init__(self, texts: Sequence[str], seed: int) -> None:
        self.rng, self.texts = random.Random(seed), [units(text) for text in texts]
        self.common = set(common_words(texts))
        self.content = [w for words in self.texts for w in self._content(words)] or ["a"]
        self.following: dict[str, list[str]] = defaultdict(list)
        for words in self.texts:
            for word, after in zip(words, [*words[1:], ""]):
                self.following[word].append(after)

    def spoil(self, text: str, kind: str) -> str | None:
        """`text` with a fault of a kind in `TURNS`, or None if a few tries leave it as it was."""
        whole = units(text)
        tries = (getattr(self, kind)(whole) for _ in range(5 if whole else 0))
        return next((join_units(words) for words in tries if words and words != whole), None)

    def reordered(self, words: Words) -> Words:
        size = len(words) if self.rng.random() < 0.4 else min(len(words), self.rng.randint(4, 6))
        start = self.rng.randint(0, len(words) - size)
        window = self.rng.sample(words[start : start + size], size)
        return [*words[:start], *window, *words[start + size :]]

    def looped(self, words: Words) -> Words:
        end = self.rng.randint(1, len(words))
        span = words[max(0, end - self.rng.choice([1, 2, 3, 4, len(words)])) : end]
        link = self.rng.choice([[], [], [self._function_word()]])
        repeats = [*link, *span] * self.rng.randint(1 if len(span) > 2 else 2, 3)
        return [*words[:end], *repeats, *self.rng.choice([[], words[end:]])]

    def listed(self, words: Words) -> Words:
        kept = self._content(words) if self.rng.random() < 0.5 else []
        if not 3 <= len(kept) <= len(words) - 3:
            kept = self.rng.choices(self.content, k=self.rng.randint(3, 9))
        listing = self.rng.choice([" ", " ", ", "]).join(map(bare, kept)).split()
        return self._dressed(listing, words)

    def unfinished(self, words: Words) -> Words:
        kept = words[: self.rng.randint(1, max(1, 3 * len(words) // 4))]
        # With a full stop put back, many a beginning would be a sentence.
        dangling = bare(kept[-1]) in self.common
        return self._dressed(kept, words) if dangling and self.rng.random() < 0.5 else kept

    def headless(self, words: Words) -> Words:
        start = self.rng.randint(1, max(1, 2 * len(words) // 3))
        kept = words[start : self.rng.choice([len(words), len(words), start + 3, start + 5])]
        return self._dressed(kept, words) if kept and self.rng.random() < 0.3 else kept

    def spliced(self, words: Words) -> Words:
        other = self.rng.choice(self.texts)
        first, second = (round(len(w) * self.rng.uniform(0.3, 0.7)) for w in (words, other))
        # A join at the end of a sentence, or after the same word, often reads well.
        last = words[max(0, first - 1)]
        if not last[-1].isalnum() or last == other[max(0, second - 1)]:
            return words
        return [*words[:first], *other[second:]]

    def stuffed(self, words: Words) -> Words:
        """One or two telling words, put wherever a word could go, as too strong a control does."""
        source = self.rng.choice([self._content(words), self._content(words), self.content])
        telling = [bare(word) for word in self.rng.choices(source or self.content, k=2)]
        places = [i for i, word in enumerate(words) if self._content([word])] or [0]
        stuffed = list(words)
        for place in self.rng.sample(places, min(len(places), self.rng.randint(2, 4))):
            new = self.rng.choice(telling[: self.rng.randint(1, 2)])
            old = words[place]
            new = new.capitalize() if old.istitle() else new
            ending = "" if old[-1].isalnum() else old[-1]
            stuffed[place] = f"{new} {old}" if self.rng.random() < 0.3 else new + ending
        return stuffed

    def wandering(self, words: Words) -> Words:
        """Each word could follow the last, and the whole means nothing."""
        chain = words[: self.rng.randint(1, 3)]
        while len(chain) < 2 * len(words) and (after := self.rng.choice(self.following[chain[-1]])):
            chain.append(after)
        return chain if len(chain) > 5 else words

    def thinned(self, words: Words) -> Words:
        lost = self.rng.sample(range(len(words)), min(len(words), 2 + len(words) // 5))
        return [word for place, word in enumerate(words) if place not in lost]

    def garbled(self, words: Words) -> Words:
        garbled = list(words)
        for place in self.rng.sample(range(len(words)), min(len(words), 2 + len(words) // 5)):
            letters = self.rng.sample(words[place], len(words[place]))
            fused = words[place] + self.rng.choice(self.content)[-3:]
            garbled[place] = self.rng.choice(["".join(letters), fused, self._function_word(), ""])
        return " ".join(garbled).split()

    def _content(self, words: Words) -> Words:
        return [word for word in words if is_word(word) and bare(word) not in self.common]

    def _function_word(self) -> str:
        return self.rng.choice(sorted(self.common) or ["a"])

    def _dressed(self, words: Words, like: Words) -> Words:
        """`words`, with the capital and the final punctuation that a real text has."""
        text, mark = " ".join(words), like[-1][-1]
        if like[0][0].isupper():
            text = text[0].upper() + text[1:]
        if text[-1].isalnum() and not mark.isalnum():
            text += mark if is_word(like[-1]) else f" {mark}"
        return text.split()
