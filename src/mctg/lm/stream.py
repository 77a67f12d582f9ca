"""Feed inputs after a prefix. This is the only module that touches the transformers cache."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface
from transformers.cache_utils import Cache, DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

from mctg.lm.decoding import engine_of
from mctg.lm.layers import skipping_padding
from mctg.lm.packed_weights import at_positions
from mctg.lm.prefix import Prefix, hooked

_NAME = "mctg_one_token"
_ROOM_AHEAD = 8


class Stream:
    """A batch of sequences in progress. A forward pass appends to its KV cache, so each
    computation needs a stream of its own.

    With `max_new_tokens`, the cache is allocated ahead, and not copied at every step. Such a stream
    cannot be differentiated, and on a CPU the engine may take its steps.
    """

    def __init__(self, body: Any, prefix: Prefix, max_new_tokens: int = 0) -> None:
        self.body, self.hooks = body, prefix.hooks
        self.mask, self.position = prefix.mask, prefix.position
        capacity = self.mask.shape[1] + max_new_tokens
        self._engine = engine_of(body) if max_new_tokens and not self.hooks else None
        layers = [
            _PreallocatedLayer(capacity, by_row=bool(self._engine))
            if max_new_tokens
            else DynamicLayer()
            for _ in range(body.config.num_hidden_layers)
        ]
        slots = prefix.slots or (self._engine.no_slots(len(prefix)) if self._engine else [])
        for layer, keys, values in zip(layers, slots[::2], slots[1::2]):
            layer.update(keys, values)
        self.cache = Cache(layers=layers)

    def feed(self, embeddings: Tensor, mask: Tensor | None = None, layers: bool = False) -> Any:
        """The model's output at [row, input, width] `embeddings`; `mask` is False at padding.

        `layers` adds `hidden_states` to the output.
        """
        step = mask is None and embeddings.shape[1] == 1 and not self.body.training
        if mask is None:
            mask = self.mask.new_ones(embeddings.shape[:2])
        self.mask = torch.cat([self.mask, mask], 1)
        # Positions are always given: the default would count padding and positionless slots.
        positions = self.position[:, None] + (mask.cumsum(1) - 1).clamp(min=0)
        self.position = self.position + mask.sum(1)
        if step and self._engine and self._engine.can_step(positions):
            cache = [tensor for layer in self.cache.layers for tensor in layer.extended()]
            states = self._engine.step(embeddings, positions, self.mask, cache)
            return BaseModelOutput(last_hidden_state=states[-1], hidden_states=tuple(states))
        short = embeddings.is_cpu and torch.is_grad_enabled() and self.mask.shape[1] <= 256
        with (
            _unfused_attention(self.body) if short else nullcontext(),
            one_token_attention(self.body, self.mask) if step else nullcontext(self.mask) as seen,
            nullcontext() if step else skipping_padding(mask),
            at_positions(positions),
            hooked(self.body, self.hooks, mask),
        ):
            return self.body(
                inputs_embeds=embeddings,
                attention_mask=seen,
                position_ids=positions,
                use_cache=True,
                output_hidden_states=layers,
                **{cache_keyword(type(self.body).forward): self.cache},
            )

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """What is fed within the block is forgotten after it. It needs `max_new_tokens`."""
        mask, position = self.mask, self.position
        yield
        self.mask, self.position = mask, position
        for layer in self.cache.layers:
            layer.cut(mask.shape[1])

    def key_values(self) -> list[Tensor]:
        """All keys and values so far, laid out as in a `Prefix`."""
        return [tensor for layer in self.cache.layers for tensor in (layer.keys, layer.values)]

    def keep(self, rows: Tensor) -> None:
        self.mask, self.position = self.mask[rows], self.position[rows]
        self.hooks = [hook.select(rows) for hook in self.hooks]
        moved = torch.nonzero(rows != torch.arange(len(rows), device=rows.device))[:, 0]
        for layer in self.cache.layers:
            layer.move_rows(rows[moved], moved, len(rows))


def without_gaps(live: Sequence[bool]) -> list[int]:
    """The live rows, in an order for `Stream.keep`. Filling the gaps from the end moves few."""
    count = sum(live)
    tail = [row for row in range(count, len(live)) if live[row]]
    return [row if live[row] else tail.pop() for row in range(count)]


@cache
def cache_keyword(forward: Any) -> str:
    """Transformers renamed it, and `forward` swallows the wrong name without a word."""
    return "cache" if "cache" in inspect.signature(forward).parameters else "past_key_values"


class _PreallocatedLayer(DynamicLayer):  # type: ignore[misc]
    keys: Tensor
    values: Tensor

    def __init__(self, most: int, by_row: bool) -> None:
        super().__init__()
        self.most, self.by_row, self.length = most, by_row, 0
        self.buffers: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.buffers:
            self.lazy_initialization(keys, values)
            self.buffers = [self._allocated(new, 0) for new in (keys, values)]
        start = self.length
        for buffer, new in zip(self.extended(keys.shape[2]), (keys, values)):
            buffer.narrow(2, start, new.shape[2]).copy_(new)
        return self.keys, self.values

    def extended(self, count: int = 1) -> list[Tensor]:
        """The whole buffers, for whoever writes the next `count` positions."""
        if (length := self.length + count) > self.buffers[0].shape[2]:
            # Most texts end long before the limit, so room is made only for those that go on.
            capacity = max(length, min(self.most, length + max(_ROOM_AHEAD, length // 4)))
            for place, buffer in enumerate(self.buffers):
                self.buffers[place] = self._allocated(buffer, capacity)
                self.buffers[place][:, :, : self.length] = buffer[:, :, : self.length]
        self.cut(length)
        return self.buffers

    def cut(self, length: int) -> None:
        self.length = length
        self.keys, self.values = (buffer.narrow(2, 0, length) for buffer in self.buffers)

    def _allocated(self, like: Tensor, capacity: int) -> Tensor:
        rows, heads, _, width = like.shape
        if self.by_row:
            return like.new_empty(rows, heads, capacity, width)
        # Positions are outermost in memory, so that a step writes and reads whole blocks.
        return like.new_empty(capacity, rows, heads, width).movedim(0, 2)

    def move_rows(self, sources: Tensor, targets: Tensor, rows_left: int) -> None:
        for filled in (self.keys, self.values):
            filled[targets] = filled[sources]
        self.buffers = [buffer[:rows_left] for buffer in self.buffers]
        self.cut(self.length)


@contextmanager
def one_token_attention(body: Any, mask: Tensor) -> Iterator[Tensor]:
    """Yield what to give the model as its attention mask, for a [row, column] padding `mask`.

    The mask is made here because transformers would search a plain one for padding, which waits
    for the device at every token. On a CPU, two batched products also replace fused attention,
    which is slow for one query.
    """
    if not _is_swappable(body):
        yield mask
        return
    with _attention(body, _NAME if mask.is_cpu else "sdpa"):
        yield torch.where(mask, 0.0, -torch.inf)[:, None, None]


def _unfused_attention(body: Any) -> AbstractContextManager[None]:
    """On a CPU, fused attention has a slow backward pass for short sequences. Torch's unfused one
    would undo autocast, so the model's own takes its place there."""
    if torch.is_autocast_enabled("cpu") and _is_swappable(body):
        return _attention(body, "eager")
    return sdpa_kernel(SDPBackend.MATH)


def _is_swappable(body: Any) -> bool:
    return bool(body._supports_attention_backend and body.config._attn_implementation == "sdpa")


@contextmanager
def _attention(body: Any, name: str) -> Iterator[None]:
    body.config._attn_implementation = name
    try:
        yield
    finally:
        body.config._attn_implementation = "sdpa"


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
