"""A softmax over part of the vocabulary, for training (Bengio and Senécal, 2008).

The output layer is half of distilgpt2's arithmetic, and nearly all of it goes to tokens that a
corpus never uses. An update therefore scores each token only with some chance, and counts it one
over that chance times, so that the softmax's denominator is right on average.
"""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional

from mctg.lm.batches import Tokens

_LEAST_CHANCE = 1 / 32
_SURE_WITHIN = 20_000
"""A token that comes up, or is guessed, once in so many of the corpus's is always scored."""


def token_chances(texts: Sequence[Tokens], guessed: Tensor) -> Tensor:
    """[token]: the chance that an update scores it, given the model's mean probability for it.

    A likely token that is seldom scored would hardly be unlearnt, such as GPT-2's line break in a
    corpus that has none.
    """
    counts = torch.tensor(list(chain(*texts))).bincount(minlength=len(guessed))
    return (_LEAST_CHANCE + _SURE_WITHIN * (counts / counts.sum() + guessed.cpu())).clamp(max=1)


def draw_counts(chances: Tensor) -> Tensor:
    """[token]: how many tokens each stands for in one update, which is 0 for most."""
    return (torch.rand(len(chances)) < chances) / chances


def sampled_nll(hidden: Tensor, weight: Tensor, targets: Tensor, counts: Tensor) -> Tensor:
    """Each target's NLL under the output layer `weight`. A target always stands for itself."""
    counts = counts.to(hidden.device).index_fill(0, targets, 1)
    tokens = counts.nonzero()[:, 0]
    rows = functional.embedding(tokens, weight)
    # Centring leaves the softmax as it was, and keeps GPT-2's logits where bfloat16 is precise.
    logits = functional.linear(hidden, rows - rows.detach().mean(0)) + counts[tokens].log()
    return functional.cross_entropy(logits, torch.searchsorted(tokens, targets), reduction="none")
