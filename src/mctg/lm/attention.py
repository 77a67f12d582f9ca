"""Attention for a step of decoding, in which each row has one query."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

_NAME = "mctg_one_token"


@contextmanager
def one_token_attention(body: Any, mask: Tensor) -> Iterator[Tensor]:
    """Yield what to give the model as its attention mask, for a [row, column] padding `mask`.

    The mask is made here because transformers would search a plain one for padding, which waits
    for the device at every token. On a CPU, two batched products also replace fused attention,
    which is slow for one query.
    """
    config = body.config
    if not body._supports_attention_backend or config._attn_implementation != "sdpa":
        yield mask
        return
    if mask.is_cpu:
        config._attn_implementation = _NAME
    try:
        yield torch.where(mask, 0.0, -torch.inf)[:, None, None]
    finally:
        config._attn_implementation = "sdpa"


def _attend(
    _module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    scaling: float | None = None,
    **_options: Any,
) -> tuple[Tensor, None]:
    rows, heads, _, width = query.shape
    # The query heads that share a key-value head become the rows of one product.
    scores = query.reshape(rows, key.shape[1], -1, width) @ key.mT
    scores = torch.add(attention_mask, scores, alpha=width**-0.5 if scaling is None else scaling)
    return (scores.softmax(-1) @ value).view(rows, 1, heads, -1), None


AttentionInterface.register(_NAME, _attend)
