"""Junk for testing `natural`, which is made here and not by the corruptions that it learns from."""

import random
import string
from collections.abc import Sequence
from statistics import fmean

import mctg
from mctg.core.config import Config
from mctg.data.corpus import Corpus
from mctg.lm.models import ModelRef
from mctg.methods.references import string_keywords
from mctg.scoring.contract import Reference, Texts
from mctg.scoring.registry import ScorerRecipe

EACH = 50
rng = random.Random(1)


def spoilt(corpus: Corpus) -> dict[str, list[str]]:
    texts = [words for text in corpus.texts if len(words := text.split()) >= 6]
    vocabulary = sorted({word for words in texts for word in words})

    def letters() -> str:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8)))

    kinds = {
        "shuffled words": lambda a, b: rng.sample(a, len(a)),
        "a looped phrase": lambda a, b: a[:2] + a[2:5] * 4,
        "first half": lambda a, b: a[: len(a) // 2],
        "second half": lambda a, b: a[len(a) // 2 :],
        "three words from the middle": lambda a, b: a[2:5],
        "spliced halves": lambda a, b: a[: len(a) // 2] + b[len(b) // 2 :],
        "reversed words": lambda a, b: a[::-1],
        "sorted words": lambda a, b: sorted(a),
        "each word twice": lambda a, b: [word for word in a[:12] for _ in range(2)],
        "the text twice": lambda a, b: a[:20] * 2,
        "two texts interleaved": lambda a, b: [word for pair in zip(a, b) for word in pair][:30],
        "every third word lost": lambda a, b: [word for i, word in enumerate(a) if i % 3 != 1],
        "random words": lambda a, b: rng.sample(vocabulary, 10),
        "random letters": lambda a, b: [letters() for _ in range(6)],
        "no spaces": lambda a, b: ["".join(a[:12])],
        "markup": lambda a, b: ["<p>", *a[:3], "</p>", "{{", *a[3:12], "}}"],
    }
    return {k: [" ".join(f(*rng.sample(texts, 2))) for _ in range(EACH)] for k, f in kinds.items()}


def keywords(corpus: Corpus) -> dict[str, list[str]]:
    strung = string_keywords(corpus, dict.fromkeys(corpus.cells, -(-EACH // len(corpus.cells))), 0)
    return {"keywords": [text for _, text in strung]}


def share(scorer: mctg.Scorer, texts: Sequence[str]) -> float:
    return round(fmean(scorer.score(Texts(texts, [()] * len(texts)))["natural"]), 4)


def fitted(real: Corpus, name: str = "small", options: dict | None = None) -> mctg.Scorer:
    preset = Config.load(name, options)
    encoder = ModelRef.resolve(preset.judge.model)
    reference = Reference(real, real, real, encoder, None, preset.generation().max_tokens)
    scorer = ScorerRecipe.resolve("natural", preset).build(reference, "auto")
    scorer.fit()
    return scorer
