"""Record each text's verdict and likelihood."""

import math
from collections.abc import Mapping, Sequence

import torch

from mctg.core.progress import progress
from mctg.lm.backbone import Backbone
from mctg.scoring.judge import Judge
from mctg.scoring.measures import ScoredText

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
    totals, underflows = [0.0] * len(texts), [False] * len(texts)
    with progress("perplexity", len(windows)) as advance:
        for start in range(0, len(windows), _TEXTS_AT_ONCE):
            rows, pieces = zip(*windows[start : start + _TEXTS_AT_ONCE])
            for row, nll in zip(rows, scorer.token_nll(scorer.no_prefix(len(rows)), pieces)):
                totals[row] += float(nll.sum())
                underflows[row] |= bool(nll.max() > _UNDERFLOW)
            advance(len(rows))
    return list(zip(totals, map(len, encoded), underflows))


def score_texts(
    texts: Sequence[str],
    attributes: Sequence[Mapping[str, str]],
    judge: Judge | None,
    scorer: Backbone,
) -> list[ScoredText]:
    """`attributes` are in the judge's spelling, and empty without a judge."""
    verdicts = judge.verdicts(texts) if judge else [{} for _ in texts]
    rows = zip(texts, attributes, verdicts, likelihoods(scorer, texts), strict=True)
    return [ScoredText(text, asked, verdict, *found) for text, asked, verdict, found in rows]
