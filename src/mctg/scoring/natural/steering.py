"""Junk that no edit of a real text imitates: a language model, pushed towards the corpus's words.

Every phrase of such a text is likely enough, and the whole goes round in circles or means nothing.
"""

import math
import random
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from mctg.core.settings import GenerationSettings
from mctg.lm.backbone import Backbone
from mctg.lm.sampler import Request, Step, sample
from mctg.methods.guidance import guide_within_kinds, token_kinds
from mctg.scoring.natural.corruptions import bare
from mctg.scoring.natural.signals import context_prefix, reading_precision

_PUSH = 2.5
_PUSHED_TEXTS = 20
_PLAUSIBLE = 0.002
_TOP_K = 100
_MOST_ROWS = 128


@torch.no_grad()
def over_steered(
    model: Backbone,
    context: Sequence[str],
    real: Sequence[str],
    common: Collection[str],
    count: int,
) -> list[str]:
    """A continuation of the first few tokens of each of the first `count` real texts. Each may use
    only the corpus's tokens, and is pushed towards the content words of some random texts."""
    rng, tokens = random.Random(0), model.encode(real)
    prefix, line_break = context_prefix(model, context)
    used = sorted({line_break, *(token for text in tokens for token in text)})
    vocabulary, pieces = torch.tensor(used, device=model.device), model.pieces(used)
    kinds, output = token_kinds(pieces, vocabulary == line_break), model.output_weight()[vocabulary]
    place = {t: i for i, (t, piece) in enumerate(zip(used, pieces)) if bare(piece) not in common}
    push = output.new_zeros(count, len(used))
    for row in push:
        drawn = rng.choices(tokens, k=_PUSHED_TEXTS)
        row[[place[token] for text in drawn for token in text if token in place]] = _PUSH
    size = len(model.model.get_output_embeddings().weight)
    vocabulary = vocabulary.masked_fill(vocabulary == line_break, model.end)

    def next_logits(step: Step) -> Tensor:
        log_p = (step.hidden @ output.T).log_softmax(1)
        guided = guide_within_kinds(log_p, push[step.index], kinds, _PLAUSIBLE)
        return log_p.new_full((len(log_p), size), -math.inf).index_copy_(1, vocabulary, guided)

    lengths = sorted(map(len, tokens))
    longest = max(8, lengths[19 * len(lengths) // 20])
    settings = GenerationSettings(
        max_tokens=longest, top_k=_TOP_K, precision=reading_precision(model)
    )
    openings = [model.decode(text[: rng.randint(1, 3)]).rstrip("\ufffd") for text in tokens[:count]]
    requests = [Request((), opening, row) for row, opening in enumerate(openings)]
    written = sample(
        model, requests, settings, lambda r: prefix.select([0] * len(r)), next_logits, _MOST_ROWS
    )
    return [" ".join(model.decode(text).split()) for text in written]
