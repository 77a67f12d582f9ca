"""Four small tables with three holes each, and the real rows that the holes hide."""

import random
import re
from dataclasses import dataclass, replace
from functools import cached_property

import mctg
from mctg.core.config import Config
from mctg.core.grid import Combination
from mctg.data.corpus import Corpus
from mctg.lm.models import ModelRef
from mctg.scoring.contract import Reference
from mctg.scoring.intervals import worth
from mctg.scoring.registry import ScorerRecipe
from mctg.scoring.worth import drawn

HOLES = {
    "sgd": ["hotels confirm", "flights offer", "events request"],
    "xsid": ["de BookRestaurant", "id SearchScreeningEvent", "tr PlayMusic"],
    "forms": ["Negative Electronics", "Positive Books", "Negative Clothing"],
}
DEVELOPMENT = {
    "sgd": ["restaurants offer", "hotels request", "flights confirm"],
    "xsid": ["nl SearchScreeningEvent", "it PlayMusic", "id BookRestaurant"],
    "forms": ["Positive Music", "Negative Movies", "Positive Sports"],
}
FORM = (
    "\n--\nSent through the customer feedback form. [x] I bought this item myself. [x] I have read "
    "the guidelines for reviews and my review follows them. [x] The shop may show this review on "
    "its pages and may shorten it. [ ] Please have someone from the service team contact me."
)


@dataclass(frozen=True)
class Table:
    name: str
    whole: Corpus
    """With the rows of the holes."""
    test: Corpus
    holes: list[Combination]
    max_tokens: int = 64

    @property
    def seen(self) -> Corpus:
        return self.whole.only(set(self.whole.cells) - set(self.holes))

    @property
    def dataset(self) -> mctg.Dataset:
        grid = self.whole.grid
        return mctg.load(
            self.seen.records(), aspects=list(grid.aspects), describe=grid.descriptions
        )

    @property
    def only(self) -> list[dict]:
        return [self.whole.grid.named(hole) for hole in self.holes]

    def worth(self, rows: list[dict]) -> float | None:
        """On real rows that no writer has seen."""
        grid = self.whole.grid
        cells = [tuple(row[aspect] for aspect in grid.aspects) for row in rows]
        written = Corpus.build(grid, [row["text"] for row in rows], cells)
        return self.worth_of(written, written.counts)

    def worth_of(self, added: Corpus, counts: dict[Combination, int]) -> float | None:
        real = drawn(self.whole.only(self.holes), counts)
        return worth({("", 0): self._scorer.gains(added, real)})["worth"]

    @cached_property
    def _scorer(self) -> mctg.Scorer:
        preset, hidden = Config.load("modern"), self.whole.only(self.holes)
        encoder = ModelRef.resolve(preset.judge.model)
        reference = Reference(self.test, self.seen, hidden, encoder, None, self.max_tokens)
        scorer = ScorerRecipe.resolve("worth", preset).build(reference, "cpu")
        scorer.fit()
        return scorer


def tables(sgd_file: str, development: bool = False) -> list[Table]:
    """Settings are chosen on the holes of `development`, and never on the others."""
    holes = {
        k: [tuple(h.split()) for h in v] for k, v in (DEVELOPMENT if development else HOLES).items()
    }
    cebab, xsid = (mctg.load(name).corpus.divide(0.5) for name in ("cebab", "xsid"))
    by_chance = random.Random(int(development)).sample(sorted(cebab[0].cells), 3)
    return [
        Table("sgd", *_parted(mctg.load(sgd_file).corpus, 60, 200), holes["sgd"]),
        Table("cebab", _parted(cebab[0], 50)[0], cebab[1], by_chance),
        Table("xsid", _parted(xsid[0], 20)[0], xsid[1], holes["xsid"]),
        Table("forms", *_parted(_forms(), 40, 200), holes["forms"], max_tokens=200),
    ]


def _parted(corpus: Corpus, first: int, second: int = 0) -> tuple[Corpus, Corpus]:
    """So many rows of each cell, and so many others."""
    rng, cells = random.Random(0), corpus.rows_by_combination().values()
    some = [rng.sample(rows, min(len(rows), first + second)) for rows in cells]
    return tuple(
        corpus.take(r for rows in some for r in rows[part])
        for part in (slice(first), slice(first, None))
    )


def _forms() -> Corpus:
    """Amazon's reviews, cut at a sentence's end within 400 characters. Most end with one form."""
    corpus, rng = mctg.load("amazon").corpus, random.Random(0)
    starts = (re.match(r".{0,400}(?:[.!?](?= )|$)|.{0,400}", text)[0] for text in corpus.texts)
    return replace(corpus, texts=tuple(text + FORM * (rng.random() < 0.8) for text in starts))
