"""Feed inputs after a prefix. This is the only module that touches the transformers cache."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.cache_utils import Cache, DynamicLayer


class Stream:
    """A batch of sequences in progress. A forward pass appends to its cache, so each
    computation needs a stream of its own.

    With `room`, space for that many more inputs is set aside once, where growing the cache would
    copy it at every step. Such a stream cannot be differentiated.
    """

    def __init__(
        self,
        body: Any,
        slots: Sequence[Tensor],
        mask: Tensor,
        position: Tensor,
        room: int = 0,
    ) -> None:
        self.body, self.mask, self.position = body, mask, position
        layers = [
            _RoomyLayer(mask.shape[1] + room) if room else DynamicLayer()
            for _ in range(body.config.num_hidden_layers)
        ]
        for layer, keys, values in zip(layers, slots[::2], slots[1::2]):
            layer.update(keys, values)
        self.cache = Cache(layers=layers)

    def feed(self, embeddings: Tensor, mask: Tensor | None = None, layers: bool = False) -> Any:
        """The model's output at [row, input, width] `embeddings`; `mask` is False at padding.

        `layers` adds `hidden_states` to the output.
        """
        if mask is None:
            mask = self.mask.new_ones(embeddings.shape[:2])
        self.mask = torch.cat([self.mask, mask], 1)
        # Positions are always given: the default would count padding and positionless slots.
        positions = self.position[:, None] + (mask.cumsum(1) - 1).clamp(min=0)
        self.position = self.position + mask.sum(1)
        # On a CPU, fused attention has a slow backward pass for short sequences.
        short = embeddings.is_cpu and torch.is_grad_enabled() and self.mask.shape[1] <= 256
        with sdpa_kernel(SDPBackend.MATH) if short else nullcontext():
            return self.body(
                inputs_embeds=embeddings,
                attention_mask=self.mask,
                position_ids=positions,
                cache=self.cache,
                use_cache=True,
                output_hidden_states=layers,
            )

    def slots(self) -> list[Tensor]:
        """All keys and values so far, laid out as in a `Prefix`."""
        return [tensor for layer in self.cache.layers for tensor in (layer.keys, layer.values)]

    def keep(self, rows: Tensor) -> None:
        self.mask, self.position = self.mask[rows], self.position[rows]
        self.cache.batch_select_indices(rows)


class _RoomyLayer(DynamicLayer):  # type: ignore[misc]
    keys: Tensor
    values: Tensor

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.buffers: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        if not self.buffers:
            self.lazy_initialization(keys, values)
            self.buffers = [
                new.new_empty(*new.shape[:2], self.capacity, new.shape[3]) for new in (keys, values)
            ]
        end = start + keys.shape[2]
        for buffer, new in zip(self.buffers, (keys, values)):
            buffer[:, :, start:end] = new
        self.keys, self.values = (buffer[:, :, :end] for buffer in self.buffers)
        return self.keys, self.values

    def batch_select_indices(self, rows: Tensor) -> None:
        end = self.get_seq_length()
        moved = torch.nonzero(rows != torch.arange(len(rows), device=rows.device))[:, 0]
        for buffer in self.buffers:
            buffer[moved, :, :end] = buffer[rows[moved], :, :end]
        self.buffers = [buffer[: len(rows)] for buffer in self.buffers]
        self.keys, self.values = (buffer[:, :, :end] for buffer in self.buffers)
