"""Linear probes that read, from a language model's states, whether a text has gone wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mctg.scoring.natural.signals import Reading, peaks

STEERED = "steered"
_FOLDS = 5
_RIDGE = 3000
_AFTERMATH = 5
_INTERCEPT = 100.0  # A large constant input, so that the ridge does not shrink the intercept.


@dataclass(frozen=True)
class Example:
    """A real text, or what a corruption made of it."""

    kind: str | None
    source: int
    """The real text's place among the examples."""
    text: str


def fit_probes(
    examples: Sequence[Example], readings: Sequence[Reading]
) -> tuple[dict[str, Tensor], list[list[float]]]:
    """The probes, and each example's signals from probes that never saw its real text."""
    states = torch.cat([reading.states for reading in readings])
    probes = {"state_mean": states.mean(0), "state_deviation": states.std(0) + 1e-6}
    x, lengths = _inputs(probes, states), [len(reading.states) for reading in readings]
    labels = torch.cat([_labels(e, own, readings[e.source]) for e, own in zip(examples, readings)])
    folds = torch.tensor([e.source % _FOLDS for e in examples]).repeat_interleave(
        torch.tensor(lengths)
    )
    outputs, weights = torch.zeros_like(labels), []
    for column, y in enumerate(labels.T):
        parts = [(folds == fold) & (y >= 0) for fold in range(_FOLDS)]
        grams = torch.stack([x[rows].T @ x[rows] for rows in parts])
        pulls = torch.stack([x[rows].T @ y[rows] for rows in parts])
        gram, pull = grams.sum(0) + _RIDGE * torch.eye(x.shape[1]), pulls.sum(0)
        weights.append(torch.linalg.solve(gram, pull))
        for fold in range(_FOLDS):
            apart = torch.linalg.solve(gram - grams[fold], pull - pulls[fold])
            outputs[folds == fold, column] = x[folds == fold] @ apart
    probes["probe_weight"] = torch.stack(weights, 1)
    return probes, [_summary(own) for own in outputs.split(lengths)]


def probe_signals(probes: dict[str, Tensor], reading: Reading) -> list[float]:
    return _summary(_inputs(probes, reading.states) @ probes["probe_weight"])


def _inputs(probes: dict[str, Tensor], states: Tensor) -> Tensor:
    standard = (states - probes["state_mean"]) / probes["state_deviation"]
    return functional.pad(standard.clamp(-5, 5), (0, 1), value=_INTERCEPT)


def _labels(example: Example, reading: Reading, real: Reading) -> Tensor:
    """[position, probe]: 0 for sound, 1 for spoilt, -1 for no label. The probes ask whether the
    text has just gone wrong, whether it began wrongly, whether it is wrong as a whole, and
    whether a steered model is writing it."""
    labels = torch.full((len(reading.targets), 4), -1.0)
    if example.kind is None:
        labels[1:, 0], labels[1 : 1 + _AFTERMATH, 1] = 0, 0
        labels[1:, 3] = 0
    elif example.kind == STEERED:
        labels[_AFTERMATH:, 3] = 1
        return labels
    else:
        pairs = zip(reading.targets.tolist(), real.targets.tolist())
        same = next((place for place, (a, b) in enumerate(pairs) if a != b), len(labels))
        labels[same + 1 : same + 1 + _AFTERMATH, 0 if same else 1] = 1
    labels[-1, 2] = example.kind is not None
    return labels


def _summary(outputs: Tensor) -> list[float]:
    broken, opening = outputs[1:, 0], outputs[1 : 1 + _AFTERMATH, 1]
    edits = [*peaks(broken), float(broken[-1]), *peaks(opening), float(outputs[-1, 2])]
    return [*edits, *peaks(outputs[1:, 3]), float(outputs[1:, 3].sum() / len(outputs) ** 0.5)]
