"""From a text's signals to a verdict. It is natural if it is under a limit in each test:

1. the Mahalanobis distance of its counts from real texts', which catches junk like no corruption;
2. its repetition;
3. its odds of being a corruption. A softmax regression on its states and counts f(x) gives each
   kind k the log-odds w_k . f(x) + b_k against real text, and the test is their log-sum-exp;
4. its lack of sense, where that is measured, to which the last two add a little.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

# Of the real texts that may fail, the share that each test may take. The last takes the rest.
_SHARES = (0.08, 0.04, 0.15)
_BLEND = (0, 0.15, 0.3, 1)
"""What each signal adds to the test of sense, in units of its deviation among real texts."""
_FOLDS = 5
_PRIOR = 3.0
_STATE_SCALE = 0.1
"""A state has thousands of numbers, which would otherwise drown the few counts."""
_RIDGE = 0.03

Fitted = Mapping[str, Tensor]


@dataclass(frozen=True)
class Signals:
    counts: Tensor
    """[text, signal], of which the first is the repetition."""
    states: Tensor
    nonsense: Tensor
    """[text, 1], or [text, 0] if sense is not measured."""

    def __getitem__(self, rows: Tensor) -> "Signals":
        return Signals(self.counts[rows], self.states[rows], self.nonsense[rows])

    @property
    def features(self) -> Tensor:
        return torch.cat([self.counts, self.states], 1)


def fit_verdict(
    signals: Signals, kinds: Tensor, sources: Tensor, real_share: float, updates: int
) -> Fitted:
    """`kinds` is 0 for a real text, and `sources` numbers the real text that each was made from.

    The limits are set on real texts that the tests were not fitted on, as new ones will be.
    """
    held_out = []
    for fold in range(_FOLDS):
        apart = sources % _FOLDS == fold
        fitted = _fit(signals[~apart], kinds[~apart], updates)
        held_out.append(_tests(fitted, signals[apart & (kinds == 0)]))
    real = torch.cat(held_out)
    blend = torch.eye(real.shape[1])
    if signals.nonsense.numel():
        blend[:, -1] = torch.tensor(_BLEND) / (real.std(0) + 1e-6)
    real = real @ blend
    first = zip(real.T[:-1], _SHARES)
    limits = [test.quantile(1 - share * (1 - real_share)) for test, share in first]
    left = real[(real[:, :-1] <= torch.stack(limits)).all(1), -1]
    limits.append(left.quantile(min(1, real_share * len(real) / len(left))))
    return {**_fit(signals, kinds, updates), "blend": blend, "limits": torch.stack(limits)}


def passes(fitted: Fitted, signals: Signals) -> Tensor:
    return (_tests(fitted, signals) @ fitted["blend"] <= fitted["limits"]).all(1)


def _tests(fitted: Fitted, signals: Signals) -> Tensor:
    standard = (signals.features - fitted["mean"]) / fitted["deviation"]
    offsets = standard[:, : len(fitted["centre"])] - fitted["centre"]
    distance = ((offsets @ fitted["precision"]) * offsets).sum(1)
    odds = (functional.pad(standard, (0, 1), value=1) @ fitted["weight"]).logsumexp(1)
    return torch.column_stack([distance, signals.counts[:, 0], odds, signals.nonsense])


def _fit(signals: Signals, kinds: Tensor, updates: int) -> Fitted:
    features, counts = signals.features, signals.counts.shape[1]
    mean, deviation = features.mean(0), features.std(0) + 1e-6
    deviation[counts:] /= _STATE_SCALE
    standard = (features - mean) / deviation
    x, real = functional.pad(standard, (0, 1), value=1), standard[kinds == 0, :counts]
    weight = torch.zeros(x.shape[1], max(1, int(kinds.max())), requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight], max_iter=updates, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = functional.cross_entropy(functional.pad(x @ weight, (1, 0)), kinds)
        total = total + _PRIOR / len(x) * weight[:-1].square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    precision = (real.T.cov() + _RIDGE * torch.eye(counts)).inverse()
    scales = {"mean": mean, "deviation": deviation, "centre": real.mean(0)}
    return {**scales, "precision": precision, "weight": weight.detach()}
