"""A causal language model, as the methods see it."""

import copy
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM

from mctg.core.errors import MctgError
from mctg.lm.batches import Tokens, by_length, pad_vectors
from mctg.lm.decoding import Decoding, structure
from mctg.lm.device import free_memory, is_out_of_memory, pick_device, warn_if_emulated
from mctg.lm.layers import head_nll
from mctg.lm.models import (
    ModelRef,
    SpecialTokens,
    corrected_tokens,
    counts_padding,
    declared_tokens,
    shared_tokenizer,
)
from mctg.lm.prefix import Prefix
from mctg.lm.sampled_softmax import draw_counts, sampled_nll
from mctg.lm.stream import Stream

_PASS_POSITIONS = 2048
_CPU_CACHE_BYTES = 2**30
_LOGIT_COPIES = 8
# Some chat templates tell the model today's date, so a seed would give other texts tomorrow.
_TEMPLATE_DATE = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_CHECKED: dict[tuple[ModelRef, torch.device, torch.dtype], tuple[int, int, int]] = {}
"""A run loads one backbone for many jobs, and checks it for the first."""

_CALIBRATION_TEXT = (
    "We got there at 7:30 and waited an hour, but the soup was great! I don't know why they "
    "stopped making it. Prices are fair, and the people who run it love their work."
)
_CONTROLS = [[1, 2, 3, 4, 5, 6, 7, 8, 9], [10, 11]]
_TEXTS = [[12], [13, 14, 15]]


