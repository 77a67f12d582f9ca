"""The tokens that start and end a text."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from mctg.core.errors import MctgError
from mctg.lm.loading import ModelRef

_DOCUMENT_SEPARATOR = "<|endoftext|>"
_REPLY = "Hello"
_CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": _REPLY}] * 2


@dataclass(frozen=True)
class SpecialTokens:
    start: int
    """It stands before plain text."""
    end: int
    """It follows plain text in training."""
    ends: tuple[int, ...]
    """Any of these stops a text in decoding."""
    starts_chat: bool = True
    """Whether `start` also stands before a chat whose template does not put it there."""


@cache
def declared_tokens(ref: ModelRef) -> SpecialTokens:
    """The tokenizer's own BOS and EOS, taken at their word."""
    return _declared(ref, ref.load(AutoTokenizer))


@cache
def corrected_tokens(ref: ModelRef) -> SpecialTokens | None:
    """The right tokens where `declared_tokens` are wrong or incomplete, and None elsewhere.

    A chat model often declares the markers of a turn as its BOS and EOS. Plain text belongs
    between the tokens that separated documents in pretraining, which a template does not repeat.
    """
    tokenizer = ref.load(AutoTokenizer)
    declared, (more_starts, more_ends) = _declared(ref, tokenizer), _configured(ref, tokenizer)
    markers, turn_ends = _turn_markers(tokenizer)
    separator = tokenizer.get_added_vocab().get(_DOCUMENT_SEPARATOR)

    def plain(*candidates: int | None) -> int:
        fit = (token for token in candidates if token is not None and token not in markers)
        return next(fit, candidates[0] or 0)

    end = plain(declared.end, separator, *more_ends)
    added = tokenizer("a")["input_ids"][0] == declared.start
    start = declared.start if added else plain(declared.start, *more_starts, end)
    ends = tuple(sorted({declared.end, end, *more_ends, *turn_ends}))
    found = SpecialTokens(start, end, ends, starts_chat=start == declared.start)
    return None if found == declared else found


def _declared(ref: ModelRef, tokenizer: Any) -> SpecialTokens:
    start, end = tokenizer.bos_token_id, tokenizer.eos_token_id
    if end is None:
        raise MctgError(
            f"{ref.name} cannot be a backbone: its tokenizer has no end token. Name a causal "
            "model, such as GPT-2 or Llama."
        )
    return SpecialTokens(end if start is None else start, end, (end,))


def _configured(ref: ModelRef, tokenizer: Any) -> tuple[list[int], list[int]]:
    """The start and end tokens that the model's own `generate` would use."""
    try:
        config = ref.load(GenerationConfig)
    except MctgError:  # The file is optional.
        config = GenerationConfig.from_model_config(ref.load(AutoConfig))
    # A config class's default ids can be ordinary words in a model with a tokenizer of its own.
    special = tokenizer.added_tokens_decoder
    starts, ends = (
        [token for token in (ids if isinstance(ids, list) else [ids]) if token in special]
        for ids in (config.bos_token_id, config.eos_token_id)
    )
    return starts, ends


def _turn_markers(tokenizer: Any) -> tuple[set[int], list[int]]:
    """The tokens that the chat template repeats, and the special one that closes a reply."""
    if not tokenizer.chat_template:
        return set(), []
    try:
        chat = tokenizer.apply_chat_template(_CHAT, tokenize=False)
    except jinja2.TemplateError:  # A template that wants other roles says nothing of plain text.
        return set(), []
    whole, closing = (
        tokenizer(text, add_special_tokens=False)["input_ids"]
        for text in (chat, chat.rpartition(_REPLY)[2].strip())
    )
    added = tokenizer.added_tokens_decoder
    turn_ends = [token for token in closing[:1] if token in added and added[token].special]
    return {token for token in whole if whole.count(token) > 1}, turn_ends
