"""Each text's likelihood, from which both kinds of perplexity follow."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import torch

from mctg.core.progress import progress
from mctg.lm.backbone import Backbone
from mctg.lm.batches import in_batches
from mctg.lm.models import ModelRef, corrected_tokens, declared_tokens
from mctg.scoring.contract import Scorer, Scores, Texts

_UNDERFLOW = 150 * math.log(2)  # Past this NLL, a probability rounds to 0 in float32.
_TEXTS_AT_ONCE = 256


@torch.no_grad()
def likelihoods(scorer: Backbone, texts: Sequence[str]) -> list[tuple[float, int, bool]]:
    """Each text's summed NLL after the start token, its tokens, and whether one underflowed.

    A spelt-out end token counts as that token, as in the paper. A text longer than the model's
    context is scored in consecutive windows.
    """
    encoded = scorer.tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]
    windows = [
        (row, tokens[start : start + scorer.context])
        for row, tokens in enumerate(encoded)
        for start in range(0, len(tokens), scorer.context)
    ]
    windows.sort(key=lambda window: len(window[1]))

    def score(part: slice) -> list[list[float]]:
        pieces = [piece for _, piece in windows[part]]
        nll = scorer.token_nll(scorer.no_prefix(len(pieces)), pieces)
        return torch.stack([torch.stack([text.sum(), text.max()]) for text in nll]).tolist()

    found: list[list[float]] = []
    with progress("perplexity", len(windows)) as advance:
        for batch in in_batches(len(windows), _TEXTS_AT_ONCE, score):
            found += batch
            advance(len(batch))
    totals, underflows = [0.0] * len(texts), [False] * len(texts)
    for (row, _), (total, largest) in zip(windows, found):
        totals[row] += total
        underflows[row] |= largest > _UNDERFLOW
    return list(zip(totals, map(len, encoded), underflows))


def perplexity_identity(ref: ModelRef) -> dict[str, Any]:
    """All that decides a likelihood: the model, and its start token where that is not its BOS."""
    tokens = corrected_tokens(ref)
    if tokens and tokens.start != declared_tokens(ref).start:
        return asdict(ref) | {"start_token": tokens.start}
    return asdict(ref)


class Perplexity(Scorer):
    """What both kinds of perplexity need of each text."""

    reads = ("perplexity_model",)

    def check(self) -> None:
        self.model  # noqa: B018

    @cached_property
    def model(self) -> Backbone:
        assert self.reference.perplexity_model is not None
        return Backbone(self.reference.perplexity_model, self.device)

    def score(self, texts: Texts) -> Scores:
        columns = zip(*likelihoods(self.model, texts.texts))
        return dict(zip(("nll", "tokens", "underflow"), map(list, columns)))
