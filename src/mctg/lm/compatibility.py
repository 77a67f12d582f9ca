"""Whether a model can be a backbone: prefixes and streams must give what the model itself gives."""

from functools import cache
from typing import TYPE_CHECKING

import torch
from transformers import AutoConfig

from mctg.core.errors import MctgError
from mctg.lm.device import is_out_of_memory
from mctg.lm.loading import ModelRef
from mctg.lm.stream import Stream

if TYPE_CHECKING:
    from mctg.lm.backbone import Backbone

_CONTROLS = [[1, 2, 3, 4, 5, 6, 7, 8, 9], [10, 11]]
_TEXTS = [[12], [13, 14, 15]]


@cache
def counts_padding(ref: ModelRef) -> bool:
    """Whether attention measures distance in the cache's columns, whatever the positions say, as
    MPT's ALiBi and GPT-Neo's local window do. Padding must then stand before a prefix."""
    return ref.load(AutoConfig).model_type in ("mpt", "gpt_neo")


@torch.no_grad()
def check_backbone(backbone: "Backbone", tolerance: float) -> tuple[int, int, int]:
    """Score and decode a padded batch, and compare each row with the model's own pass over it
    alone. Returns the shape of one position in the KV cache."""
    model = backbone.model
    refusal = (
        f"{backbone.ref.name} cannot be a backbone: it needs to be a causal model with attention "
        "in every layer, such as GPT-2 or Llama"
    )
    kinds = set(getattr(model.config, "layer_types", None) or ())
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
