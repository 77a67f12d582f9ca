"""What the bare backbone makes of some texts."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from mctg.core.progress import progress
from mctg.lm.backbone import Backbone
from mctg.lm.batching import Tokens, by_length, masked_mean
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
def pooled_states(backbone: Backbone, texts: Sequence[Tokens]) -> Tensor:
    """[text, width]: the mean of the last layer's states."""
    order, means = [], []
    for rows, output, mask in read_all(backbone, texts):
        order += rows
        means.append(masked_mean(output.last_hidden_state, mask))
    return torch.cat(means)[torch.tensor(order).argsort()]
