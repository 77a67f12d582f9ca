"""Tiny random models, made offline, for checking code in seconds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from mctg.lm.device import seeded
from mctg.lm.loading import quiet_transformers

BACKBONES = ("gpt2", "llama")
_END = "<|endoftext|>"


def save_tiny_model(kind: str, folder: Path, texts: Sequence[str], **config: Any) -> str:
    """Save a two-layer model of a transformers type, with a tokenizer learnt from `texts`."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=512, special_tokens=[_END], initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(texts, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=_END)
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "initializer_range": 0.1,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    causal = "bert" not in kind
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    with seeded(0), quiet_transformers():
        model = auto.from_config(transformers.AutoConfig.for_model(kind, **sizes | config))
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return str(folder)
