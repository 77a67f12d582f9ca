"""What the frozen backbone makes of some texts, for whatever learns from its states."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mctg.core.progress import progress
from mctg.data.corpus import Corpus
from mctg.lm.backbone import Backbone
from mctg.lm.batches import Tokens, by_length, masked_mean
from mctg.lm.prefix import Prefix

_PASS_POSITIONS = 2048


def read_all(
    backbone: Backbone, texts: Sequence[Tokens], layers: bool = False, prefix: Prefix | None = None
) -> Iterator[tuple[list[int], Any, Tensor]]:
    """(rows, output, mask) for texts of similar length, each read after its row of `prefix`,
    or else after the start token."""
    prefix = prefix or backbone.no_prefix(len(texts))
    with progress("reading", len(texts)) as advance:
        for rows in by_length([len(text) + 1 for text in texts], _PASS_POSITIONS):
            yield rows, *backbone.read(prefix.select(rows), [texts[i] for i in rows], layers)
            advance(len(rows))


@torch.no_grad()
def pooled_states(backbone: Backbone, texts: Sequence[Tokens], two_layers: bool = False) -> Tensor:
    """[text, width]: the mean of the last layer's states, or of those that `joined` gives."""
    order, means = [], []
    for rows, output, mask in read_all(backbone, texts, two_layers):
        states = output.last_hidden_state
        if two_layers:  # The start token's state is the same for all texts, and an outlier.
            states, mask = joined(states, output.hidden_states)[:, 1:], mask[:, 1:]
        order += rows
        means.append(masked_mean(states, mask))
    return torch.cat(means)[torch.tensor(order).argsort()]


@torch.no_grad()
def mean_probabilities(backbone: Backbone, texts: Sequence[Tokens]) -> Tensor:
    """[token]: its probability as the next one, on average over the positions of `texts`."""
    states = torch.cat([out.last_hidden_state[mask] for _, out, mask in read_all(backbone, texts)])
    sums = [backbone.logits(part).softmax(1).sum(0) for part in states.split(256)]
    return torch.stack(sums).sum(0) / len(states)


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
