"""A detector of junk and nonsense, whose limits are set on a corpus's real texts.

One frozen encoder reads each text. A head that ships with mctg scores its sense, and a regression
that is fitted on corruptions of the corpus scores its form.
"""

import itertools
import random
from collections.abc import Sequence
from functools import cached_property

import torch
from pydantic import Field

from mctg.core.errors import MctgError
from mctg.core.progress import log
from mctg.lm.language import foreignness
from mctg.lm.models import ModelRef
from mctg.scoring.contract import Scorer, ScorerSettings, Scores, Texts
from mctg.scoring.natural.corruptions import TURNS, Corruptions
from mctg.scoring.natural.signals import count_pairs, repetition, typography_signals, word_signals
from mctg.scoring.natural.states import SENSE_MODEL, cut, read_states, sense_head
from mctg.scoring.natural.verdict import Signals, fit_verdict, passes
from mctg.training.classifier import Encoder

LEAST_TEXTS = 20
_MOST_TEXTS = 6000
_MOST_TOKENS = 256
_MOST_READ = 500
_CORRUPTIONS_A_TEXT = 2


class NaturalSettings(ScorerSettings):
    max_positions: int = Field(32_000, ge=1, description="tokens that it is fitted on")
    real_share: float = Field(0.87, gt=0, lt=1, description="of real texts that should pass")
    max_updates: int = Field(60, ge=1, description="cap on the updates of its regression")
    sense_model: str = Field(SENSE_MODEL.name, description='a copy of it, or "" for form alone')


class Natural(Scorer[NaturalSettings]):
    """Whether a person could have written a text for this corpus."""

    Settings = NaturalSettings
    version = 2
    reads = ("real", "judge_model", "max_tokens")

    def check(self) -> None:
        if self._sense_model:
            self._head  # noqa: B018
        elif self.settings.sense_model:
            model = self.reference.judge_model
            log.warning(
                "The real texts do not look English, so natural checks only their form, and not "
                f"their sense. It reads them with {model.name if model else 'no encoder'}; name "
                "one that knows the language with --judge-model."
            )

    def fit(self) -> None:
        real = self._real
        if len(real) < LEAST_TEXTS:
            return
        real, lengths = self._cut(real)
        corruptions = Corruptions(real, seed=0)
        each = (1 + _CORRUPTIONS_A_TEXT) * sum(lengths) / len(real)
        wanted = max(LEAST_TEXTS, min(_MOST_READ, round(self.settings.max_positions / each)))
        # The typography is counted on other texts than set the limits, if there are enough.
        self.state = {
            "common": sorted(corruptions.common),
            "typography": count_pairs(real[wanted:] if len(real) > 2 * wanted else real),
            "long_texts": 20 * sum(map(self._fills_window, lengths)) > len(real),
        }
        texts, kinds, sources = zip(*_examples(real[:wanted], wanted, corruptions))
        labels = torch.tensor(kinds), torch.tensor(sources)
        fitting = self.settings.real_share, self.settings.max_updates
        self.tensors = dict(fit_verdict(self._signals(texts), *labels, *fitting))

    def score(self, texts: Texts) -> Scores:
        natural = [passed for passed, _ in self.readings(texts.texts)]
        return {"natural": natural} | (
            {"sees_sense": bool(self._sense_model)} if self.tensors else {}
        )

    def readings(self, texts: Sequence[str]) -> list[tuple[bool | None, float | None]]:
        """Whether each text passes, and a score that rises with its sense, if those are known."""
        if not self.tensors:
            return [(None, None)] * len(texts)
        found = {}
        if lines := list(dict.fromkeys(filter(None, map(_line, texts)))):
            signals = self._signals(lines)
            sense = (-signals.nonsense[:, 0]).tolist() if self._sense_model else [None] * len(lines)
            found = dict(zip(lines, zip(passes(self.tensors, signals).tolist(), sense)))
        return [found.get(_line(text), (False, None)) for text in texts]

    @cached_property
    def _real(self) -> list[str]:
        # Sorted first, so that the order of a table's rows changes nothing.
        real = sorted({line for text in self.reference.real.texts if (line := _line(text))})
        random.Random(0).shuffle(real)
        return real[:_MOST_TEXTS]

    @cached_property
    def _sense_model(self) -> ModelRef | None:
        """None for a corpus in another language than English, which is all that the head knows."""
        if not (name := self.settings.sense_model):
            return None
        try:
            ref = SENSE_MODEL if name == SENSE_MODEL.name else ModelRef.resolve(name)
            return None if foreignness(self._real, ref) else ref
        except MctgError as error:
            raise MctgError(
                f"{error} It is the model with which natural sees sense, and the setting "
                'natural.sense_model takes that folder, or "" to do without.'
            ) from error

    @cached_property
    def _encoder(self) -> Encoder | None:
        ref = self._sense_model or self.reference.judge_model
        return Encoder.pretrained(ref, _MOST_TOKENS + 2, self.device) if ref else None

    @cached_property
    def _head(self) -> torch.Tensor:
        assert self._encoder is not None
        return sense_head(self._encoder)

    def _cut(self, lines: Sequence[str]) -> tuple[list[str], list[int]]:
        """With no encoder, words stand for tokens."""
        if self._encoder:
            return cut(self._encoder, lines, self._window)
        kept = [line.split()[: self._window] for line in lines]
        return list(map(" ".join, kept)), list(map(len, kept))

    @property
    def _window(self) -> int:
        return min(self.reference.max_tokens, _MOST_TOKENS)

    def _fills_window(self, tokens: int) -> bool:
        """The writer's tokenizer may count a little differently."""
        return tokens >= 0.8 * self._window

    def _signals(self, texts: Sequence[str]) -> Signals:
        lines, lengths = self._cut(texts)
        rows, common = [], set(self.state["common"])
        for line, tokens in zip(lines, lengths):
            # Where real texts outrun the limit too, a text that is cut off there is no fragment.
            cut_off = self.state["long_texts"] and self._fills_window(tokens)
            typography = typography_signals(line, self.state["typography"], cut_off)
            rows.append(
                [repetition(line, common), *word_signals(line, tokens, common), *typography]
            )
        counts, nothing = torch.tensor(rows), torch.zeros(len(rows), 0)
        if not self._encoder:
            return Signals(counts, nothing, nothing)
        states = read_states(self._encoder, lines)
        nonsense = -states.means @ self._head[:, None] if self._sense_model else nothing
        return Signals(counts, states.form, nonsense)


def _line(text: str) -> str:
    return " ".join(text.split())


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
