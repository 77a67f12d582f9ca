"""A detector of junk, fitted on a corpus's real texts and on corruptions of them.

With f(x) the signals of a text x, a softmax regression gives each kind k of corruption the log-odds
w_k . f(x) + b_k against real text. The text is natural if

    log sum over k of exp(w_k . f(x) + b_k) <= t,

and if f(x) is not far from real text's signals by the Mahalanobis distance. The second test catches
junk that is like no corruption. The threshold t lets a set share of the real texts pass both.
"""

import itertools
import random
from collections.abc import Sequence
from functools import cached_property

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from mctg.data.words import join_units, units
from mctg.lm.backbone import Backbone
from mctg.scoring.contract import Scorer, ScorerSettings, Scores, Texts
from mctg.scoring.natural.corruptions import Corruptions
from mctg.scoring.natural.probes import STEERED, Example, fit_probes, probe_signals
from mctg.scoring.natural.signals import Reading, read_lines, surprise_signals, word_signals
from mctg.scoring.natural.steering import over_steered
from mctg.scoring.natural.typography import count_pairs, typography_signals

LEAST_TEXTS = 20
_CONTEXT_TEXTS = 5
_CORRUPTIONS_A_TEXT = 2
_TEXTS_A_STEERED_ONE = 2
_PRIOR = 0.6
_OUTLIERS = 0.2  # Of the real texts that may fail, the share that fail for their distance.
_RIDGE = 0.03


class NaturalSettings(ScorerSettings):
    max_positions: int = Field(20_000, ge=1, description="tokens that fitting reads")
    real_share: float = Field(0.91, gt=0, lt=1, description="of real texts that should pass")


