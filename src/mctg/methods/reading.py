"""For whatever learns from a frozen backbone's states: which texts to read, and which states."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mctg.data.corpus import Corpus
from mctg.lm.backbone import Backbone


def joined(last: Tensor, layers: Sequence[Tensor]) -> Tensor:
    """The last layer's state beside the middle layer's, which knows more of grammar."""
    return torch.cat([last.float(), layers[len(layers) // 2].float()], -1).clamp(-6e4, 6e4)


def balanced_sample(
    corpus: Corpus, max_tokens: int, budget: int, backbone: Backbone, seed: int
) -> Corpus:
    """Texts taken from the cells by turns, until they fill `budget` positions."""
    rng = np.random.default_rng(seed)
    turns = [
        (turn, row)
        for rows in corpus.rows_by_combination().values()
        for turn, row in enumerate(rng.permutation(rows).tolist())
    ]
    order, used, count = [row for _, row in sorted(turns)], 0, 0
    for start in range(0, len(order), 256):
        for tokens in backbone.encode(
            [corpus.texts[row] for row in order[start : start + 256]], max_tokens, True
        ):
            if used + len(tokens) > budget and count >= len(corpus.cells):
                return corpus.take(order[:count])
            used, count = used + len(tokens), count + 1
    return corpus.take(order)
