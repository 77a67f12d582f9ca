"""A frozen encoder's states of a text, and the head that reads sense in them.

The head is a linear map, fitted by benchmarks/sense/train.py to a language model's blind verdicts.
Its encoder was pretrained to spot replaced words, and then tuned to spot contradictions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mctg.core.errors import MctgError
from mctg.core.progress import progress
from mctg.lm.batches import by_length, masked_mean, pad
from mctg.lm.device import autocast
from mctg.lm.models import ModelRef, load_tensors
from mctg.scoring.natural.deberta import has_lower_states, lower_states
from mctg.training.classifier import Encoder

SENSE_MODEL = ModelRef(
    "cross-encoder/nli-deberta-v3-base", "6c749ce3425cd33b46d187e45b92bbf96ee12ec7"
)
SENSE_HEAD = Path(__file__).with_name("sense.safetensors")

_PASS_POSITIONS = 2048


@dataclass(frozen=True)
class States:
    means: Tensor
    """[text, 3 * width]: the mean state in each of the three layers below the last."""
    form: Tensor
    """[text, 4 * width]: the mean in the highest of those layers, and the lowest at the text's
    first and last token and at the end token after it."""


def cut(encoder: Encoder, lines: Sequence[str], window: int) -> tuple[list[str], list[int]]:
    """Each line up to `window` tokens, and how many it then has."""
    encoded = encoder.tokenizer(
        list(lines), add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    spans = encoded["offset_mapping"]
    kept = [line[: s[window - 1][1]] if len(s) > window else line for line, s in zip(lines, spans)]
    return kept, [max(1, min(window, len(s))) for s in spans]


@torch.no_grad()
def read_states(encoder: Encoder, lines: Sequence[str]) -> States:
    tokens, device = encoder.tokenize(lines), encoder.model.device
    order, means, form = [], [], []
    with autocast(device, "auto"), progress("naturalness", len(lines)) as advance:
        for rows in by_length([len(text) for text in tokens], _PASS_POSITIONS):
            ids, mask = pad([tokens[r] for r in rows], device, encoder.tokenizer.pad_token_id or 0)
            layers = [layer.float() for layer in _below_the_last(encoder.model, ids, mask)[-3:]]
            ends, first = mask.sum(1) - 1, min(1, ids.shape[1] - 1)
            mask[:, 0] = False  # The start token's state is of another kind than the rest.
            pooled = [masked_mean(layer, mask) for layer in layers]
            means.append(torch.cat(pooled, 1).cpu())
            last = (layers[0][torch.arange(len(rows)), place] for place in (ends - 1, ends))
            form.append(torch.cat([pooled[-1], layers[0][:, first], *last], 1).cpu())
            order += rows
            advance(len(rows))
    places = torch.tensor(order).argsort()
    return States(torch.cat(means)[places], torch.cat(form)[places])


def _below_the_last(model: Any, ids: Tensor, mask: Tensor) -> Sequence[Tensor]:
    if has_lower_states(model):
        return lower_states(model, ids, mask)
    output = model(input_ids=ids, attention_mask=mask, output_hidden_states=True)
    return list(output.hidden_states[:-1])


def fingerprint(encoder: Encoder) -> Tensor:
    """A few weights, which tell one model from another."""
    return torch.as_tensor(encoder.model.get_input_embeddings().weight[-1000:, 0]).detach().cpu()


def sense_head(encoder: Encoder) -> Tensor:
    """The weights whose product with `States.means` is higher the more sense a text makes."""
    stored, found = load_tensors(SENSE_HEAD), fingerprint(encoder)
    if found.shape != stored["encoder"].shape or not torch.allclose(found, stored["encoder"]):
        raise MctgError(
            f"natural.sense_model must be a copy of {SENSE_MODEL.name}, on whose states its head "
            'was fitted. Name such a folder, or "" to check the form of texts alone.'
        )
    return stored["head"]