class Natural(Scorer[NaturalSettings]):
    """Whether a person could have written a text for this corpus."""

    Settings = NaturalSettings
    reads = ("real", "perplexity_model", "max_tokens")

    @cached_property
    def model(self) -> Backbone:
        assert self.reference.perplexity_model is not None
        return Backbone(self.reference.perplexity_model, self.device)

    def fit(self) -> None:
        # Sorted first, so that the order of a table's rows changes nothing.
        real = sorted({line for text in self.reference.real.texts if (line := _line(text))})
        if len(real) < LEAST_TEXTS:
            return
        random.Random(0).shuffle(real)
        tokens = self._encode(real[: self.settings.max_positions // 4 + LEAST_TEXTS])
        real = [self.model.decode(text) for text in tokens]
        corruptions = Corruptions(real, seed=0)
        self.state = {
            "context": real[:_CONTEXT_TEXTS],
            "common": sorted(corruptions.common),
            "typography": count_pairs(real),
            "long_texts": 20 * sum(map(self._fills_window, map(len, tokens))) > len(tokens),
        }
        each = (1 + _CORRUPTIONS_A_TEXT) * sum(len(text) + 1 for text in tokens) / len(tokens)
        count = max(LEAST_TEXTS, round(self.settings.max_positions / each))
        examples = _examples(real[_CONTEXT_TEXTS:][:count], count, corruptions)
        steered = over_steered(
            self.model,
            self.state["context"],
            real[_CONTEXT_TEXTS:],
            corruptions.common,
            min(count // _TEXTS_A_STEERED_ONE, len(real) - _CONTEXT_TEXTS),
        )
        examples += [Example(STEERED, source, text) for source, text in enumerate(steered) if text]
        texts = [example.text for example in examples]
        readings, unigram = read_lines(self.model, self.state["context"], self._encode(texts))
        probes, probed = fit_probes(examples, readings)
        self.tensors = {"unigram": unigram, **probes}
        kinds = list(dict.fromkeys(example.kind for example in examples))
        labels = torch.tensor([kinds.index(example.kind) for example in examples])
        self._fit_detector(self._signals(readings, probed), labels)

    def score(self, texts: Texts) -> Scores:
        if not self.tensors:
            return {"natural": [None] * len(texts.texts)}
        lines = list(dict.fromkeys(filter(None, map(_line, texts.texts))))
        verdicts = dict(zip(lines, self.verdicts(lines))) if lines else {}
        return {"natural": [verdicts.get(_line(text), False) for text in texts.texts]}

    def verdicts(self, lines: Sequence[str]) -> list[bool]:
        readings, _ = read_lines(self.model, self.state["context"], self._encode(lines))
        probed = [probe_signals(self.tensors, reading) for reading in readings]
        signals, fitted = self._signals(readings, probed), self.tensors
        usual = self._distance(signals) <= fitted["radius"]
        return (usual & (self._junk_odds(signals) <= fitted["threshold"])).tolist()

    def _encode(self, lines: Sequence[str]) -> list[list[int]]:
        return self.model.encode(lines, self._window)

    @property
    def _window(self) -> int:
        return min(self.reference.max_tokens, self.model.context // 4)

    def _fills_window(self, tokens: int) -> bool:
        """The writer's tokenizer may count a little differently."""
        return tokens >= 0.9 * self._window

    def _signals(self, readings: Sequence[Reading], probed: Sequence[list[float]]) -> Tensor:
        rows, common = [], set(self.state["common"])
        for reading, from_probes in zip(readings, probed):
            tokens = reading.targets[:-1].tolist()
            # Where real texts outrun the limit too, a text that is cut off there is no fragment.
            cut_off = self.state["long_texts"] and self._fills_window(len(tokens))
            surprise = surprise_signals(reading, self.tensors["unigram"], cut_off)
            line = self.model.decode(tokens)
            words = word_signals(line, len(tokens), common)
            typography = typography_signals(line, self.state["typography"], cut_off)
            rows.append([*surprise, *words, *typography, *from_probes])
        return torch.tensor(rows)

    def _fit_detector(self, signals: Tensor, labels: Tensor) -> None:
        """`labels` is 0 for a real text, and otherwise its kind of corruption."""
        mean, deviation, real = signals.mean(0), signals.std(0) + 1e-6, signals[labels == 0]
        x = functional.pad((signals - mean) / deviation, (0, 1), value=1)
        weight = torch.zeros(x.shape[1], int(labels.max()), requires_grad=True)
        optimiser = torch.optim.LBFGS([weight], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            total = functional.cross_entropy(functional.pad(x @ weight, (1, 0)), labels)
            total = total + _PRIOR / len(x) * weight[:-1].square().sum()
            total.backward()
            return total

        optimiser.step(loss)
        self.tensors |= {"mean": mean, "deviation": deviation, "weight": weight.detach()}
        self._set_limits(real)

    def _set_limits(self, real: Tensor) -> None:
        count, failing = len(real), 1 - self.settings.real_share
        covariance = (real / self.tensors["deviation"]).T.cov() + _RIDGE * torch.eye(real.shape[1])
        self.tensors |= {"centre": real.mean(0), "precision": covariance.inverse()}
        # A text that helped to fit the covariance seems nearer than a new one would. This is its
        # distance with itself left out, by the Sherman-Morrison formula.
        inside = self._distance(real)
        apart = inside / (1 - inside / (count - 1)).clamp(min=1e-3)
        radius = apart.quantile(1 - _OUTLIERS * failing)
        odds = self._junk_odds(real[apart <= radius])
        share = min(1, self.settings.real_share * count / len(odds))
        self.tensors |= {"radius": radius, "threshold": odds.quantile(share)}

    def _distance(self, signals: Tensor) -> Tensor:
        offsets = (signals - self.tensors["centre"]) / self.tensors["deviation"]
        return ((offsets @ self.tensors["precision"]) * offsets).sum(1)

    def _junk_odds(self, signals: Tensor) -> Tensor:
        standard = (signals - self.tensors["mean"]) / self.tensors["deviation"]
        return (functional.pad(standard, (0, 1), value=1) @ self.tensors["weight"]).logsumexp(1)


def _line(text: str) -> str:
    return " ".join(text.split())


def _examples(real: Sequence[str], count: int, corruptions: Corruptions) -> list[Example]:
    """The real texts first, then their corruptions. Few texts are each spoilt more often."""
    examples = [Example(None, source, text) for source, text in enumerate(real)]
    turns = [(kind, spoil) for kind, (spoil, n) in corruptions.kinds().items() for _ in range(n)]
    wanted = min(_CORRUPTIONS_A_TEXT * count, 8 * len(real))
    for number, (kind, spoil) in zip(range(wanted), itertools.cycle(turns)):
        # A turn is a step along the texts too, so that each text meets several kinds.
        source = (number + number // len(real)) % len(real)
        tries = (join_units(spoil(units(real[source]))) for _ in range(5))
        if spoilt := next((text for text in tries if text not in ("", real[source])), None):
            examples.append(Example(kind, source, spoilt))
    return examples
