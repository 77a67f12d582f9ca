"""From a text's signals f(x) to a verdict.

A softmax regression gives each kind k of corruption the log-odds w_k . f(x) + b_k against real
text. A text is natural if it is under a limit in each of four tests:

1. its Mahalanobis distance from real texts' signals, which catches junk like no corruption;
2. its repetition, and
3. the tagger's odds of a fault, which a regression would let likely words make up for;
4. log sum over k of exp(w_k . f(x) + b_k).
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

# Of the real texts that may fail, the share that each of the first three tests may take.
_SHARES = (0.1, 0.15, 0.3)
_FOLDS = 5
_PRIOR = 3.0
_RIDGE = 0.03

Fitted = Mapping[str, Tensor]


def fit_verdict(signals: Tensor, kinds: Tensor, sources: Tensor, real_share: float) -> Fitted:
    """`kinds` is 0 for a real text, and `sources` numbers the real text that each was made from.
    The first two signals are the repetition and the tagger's odds.

    The limits are set on real texts that the tests were not fitted on, as new ones will be.
    """
    held_out = []
    for fold in range(_FOLDS):
        apart = sources % _FOLDS == fold
        held_out.append(_tests(_fit(signals[~apart], kinds[~apart]), signals[apart & (kinds == 0)]))
    real = torch.cat(held_out)
    limits = [test.quantile(1 - share * (1 - real_share)) for test, share in zip(real.T, _SHARES)]
    left = real[(real[:, :-1] <= torch.stack(limits)).all(1), -1]
    limits.append(left.quantile(min(1, real_share * len(real) / len(left))))
    return {**_fit(signals, kinds), "limits": torch.stack(limits)}


def passes(fitted: Fitted, signals: Tensor) -> Tensor:
    return (_tests(fitted, signals) <= fitted["limits"]).all(1)


def _tests(fitted: Fitted, signals: Tensor) -> Tensor:
    standard = (signals - fitted["mean"]) / fitted["deviation"]
    offsets = standard - fitted["centre"]
    distance = ((offsets @ fitted["precision"]) * offsets).sum(1)
    odds = (functional.pad(standard, (0, 1), value=1) @ fitted["weight"]).logsumexp(1)
    return torch.stack([distance, signals[:, 0], signals[:, 1], odds], 1)


def _fit(signals: Tensor, kinds: Tensor) -> Fitted:
    mean, deviation = signals.mean(0), signals.std(0) + 1e-6
    standard = (signals - mean) / deviation
    x, real = functional.pad(standard, (0, 1), value=1), standard[kinds == 0]
    weight = torch.zeros(x.shape[1], max(1, int(kinds.max())), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = functional.cross_entropy(functional.pad(x @ weight, (1, 0)), kinds)
        total = total + _PRIOR / len(x) * weight[:-1].square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    precision = (real.T.cov() + _RIDGE * torch.eye(real.shape[1])).inverse()
    scales = {"mean": mean, "deviation": deviation, "centre": real.mean(0)}
    return {**scales, "precision": precision, "weight": weight.detach()}