class Backbone(nn.Module):
    """A frozen causal model with its tokenizer. It builds prefixes and scores text after them.

    Whatever `frozen_dtype` its matrices are held in, it takes and gives float32.
    """

    def __init__(
        self,
        model: str | ModelRef,
        device: str = "auto",
        frozen_dtype: str = "float32",
        tokens: SpecialTokens | None = None,
    ) -> None:
        super().__init__()
        self.ref = ModelRef.resolve(model) if isinstance(model, str) else model
        place, dtype = pick_device(device), getattr(torch, frozen_dtype)
        warn_if_emulated(place, "frozen_dtype", frozen_dtype)
        self.model: Any = self.ref.load_model(AutoModelForCausalLM, place, dtype)
        self.model.requires_grad_(False)
        self.tokenizer = copy.deepcopy(shared_tokenizer(self.ref))  # A method may change it.
        self.dropout = False
        self._second_order = False
        self._token_counts: Tensor | None = None
        self._decoding = Decoding(structure(self.model))
        tokens = tokens or corrected_tokens(self.ref) or declared_tokens(self.ref)
        self.start, self.end, self.ends = tokens.start, tokens.end, tokens.ends
        self._starts_chat = tokens.starts_chat
        self.width: int = self.model.get_input_embeddings().embedding_dim
        # Past a sliding window the prefix would drop out of sight, so the window is the limit.
        names = ("max_position_embeddings", "max_seq_len", "sliding_window")
        limits = (getattr(self.config, name, None) for name in names)
        self.context: int = min((limit for limit in limits if limit), default=2**20)
        self.eval()
        if (form := (self.ref, place, dtype)) not in _CHECKED:
            _CHECKED[form] = check_backbone(self, 1e-3 if dtype == torch.float32 else 0.25)
        self.slot_shape = _CHECKED[form]
        """(2 * layers, key-value heads, head width)."""

    @property
    def body(self) -> Any:
        """The model without its output layer, any part that sees images, and a wrapper that PEFT
        has put around it."""
        wrapped = hasattr(self.model, "get_base_model")
        body = (self.model.get_base_model() if wrapped else self.model).base_model
        return getattr(body, "language_model", body)

    @property
    def config(self) -> Any:
        """Of the language model, which a model that also sees images keeps apart."""
        return self.model.config.get_text_config()

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self.dropout)

    def encode(
        self, texts: Sequence[str], max_tokens: int | None = None, end_token: bool = False
    ) -> list[list[int]]:
        """Token ids, cut to `max_tokens`. With `end_token`, only uncut texts get one."""
        if not texts:
            return []
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return [
            ids[:max_tokens]
            if max_tokens and len(ids) > max_tokens
            else ids + ([self.end] if end_token else [])
            for ids in self.tokenizer(list(texts), **options)["input_ids"]
        ]

    def decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def pieces(self, tokens: Tokens) -> list[str]:
        """What each token adds to a text. Decoded alone, some would lose their leading space."""
        [before] = self.encode(["a"])
        texts = self.tokenizer.batch_decode(
            [[*before, token] for token in tokens], clean_up_tokenization_spaces=False
        )
        skipped = len(self.decode(before))
        return [text[skipped:] for text in texts]

    def embed(self, tokens: Tokens | Tensor) -> Tensor:
        ids = torch.as_tensor(tokens, dtype=torch.long, device=self.device)
        embeddings: Tensor = self.model.get_input_embeddings()(ids)
        return embeddings

    def logits(self, hidden: Tensor) -> Tensor:
        """Next-token logits from last-layer states."""
        logits: Tensor = self.model.get_output_embeddings()(hidden)
        config = self.config
        if (scale := _logit_scale(config)) != 1:
            logits = logits * scale
        if cap := getattr(config, "final_logit_softcapping", None):
            logits = cap * torch.tanh(logits / cap)
        return logits.to(self.model.dtype)

    def output_weight(self) -> Tensor:
        """[token, width]: the output layer's matrix, scaled as the model scales its logits."""
        weight: Tensor = self.model.get_output_embeddings().weight
        scale = _logit_scale(self.config)
        return weight if scale == 1 else weight * scale

    def no_prefix(self, rows: int) -> Prefix:
        """The start token alone."""
        mask = torch.ones(rows, 0, dtype=torch.bool, device=self.device)
        return Prefix([], mask, self.embed([self.start] * rows), mask.sum(1))

    def token_prefix(self, controls: Sequence[Tokens]) -> Prefix:
        """For each row: the start token, then these tokens."""
        return self.whole_prefix([[self.start, *row] for row in controls])

    def whole_prefix(self, rows: Sequence[Tokens]) -> Prefix:
        """For each row: these tokens, and no start token before them."""
        return self._input_prefix(self._embed_each(rows))

    def soft_prefix(self, prompts: Sequence[Tensor] | Tensor) -> Prefix:
        """For each row: the start token, then these [length, width] input embeddings."""
        start = self.embed([self.start])
        return self._input_prefix([torch.cat([start, row.to(start.dtype)]) for row in prompts])

    def slot_prefix(self, slots: Tensor, take_positions: bool = False) -> Prefix:
        """Learned keys and values, [row, slot, *slot_shape], followed by the start token."""
        rows, length = slots.shape[:2]
        mask = torch.ones(rows, length, dtype=torch.bool, device=self.device)
        by_layer = slots.permute(2, 0, 3, 1, 4).unbind()
        return Prefix(by_layer, mask, self.embed([self.start] * rows), mask.sum(1) * take_positions)

    def chat_prefix(self, prompts: Sequence[str]) -> Prefix:
        """For each row: a user's message in the model's chat template, up to where the reply
        starts. A model without a template gets the prompt as plain text."""
        return self.whole_prefix(self.chat_tokens(prompts))

    def chat_tokens(self, prompts: Sequence[str]) -> list[list[int]]:
        """The tokens of `chat_prefix`."""
        if not self.tokenizer.chat_template:
            return [[self.start, *row] for row in self.encode(prompts)]
        template = _TODAY.sub(
            lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), self.tokenizer.get_chat_template()
        )
        chats = self.tokenizer.apply_chat_template(
            [[{"role": "user", "content": prompt}] for prompt in prompts],
            add_generation_prompt=True,
            enable_thinking=False,
            chat_template=template,
            return_dict=False,
        )
        start = [self.start] * (self._starts_chat and chats[0][0] != self.start)
        return [[*start, *chat] for chat in chats]

    def stream(self, prefix: Prefix) -> Stream:
        """A stream that stands just before `prefix.lead`."""
        return Stream(self.body, prefix)

    def read(
        self, prefix: Prefix, texts: Sequence[Tokens], layers: bool = False
    ) -> tuple[Any, Tensor]:
        """One pass over lead and text for each row of `prefix`: the output, and its mask.

        The output at index t has read t tokens of the text.
        """
        return self._read_embedded(prefix, self._embed_each(texts), layers)

    def token_nll(
        self, prefix: Prefix, texts: Sequence[Tokens], rows: Sequence[int] | None = None
    ) -> list[Tensor]:
        """The NLL of each token of each non-empty text, after row `rows[i]` of `prefix`."""
        rows = range(len(texts)) if rows is None else rows
        inputs = self._embed_each([text[:-1] for text in texts])
        order, states = [], []
        for group in by_length([len(text) for text in texts], _PASS_POSITIONS):
            shared = prefix.select([rows[i] for i in group])
            output, mask = self._read_embedded(shared, [inputs[i] for i in group])
            states.append(output.last_hidden_state[mask])
            order += group
        targets = torch.tensor([token for i in order for token in texts[i]], device=self.device)
        nll = self._head_nll(torch.cat(states), targets).split([len(texts[i]) for i in order])
        by_text = dict(zip(order, nll))
        return [by_text[i] for i in range(len(texts))]

    def nll(
        self, prefix: Prefix, texts: Sequence[Tokens], rows: Sequence[int] | None = None
    ) -> Tensor:
        """Each text's NLL, summed over its tokens."""
        return torch.stack([text.sum() for text in self.token_nll(prefix, texts, rows)])

    def check_context(self, prefix_positions: int, text_tokens: int) -> None:
        if prefix_positions + text_tokens > self.context:
            raise MctgError(
                f"{self.ref.name} has {self.context} positions, too few for a control of "
                f"{prefix_positions} and a text of {text_tokens}. Shorten the control, or lower "
                "max_tokens and generation.max_tokens."
            )

    def rows_that_fit(self, length: int) -> int:
        """How many sequences of this length may have their KV caches at once. On a GPU they may
        take half of the free memory, and on a CPU 1 GiB or half as much as the weights."""
        cache = 4 * length * math.prod(self.slot_shape)
        if (free := free_memory(self.device)) is None:
            weights = sum(p.nbytes for p in self.model.parameters())
            return max(1, max(_CPU_CACHE_BYTES, weights // 2) // cache)
        logits = 4 * _LOGIT_COPIES * len(self.model.get_output_embeddings().weight)
        return max(1, free // 2 // (cache + logits))

    def decoding(self, precision: str, rows: int = 0) -> AbstractContextManager[None]:
        """Run the linear layers on packed weights in `precision`. Given the `rows` that will be
        decoded, warn if that is no faster than float32."""

        def calibrate() -> None:
            ids = [self.start, *self.encode([_CALIBRATION_TEXT])[0]][: self.context]
            self.model(input_ids=torch.tensor([ids]))

        return self._decoding.use(self.model, precision, calibrate, rows)

    @contextmanager
    def second_order(self) -> Iterator[None]:
        """Use only operations that can be differentiated twice; fused attention cannot be."""
        attention = self.model.config._attn_implementation
        self.model.set_attn_implementation("eager")
        self._second_order = True
        try:
            yield
        finally:
            self._second_order = False
            self.model.set_attn_implementation(attention)

    @contextmanager
    def sampled_softmax(self, chances: Tensor | None) -> Iterator[None]:
        """Within the block, every NLL is taken over one draw of tokens by their `chances`."""
        self._token_counts = None if chances is None else draw_counts(chances)
        try:
            yield
        finally:
            self._token_counts = None

    def _embed_each(self, texts: Sequence[Tokens]) -> Sequence[Tensor]:
        """One lookup for all, since each costs a vocabulary-sized gradient in a tuned model."""
        flat = self.embed([token for text in texts for token in text])
        return list(flat.split([len(text) for text in texts]))

    def _input_prefix(self, inputs: Sequence[Tensor]) -> Prefix:
        """The prefill: all but the last input of each row go into the KV cache."""
        self.check_context(max(map(len, inputs)) - 1, 1)
        last = torch.stack([row[-1] for row in inputs])
        padded, mask = pad_vectors([row[:-1] for row in inputs])
        empty = replace(self.no_prefix(len(inputs)), lead=last)
        if not mask.shape[1]:
            return empty
        stream = self.stream(empty)
        stream.feed(padded, mask)
        key_values = stream.key_values()
        if counts_padding(self.ref):
            mask, order = mask.sort(dim=1, stable=True)
            key_values = [kv.take_along_dim(order[:, None, :, None], 2) for kv in key_values]
        return Prefix(key_values, mask, last, mask.sum(1))

    def _read_embedded(
        self, prefix: Prefix, texts: Sequence[Tensor], layers: bool = False
    ) -> tuple[Any, Tensor]:
        padded, mask = pad_vectors(texts)
        mask = functional.pad(mask, (1, 0), value=True)
        inputs = torch.cat([prefix.lead[:, None], padded], 1)
        return self.stream(prefix).feed(inputs, mask, layers), mask

    def _head_nll(self, hidden: Tensor, targets: Tensor) -> Tensor:
        head, config = self.model.get_output_embeddings(), self.config
        plain = head.bias is None and not getattr(config, "final_logit_softcapping", None)
        if plain and self._token_counts is not None:
            return sampled_nll(hidden, self.output_weight(), targets, self._token_counts)
        if plain and not self._second_order:
            return head_nll(hidden, self.output_weight(), targets)
        return functional.cross_entropy(self.logits(hidden), targets, reduction="none")


def _logit_scale(config: Any) -> float:
    return (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", 0) or 1)


@torch.no_grad()
def check_backbone(backbone: Backbone, tolerance: float) -> tuple[int, int, int]:
    """Score and decode a padded batch, and compare each row with the model's own pass over it
    alone. Returns the shape of one position in the KV cache."""
    model = backbone.model
    refusal = (
        f"{backbone.ref.name} cannot be a backbone: it needs to be a causal model with attention "
        "in every layer, such as GPT-2 or Llama"
    )
    kinds = set(getattr(backbone.config, "layer_types", None) or ())
    if kinds - {"full_attention", "sliding_attention"}:
        raise MctgError(f"{refusal}.")
    try:
        prefix = backbone.token_prefix(_CONTROLS)
        scored = backbone.read(prefix, _TEXTS)[0].last_hidden_state
        decoded = Stream(backbone.body, prefix, 1).feed(prefix.lead[:, None]).last_hidden_state
        ours, theirs = [], []
        for row, (control, text) in enumerate(zip(_CONTROLS, _TEXTS)):
            ids = torch.tensor([[backbone.start, *control, *text]], device=backbone.device)
            alone = model(input_ids=ids).logits[0, len(control) :]
            ours += [decoded[row], scored[row, : len(alone)]]
            theirs += [alone[:1], alone]
        error = backbone.logits(torch.cat(ours)).log_softmax(1) - torch.cat(theirs).log_softmax(1)
        [(heads, head_width)] = {(slot.shape[1], slot.shape[3]) for slot in prefix.slots}
    except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as cause:
        if is_out_of_memory(cause):
            raise
        raise MctgError(f"{refusal} ({cause}).") from cause
    if not error.abs().mean(1).max() < tolerance:
        raise MctgError(
            f"{backbone.ref.name} cannot be a backbone: it scores a text differently in a padded "
            "batch than alone. Name another model, or try frozen_dtype=float32."
        )
    return len(prefix.slots), heads, head_width
