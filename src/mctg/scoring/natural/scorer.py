"""A detector of junk, fitted on a corpus's real texts and on corruptions of them.

A language model, a count of words and a tagger each give signals of a text. Most real texts train
the tagger, and the rest teach the verdict how to weigh the signals.
"""

import itertools
import random
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor

from mctg.core.settings import LoopSettings
from mctg.data.words import words
from mctg.lm.backbone import Backbone
from mctg.lm.device import seeded
from mctg.scoring.contract import Scorer, ScorerSettings, Scores, Texts
from mctg.scoring.natural.corruptions import TURNS, Corruptions
from mctg.scoring.natural.signals import (
    TokenScores,
    count_pairs,
    read_lines,
    repetition,
    surprise_signals,
    typography_signals,
    word_signals,
)
from mctg.scoring.natural.tagger import Tagger
from mctg.scoring.natural.verdict import fit_verdict, passes
from mctg.training.classifier import Encoder

LEAST_TEXTS = 20
_MOST_TEXTS = 6000
_CONTEXT_TEXTS = 5
_CORRUPTIONS_A_TEXT = 2
_VERDICT_SHARE = 0.35
_RUN_WORDS, _RARE_RUN = 5, 10
_TAGGER = "tagger."


class NaturalSettings(ScorerSettings):
    max_positions: int = Field(16_000, ge=1, description="tokens that the language model reads")
    real_share: float = Field(0.91, gt=0, lt=1, description="of real texts that should pass")
    max_updates: int = Field(250, ge=1, description="cap on the tagger's updates")
    learning_rate: float = Field(3e-4, gt=0, description="the tagger's peak rate")


class Natural(Scorer[NaturalSettings]):
    """Whether a person could have written a text for this corpus."""

    Settings = NaturalSettings
    reads = ("real", "judge_model", "perplexity_model", "max_tokens")

    @cached_property
    def model(self) -> Backbone:
        assert self.reference.perplexity_model is not None
        return Backbone(self.reference.perplexity_model, self.device)

    @cached_property
    def tagger(self) -> Tagger | None:
        """It starts from the pretrained encoder, with nothing of what a judge has learnt."""
        if self.reference.judge_model is None:
            return None
        with seeded(0):
            tokens = 2 * self._window  # More than any line has, so that it sees where each ends.
            tagger = Tagger(Encoder.pretrained(self.reference.judge_model, tokens, self.device))
        own = {k.removeprefix(_TAGGER): v for k, v in self.tensors.items() if k.startswith(_TAGGER)}
        tagger.load_state_dict(own, strict=False)
        return tagger

    def fit(self) -> None:
        # Sorted first, so that the order of a table's rows changes nothing.
        real = sorted({line for text in self.reference.real.texts if (line := _line(text))})
        if len(real) < LEAST_TEXTS:
            return
        random.Random(0).shuffle(real)
        tokens = self._encode(real[:_MOST_TEXTS])
        real = [self.model.decode(text) for text in tokens]
        corruptions = Corruptions(real, seed=0)
        self.state = {
            "context": real[-_CONTEXT_TEXTS:],
            "common": sorted(corruptions.common),
            "typography": count_pairs(real),
            "long_texts": 20 * sum(map(self._fills_window, map(len, tokens))) > len(tokens),
        }
        each = (1 + _CORRUPTIONS_A_TEXT) * sum(len(text) + 1 for text in tokens) / len(tokens)
        wanted = max(LEAST_TEXTS, round(self.settings.max_positions / each))
        count = min(wanted, max(LEAST_TEXTS - _CONTEXT_TEXTS, round(_VERDICT_SHARE * len(real))))
        if self.tagger:
            loop = self.settings.model_dump(include={"max_updates", "learning_rate"})
            self.tagger.fit(_unlike(real, count), LoopSettings(epochs=5, batch_size=32, **loop))
            self.tensors = {_TAGGER + name: p for name, p in self.tagger.trained().items()}
        texts, kinds, sources = zip(*_examples(real[:count], wanted, corruptions))
        readings, unigram = read_lines(self.model, self.state["context"], self._encode(texts))
        self.tensors["unigram"] = unigram
        labels = torch.tensor(kinds), torch.tensor(sources)
        self.tensors |= fit_verdict(self._signals(readings), *labels, self.settings.real_share)

    def score(self, texts: Texts) -> Scores:
        if not self.tensors:
            return {"natural": [None] * len(texts.texts)}
        lines = list(dict.fromkeys(filter(None, map(_line, texts.texts))))
        verdicts = dict(zip(lines, self._verdicts(lines))) if lines else {}
        return {"natural": [verdicts.get(_line(text), False) for text in texts.texts]}

    def _verdicts(self, lines: Sequence[str]) -> list[bool]:
        readings, _ = read_lines(self.model, self.state["context"], self._encode(lines))
        return passes(self.tensors, self._signals(readings)).tolist()

    def _encode(self, lines: Sequence[str]) -> list[list[int]]:
        return self.model.encode(lines, self._window)

    @property
    def _window(self) -> int:
        return min(self.reference.max_tokens, self.model.context // 4)

    def _fills_window(self, tokens: int) -> bool:
        """The writer's tokenizer may count a little differently."""
        return tokens >= 0.9 * self._window

    def _signals(self, readings: Sequence[TokenScores]) -> Tensor:
        lines = [self.model.decode(reading.targets[:-1].tolist()) for reading in readings]
        tagged = self.tagger.signals(lines).tolist() if self.tagger else [[0]] * len(lines)
        rows, common = [], set(self.state["common"])
        for reading, line, faults in zip(readings, lines, tagged):
            tokens = len(reading.targets) - 1
            # Where real texts outrun the limit too, a text that is cut off there is no fragment.
            cut_off = self.state["long_texts"] and self._fills_window(tokens)
            surprise = surprise_signals(reading, self.tensors["unigram"], cut_off)
            typography = typography_signals(line, self.state["typography"], cut_off)
            counts = word_signals(line, tokens, common)
            rows.append([repetition(line, common), *faults, *surprise, *counts, *typography])
        return torch.tensor(rows)


def _line(text: str) -> str:
    return " ".join(text.split())


def _unlike(real: Sequence[str], count: int) -> Sequence[str]:
    """The texts after the first `count` that share no rare run of words with those. A corpus may
    hold several edits of one text, and a tagger that knew one would pass the others too easily."""
    runs = [
        {tuple(own[i : i + _RUN_WORDS]) for i in range(len(own) - _RUN_WORDS + 1)}
        for own in map(words, real)
    ]
    counts = Counter(run for own in runs for run in own)
    taken = {run for own in runs[:count] for run in own if counts[run] <= _RARE_RUN}
    return [text for text, own in zip(real[count:], runs[count:]) if not own & taken] or real[
        count:
    ]


def _examples(
    real: Sequence[str], wanted: int, corruptions: Corruptions
) -> list[tuple[str, int, int]]:
    """Texts, each with its kind and its source's place. The real ones are of kind 0. If there are
    fewer of them than `wanted`, each is spoilt more often."""
    examples = [(text, 0, source) for source, text in enumerate(real)]
    turns = [(k, kind) for k, (kind, count) in enumerate(TURNS.items(), 1) for _ in range(count)]
    numbers = range(min(_CORRUPTIONS_A_TEXT * wanted, 8 * len(real)))
    for number, (label, kind) in zip(numbers, itertools.cycle(turns)):
        # A turn is a step along the texts too, so that each text meets several kinds.
        source = (number + number // len(real)) % len(real)
        if spoilt := corruptions.spoil(real[source], kind):
            examples.append((spoilt, label, source))
    return examples
