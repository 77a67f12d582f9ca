"""DeBERTa's states below its last layer, without the arithmetic that they do not need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor


def lower_states(model: Any, ids: Tensor, mask: Tensor) -> Sequence[Tensor]:
    """The `hidden_states` of a DeBERTa-v2 or v3 model, less the last."""
    encoder = model.encoder
    with _near_distances_only(encoder, ids.shape[1]) as distances:
        states = [model.embeddings(input_ids=ids, mask=mask)]
        pairs, relative = encoder.get_attention_mask(mask), encoder.get_rel_pos(states[0])
        for layer in encoder.layer[:-1]:
            found = layer(states[-1], pairs, relative_pos=relative, rel_embeddings=distances)
            states.append(found[0])
    return states


def has_lower_states(model: Any) -> bool:
    return (
        model.config.model_type == "deberta-v2"
        and model.encoder.relative_attention
        and model.encoder.conv is None
    )


@contextmanager
def _near_distances_only(encoder: Any, length: int) -> Iterator[Tensor]:
    """Yield the embeddings of the distances that `length` tokens can have. Each layer would
    otherwise copy all 512 for every text, and multiply every token by them."""
    embeddings = encoder.get_rel_embedding()
    whole = len(embeddings) // 2
    span, attentions = min(length, whole), [layer.attention.self for layer in encoder.layer]
    try:
        for attention in attentions:
            attention.pos_ebd_size = span
        yield embeddings[whole - span : whole + span]
    finally:
        for attention in attentions:
            attention.pos_ebd_size = whole
