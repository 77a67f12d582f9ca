"""Group sequences of unequal length so that little work is spent on padding."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from mctg.core.errors import MctgError
from mctg.lm.device import is_out_of_memory

Tokens = Sequence[int]
T = TypeVar("T")

_PASS_OVERHEAD = 192  # One more pass costs about as much as this many padded positions.


def by_length(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Indices in groups of similar length, each at most `budget` positions once padded."""
    order = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    groups: list[list[int]] = []
    for done, row in enumerate(order):
        longest = max(1, lengths[groups[-1][0]]) if groups else budget + 1
        space = budget // longest - (len(groups[-1]) if groups else 0)
        waste = (longest - lengths[row]) * min(space, len(order) - done)
        if space > 0 and waste <= _PASS_OVERHEAD:
            groups[-1].append(row)
        else:
            groups.append([row])
    return groups


def in_batches(count: int, most: int, work: Callable[[slice], T]) -> Iterator[T]:
    """The results of `work` on even batches of `count` rows. Once the device runs out of memory,
    that batch and all later ones are half as large."""
    start = 0
    while start < count:
        size = math.ceil((count - start) / math.ceil((count - start) / most))
        try:
            result = work(slice(start, start + size))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise MctgError(
                    "The device has too little free memory for even one text. Set "
                    "frozen_dtype=bfloat16, shorten the texts, or choose a smaller model."
                ) from error
            most = size // 2
        else:
            start += size
            yield result


def pad(rows: Sequence[Tokens], device: torch.device, fill: int = 0) -> tuple[Tensor, Tensor]:
    """Right-padded ids, and a mask that is False at the padding."""
    width = max(map(len, rows))
    ids = torch.tensor([[*row, *[fill] * (width - len(row))] for row in rows], dtype=torch.long)
    mask = torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]
    return ids.to(device), mask.to(device)


def pad_vectors(rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The same for [length, width] tensors, padded with zeros."""
    lengths = torch.tensor([len(row) for row in rows], device=rows[0].device)
    mask = torch.arange(max(map(len, rows)), device=lengths.device) < lengths[:, None]
    flat = torch.cat(list(rows))
    return flat.new_zeros(*mask.shape, flat.shape[1]).index_put((mask,), flat), mask


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    """[row, position, width] to [row, width], leaving the padding out."""
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
