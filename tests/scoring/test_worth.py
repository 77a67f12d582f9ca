import random

import numpy as np
import pytest

from mctg.core.grid import Grid
from mctg.data.corpus import Corpus
from mctg.lm.models import ModelRef
from mctg.methods.references import string_keywords, telling_words
from mctg.scoring.contract import Reference, Texts
from mctg.scoring.intervals import Gains, worth
from mctg.scoring.worth import Worth, WorthSettings

GRID = Grid({"mood": ("bad", "good"), "place": ("film", "hotel")})
HOLE = ("bad", "hotel")
# Nothing that is said of a bad hotel is said of anything else.
WORDS = {
    ("bad", "film"): "dull plot",
    ("good", "film"): "great plot",
    ("good", "hotel"): "great room",
    HOLE: "cold shower",
}


def rows(cells, count, seed):
    rng, filler = random.Random(seed), ["the", "was", "a", "and", "we", "it", "very", "our"]
    asked = [cell for cell in cells for _ in range(count)]
    return Corpus.build(GRID, [" ".join([WORDS[c], *rng.sample(filler, 3)]) for c in asked], asked)


@pytest.fixture(scope="module")
def measure(models):
    seen, encoder = rows(list(WORDS)[:3], 30, 0), ModelRef.resolve(models["bert"])
    reference = Reference(rows(WORDS, 40, 1), seen, rows([HOLE], 20, 2), encoder, None, 32)
    scorer = Worth(WorthSettings(), reference, "cpu")
    scorer.fit()

    def run(texts):
        found = scorer.score(Texts(texts, [HOLE] * len(texts), "unseen"))
        return worth({("", 0): Gains(**found["gains"])})

    return run


def test_texts_like_the_real_ones_are_worth_one_and_others_less(measure):
    assert measure(rows([HOLE], 20, 3).texts)["worth"] == pytest.approx(1, abs=0.1)
    assert measure(rows([("good", "film")], 20, 3).texts)["worth"] < 0.5


@pytest.mark.parametrize(("written", "compared"), [(50, 20), (15, 15)])
def test_equal_numbers_of_rows_are_compared(measure, written, compared):
    assert measure(rows([HOLE], written, 3).texts)["worth_probes"]["rows"] == compared


def test_without_real_text_of_the_unseen_cells_there_is_a_reason():
    seen = rows(list(WORDS)[:3], 5, 0)
    scorer = Worth(WorthSettings(), Reference(seen, seen, rows([HOLE], 5, 0), None, None, 8), "cpu")
    scorer.fit()
    assert "no real text" in scorer.score(Texts(["a"], [HOLE], "unseen"))["reason"]


def simulated(rng, none, filled, real):
    ease = rng.random(300)
    noisy = [np.where(rng.random(300) < 0.3, rng.random(300), ease) for _ in range(3)]
    return Gains.of(*(one < share for one, share in zip(noisy, (none, filled, real))), rows=60)


def test_a_denominator_within_noise_gives_a_reason_and_no_figure():
    rng = np.random.default_rng(0)
    found = [worth({("", 0): simulated(rng, 0.6, 0.7, 0.6)}) for _ in range(100)]
    assert sum(one["worth"] is None and "noise" in one["worth_reason"] for one in found) >= 93


def test_the_interval_covers_the_true_ratio():
    rng = np.random.default_rng(0)
    ends = [worth({("", 0): simulated(rng, 0.4, 0.5, 0.8)})["worth_interval"] for _ in range(400)]
    assert 0.92 <= np.mean([low <= 0.25 <= high for low, high in ends]) <= 0.98


def test_keywords_are_the_words_of_one_attribute_and_not_of_its_companions():
    seen = rows(list(WORDS)[:3], 30, 0)
    assert [words[0] for words in telling_words(seen)] == ["dull", "great", "plot", "room"]
    texts = string_keywords(seen, {HOLE: 5}, seed=0)
    assert len(set(texts)) == 5 and texts == string_keywords(seen, {HOLE: 5}, seed=0)
