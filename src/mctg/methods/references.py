"""Reference rows: bounds to read the methods against. `real-text` reads unseen rows."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from mctg.core.grid import Combination, Grid, nearest
from mctg.core.hashing import derive_seed
from mctg.core.jobs import Workspace
from mctg.data.corpus import Corpus, canonical
from mctg.data.words import words
from mctg.lm.models import ModelRef, shared_tokenizer
from mctg.methods.jobs import WriteTexts, write_texts
from mctg.protocols.space import attribute_matrix
from mctg.protocols.split import Split

REAL_TEXT, NEAREST_SEEN, KEYWORDS = "real-text", "nearest-seen", "keywords"
DESCRIPTIONS = {
    REAL_TEXT: "Reference: real texts of the asked combination.",
    NEAREST_SEEN: "Reference: real texts of the closest seen combination.",
    KEYWORDS: "Reference: junk made of each attribute's most telling words.",
}

_KEPT, _DRAWN = 12, 3
_RIDGE = 1e-3


def cut_to(
    max_tokens: int, model: ModelRef, texts: Sequence[tuple[Combination, str]]
) -> list[tuple[Combination, str]]:
    """Each text, no longer than a method with that backbone could have written it."""
    tokenizer = shared_tokenizer(model)

    def cut(text: str) -> str:
        tokens = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        kept = tokenizer.decode(tokens[:max_tokens], clean_up_tokenization_spaces=False)
        return text if len(tokens) <= max_tokens else str(kept)

    return [(asked, cut(text)) for asked, text in texts]


def draw_real_texts(
    name: str, pool: Corpus, split: Split, wanted: Mapping[Combination, int], seed: int
) -> list[tuple[Combination, str]]:
    """Up to `wanted` texts for each combination, none twice within a side.

    Combinations take turns, so that those which share a source share it evenly.
    """
    drawn = []
    for side in split.sides().values():
        rng = random.Random(seed)
        queues = {c: rng.sample(rows, len(rows)) for c, rows in pool.rows_by_combination().items()}
        sources = {c: [c] if name == REAL_TEXT else nearest(c, split.seen) for c in side}
        used = set()
        for turn in range(wanted[side[0]]):
            for combination in side:
                while left := [queues[c] for c in sources[combination] if queues.get(c)]:
                    text = pool.texts[left[turn % len(left)].pop()]
                    if canonical(text) not in used:
                        used.add(canonical(text))
                        drawn.append((combination, text))
                        break
    return drawn


def telling_words(seen: Corpus) -> list[list[str]]:
    """For each attribute, the words whose presence it raises most when the other aspects are held
    fixed: its effect in an additive model of a word's frequency, over that frequency's root."""
    texts = [set(words(text)) or {text} for text in seen.texts]
    vocabulary = {word: column for column, word in enumerate(sorted(set().union(*texts)))}
    shares = np.zeros((len(seen.cells), len(vocabulary)))
    for cell, rows in zip(shares, seen.rows_by_combination().values()):
        np.add.at(cell, [vocabulary[word] for row in rows for word in texts[row]], 1 / len(rows))
    x = attribute_matrix(seen.grid, seen.cells).astype(float)
    x -= x.mean(0)
    effects = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ shares)
    ranks = np.argsort(-effects / np.sqrt(shares.mean(0) + 0.01), axis=1, kind="stable")
    return np.array(list(vocabulary))[ranks[:, :_KEPT]].tolist()  # type: ignore[no-any-return]


def string_keywords(
    seen: Corpus, wanted: Mapping[Combination, int], seed: int
) -> list[tuple[Combination, str]]:
    """Texts of a few telling words for each asked attribute, in no order."""
    telling, texts = telling_words(seen), []
    for combination, count in wanted.items():
        rng = random.Random(derive_seed(seed, combination))
        pools = [telling[i] for i in seen.grid.attribute_ids(combination)]
        for _ in range(count):
            drawn = [word for pool in pools for word in rng.sample(pool, min(_DRAWN, len(pool)))]
            texts.append((combination, " ".join(rng.sample(drawn, len(drawn)))))
    return texts


@dataclass(frozen=True, eq=False, repr=False)
class DrawRealTexts(WriteTexts):
    reference: str
    pool: Corpus
    split: Split
    wanted: Mapping[Combination, int]
    tokenizer: ModelRef
    max_tokens: int
    seed: int

    @property
    def count(self) -> int:
        return sum(self.wanted.values())

    def identity(self) -> list[object]:
        source = [self.reference, self.pool.digest, self.split.seen, list(self.wanted.items())]
        return [*source, asdict(self.tokenizer), self.max_tokens, self.seed]

    def run(self, place: Workspace) -> dict[str, Any]:
        drawn = draw_real_texts(self.reference, self.pool, self.split, self.wanted, self.seed)
        write_texts(place, self.pool.grid, cut_to(self.max_tokens, self.tokenizer, drawn))
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class StringKeywords(WriteTexts):
    seen: Corpus
    wanted: Mapping[Combination, int]
    seed: int

    @property
    def count(self) -> int:
        return sum(self.wanted.values())

    def identity(self) -> list[object]:
        return ["keywords", self.seen.digest, list(self.wanted.items()), self.seed]

    def run(self, place: Workspace) -> dict[str, Any]:
        write_texts(place, self.seen.grid, string_keywords(self.seen, self.wanted, self.seed))
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class ImportTexts(WriteTexts):
    """Texts that another tool or run generated, with what that `record`s of them."""

    holds_models = False
    grid: Grid
    texts: Sequence[tuple[Combination, str]]
    record: Mapping[str, Any] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(self.texts)

    def identity(self) -> list[object]:
        return [list(self.grid.aspects), self.texts, *([self.record] if self.record else [])]

    def run(self, place: Workspace) -> dict[str, Any]:
        write_texts(place, self.grid, self.texts)
        return dict(self.record)
