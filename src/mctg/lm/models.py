"""Pretrained models with the tokens that start and end their texts, and our own weights."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import huggingface_hub
import jinja2
import safetensors.torch
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from mctg.core.errors import MctgError
from mctg.core.hashing import digest_files
from mctg.core.storage import DamagedFileError, atomic
from mctg.lm.layers import hold_in, use_fast_kernels

WEIGHTS = "weights.safetensors"
_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".txt", ".jinja")

Pins = Mapping[str, str] | None
"""The revision to use for each hub model, by name."""

_DOCUMENT_SEPARATOR = "<|endoftext|>"
_REPLY = "Hello"
_CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": _REPLY}] * 2


@dataclass(frozen=True)
class ModelRef:
    """A pretrained model, pinned: by commit on the hub, by its files' digest in a folder."""

    name: str
    revision: str

    @classmethod
    def resolve(cls, name: str, pins: Pins = None) -> "ModelRef":
        """A hub model is taken at its revision in `pins`, or else at its latest."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            if not (folder / "config.json").is_file():
                raise MctgError(f"{name} is not a model folder: it has no config.json.")
            files = [path for path in folder.iterdir() if path.suffix in _MODEL_FILES]
            return cls(str(folder.resolve()), digest_files(files))
        if pins and name in pins:
            return cls(name, pins[name])
        with hub_errors(name):
            return cls(name, Path(huggingface_hub.hf_hub_download(name, "config.json")).parent.name)

    @property
    def on_hub(self) -> bool:
        return not Path(self.name).is_absolute()

    def load(self, auto_class: Any, **options: Any) -> Any:
        """`auto_class.from_pretrained`, at this revision."""
        if self.on_hub:
            options["revision"] = self.revision
        with hub_errors(self.name), quiet_transformers():
            # Left unset, transformers would offer to run code that a model's config names.
            return auto_class.from_pretrained(self.name, trust_remote_code=False, **options)

    def load_model(
        self, auto_class: Any, device: torch.device, dtype: torch.dtype = torch.float32
    ) -> Any:
        """The model, held in `dtype`. Transformers would leave a missing weight random."""
        # A large checkpoint comes in half precision, and must not pass through float32 whole.
        read_as = dtype if dtype == torch.float32 else "auto"
        model, report = self.load(auto_class, dtype=read_as, output_loading_info=True)
        missing = sorted(key for key in report["missing_keys"] if "pooler" not in key)
        if missing:
            raise MctgError(
                f"{self.name} lacks the weight {missing[0]}, so it is not a whole model of the "
                "kind needed here. Name another."
            )
        use_fast_kernels(model)
        if dtype != torch.float32:
            hold_in(model, dtype)
        return model.to(device)

    def check_unchanged(self) -> None:
        if not self.on_hub and ModelRef.resolve(self.name) != self:
            raise MctgError(
                f"The model in {self.name} has changed since training. Restore it, or train again."
            )


@lru_cache(4)
def shared_tokenizer(ref: ModelRef) -> Any:
    """For a caller that does not change it. Loading one can take a second, in each of many jobs."""
    return ref.load(AutoTokenizer)


@contextmanager
def hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, safetensors.SafetensorError, HfHubHTTPError) as error:
        # Transformers raises an error of its own, with the hub's as the cause.
        if any(isinstance(e, GatedRepoError) for e in (error, error.__cause__)):
            raise MctgError(
                f"{name} is a gated model. Ask for access at https://huggingface.co/{name}, then "
                "log in with `hf auth login`, or put your token in HF_TOKEN."
            ) from error
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise MctgError(
            f"Cannot load {name!r} ({reason}). Give a folder, or a Hugging Face hub id that this "
            "machine can reach."
        ) from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    logging = transformers.utils.logging
    level, hook = logging.get_verbosity(), logging.set_tqdm_hook(_no_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def _no_bar(factory: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return factory(*args, **{**options, "disable": True})


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with atomic(path) as scratch:
        try:
            safetensors.torch.save_file(
                {k: v.cpu().contiguous() for k, v in tensors.items()}, scratch
            )
        except safetensors.SafetensorError as error:
            raise OSError(errno.EIO, str(error), str(path)) from error


def load_tensors(path: Path) -> dict[str, Tensor]:
    """Copies, since Windows cannot replace or delete a file that a tensor still maps."""
    try:
        return {name: mapped.clone() for name, mapped in safetensors.torch.load_file(path).items()}
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise DamagedFileError(path) from error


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
    return _declared(ref, shared_tokenizer(ref))


@cache
def corrected_tokens(ref: ModelRef) -> SpecialTokens | None:
    """The right tokens where `declared_tokens` are wrong or incomplete, and None elsewhere.

    A chat model often declares the markers of a turn as its BOS and EOS. Plain text belongs
    between the tokens that separated documents in pretraining, which a template does not repeat.
    """
    tokenizer = shared_tokenizer(ref)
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


@cache
def counts_padding(ref: ModelRef) -> bool:
    """Whether attention measures distance in the cache's columns, whatever the positions say, as
    MPT's ALiBi and GPT-Neo's local window do. Padding must then stand before a prefix."""
    return ref.load(AutoConfig).model_type in ("mpt", "gpt_neo")
