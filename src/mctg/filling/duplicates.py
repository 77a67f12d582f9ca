"""Which candidates repeat a row. A template that many real rows share makes no two rows alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mctg.core.grid import Combination, by_turns
from mctg.data.corpus import Corpus
from mctg.data.similarity import NEAR, NearDuplicates, likeness
from mctg.data.words import words

_PHRASE_WORDS, _MANY_ROWS = 4, 4
_READ_ROWS = 4000
_VERY_NEAR = 0.85


class Duplicates:
    """A duplicate has the words of any known text, or is near one both with and without the table's
    stock phrases.

    With `lenient`, near texts count only within a cell, where a changed word has not changed a
    label, and only if they are very near. People too write rows that are merely alike.
    """

    def __init__(self, table: Corpus, lenient: bool) -> None:
        real = table.real
        read = [real.texts[row] for row in by_turns(real.rows_by_combination().values())]
        phrases = (set(_phrases(words(text))) for text in dict.fromkeys(read[:_READ_ROWS]))
        counts = Counter(phrase for own in phrases for phrase in own)
        self._stock = {phrase for phrase, rows in counts.items() if rows >= _MANY_ROWS}
        self._lenient, self._limit = lenient, _VERY_NEAR if lenient else NEAR
        self._exact: set[int] = set()
        self._wholes: dict[tuple[Combination, str], list[str]] = defaultdict(list)
        self._near: dict[Combination, NearDuplicates] = {}
        self._waiting: dict[Combination, list[str]] = defaultdict(list)
        self.extend(zip(table.texts, table.combinations))

    def extend(self, rows: Iterable[tuple[str, Combination]]) -> None:
        for text, cell in rows:
            self._exact.add(_mark(text))
            self._waiting[self._scope(cell)].append(text)

    def repeats(self, text: str, cell: Combination) -> bool:
        return _mark(text) in self._exact or self._likeness(text, self._scope(cell)) >= self._limit

    def _scope(self, cell: Combination) -> Combination:
        return cell if self._lenient else ()

    def _likeness(self, text: str, scope: Combination) -> float:
        """To the nearest known text, or 0 if none is near. A cell is indexed when first met."""
        index = self._near.get(scope) or self._near.setdefault(scope, NearDuplicates())
        for known in self._waiting.pop(scope, ()):
            if own := self._own_words(known):
                index.add(own)
                self._wholes[scope, own].append(known)
        own = self._own_words(text)
        near = index.near(own) if own else {}
        pairs = (
            (alike, whole) for other, alike in near.items() for whole in self._wholes[scope, other]
        )
        return max((min(alike, likeness(text, whole)) for alike, whole in pairs), default=0)

    def _own_words(self, text: str) -> str:
        every = words(text)
        starts = (i for i, phrase in enumerate(_phrases(every)) if phrase in self._stock)
        shared = {start + i for start in starts for i in range(_PHRASE_WORDS)}
        return " ".join(word for i, word in enumerate(every) if i not in shared)


def _phrases(every: Sequence[str]) -> list[int]:
    return list(map(hash, zip(*(every[i:] for i in range(_PHRASE_WORDS)))))


def _mark(text: str) -> int:
    return hash(tuple(words(text)) or text)
