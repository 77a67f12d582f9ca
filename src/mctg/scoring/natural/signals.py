"""What a language model, a count of words and the typography make of a text."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from unicodedata import category

import torch
from torch import Tensor
from torch.nn import functional

from mctg.core.progress import progress
from mctg.data.words import units
from mctg.lm.backbone import Backbone
from mctg.lm.batches import Tokens, by_length
from mctg.lm.device import has_bfloat16
from mctg.scoring.natural.corruptions import bare

_PASS_POSITIONS = 400
_CONTEXT_TOKENS = 24
_STEM = 5

_EDGE = "\n"


@dataclass(frozen=True)
class TokenScores:
    """A text as a line after a few real ones. Position t has read t of its tokens, and the last
    position predicts the line break."""

    targets: Tensor
    surprisal: Tensor
    entropy: Tensor


@torch.no_grad()
def read_lines(
    model: Backbone, context: Sequence[str], texts: Sequence[Tokens]
) -> tuple[list[TokenScores], Tensor]:
    """A reading of each text after the real lines of `context`, which show the corpus's style, and
    the model's mean prediction over them all."""
    line_break, lines = model.encode(["\n"])[0][-1], model.encode(context, _CONTEXT_TOKENS)
    prefix = model.token_prefix([[token for line in lines for token in (*line, line_break)]])
    precision = "bfloat16" if has_bfloat16(model.device) else "float32"
    found: dict[int, TokenScores] = {}
    sums = torch.zeros(())
    with model.decoding(precision), progress("naturalness", len(texts)) as advance:
        for rows in by_length([len(text) + 1 for text in texts], _PASS_POSITIONS):
            some = [texts[row] for row in rows]
            output, mask = model.read(prefix.select([0] * len(rows)), some)
            log_p = model.logits(output.last_hidden_state[mask]).log_softmax(1)
            targets = torch.tensor([token for text in some for token in (*text, line_break)])
            p = log_p.exp()
            columns = (
                targets,
                functional.nll_loss(log_p, targets.to(log_p.device), reduction="none"),
                -p[:, None].bmm(log_p[..., None]).flatten(),
            )
            parts = (column.cpu().split([len(text) + 1 for text in some]) for column in columns)
            found |= {row: TokenScores(*own) for row, *own in zip(rows, *parts)}
            sums = sums + p.sum(0).cpu()
            advance(len(rows))
    return [found[row] for row in range(len(texts))], sums / sums.sum()


def _peaks(values: Tensor) -> list[float]:
    """The mean, the largest, and the largest mean of three in a row."""
    windows = functional.avg_pool1d(values[None], min(3, len(values)), 1)
    return [float(values.mean()), float(values.max()), float(windows.max())]


def surprise_signals(reading: TokenScores, unigram: Tensor, cut_off: bool) -> list[float]:
    """Surprisal is taken as it is, less the model's entropy, and less the token's surprisal out of
    context. The last does not grow with a rare name or a new topic, only with a misfit."""
    surprisal, alone = reading.surprisal, -(unigram[reading.targets] + 1e-7).log()
    misfit, tokens = surprisal - alone, len(surprisal) - 1
    ending = 0 if cut_off else float(surprisal[-1])
    signals = [math.log(tokens), ending, math.log(ending + 0.05), float(surprisal[0])]
    signals += [float(misfit[0]), float(misfit[:-1].clamp(min=0).sum())]
    signals += [float(reading.entropy.mean()), float(alone.mean())]
    for values in (surprisal[:-1], (surprisal - reading.entropy)[:-1], misfit[:-1]):
        worst = values.topk(min(3, tokens)).values
        signals += [*_peaks(values), float(worst.mean()), float(values.sum()) / math.sqrt(tokens)]
    return signals


def repetition(text: str, common: Collection[str]) -> float:
    """Each content word that comes again counts one over its distance from the last time."""
    last: dict[str, int] = {}
    total = 0.0
    for place, word in enumerate(map(bare, units(text))):
        if word and word not in common and not word.isdigit():
            total += 1 / (place - last.get(word[:_STEM], -math.inf))
            last[word[:_STEM]] = place
    return math.log1p(total)


def word_signals(text: str, tokens: int, common: Collection[str]) -> list[float]:
    """Repetition, which a language model finds all too likely, and the share of content words."""
    words = [word for word in map(bare, units(text)) if word] or [""]
    stems = [word[:_STEM] for word in words if word not in common] or [""]
    bigrams = list(pairwise(["", *words]))
    close = sum(stem in stems[max(0, i - 4) : i] for i, stem in enumerate(stems))
    return [
        1 - len(set(stems)) / len(stems),
        1 - len(set(words)) / len(words),
        math.log1p(close),
        math.log(max(Counter(stems).values())),
        1 - len(set(bigrams)) / len(bigrams),
        len(stems) / len(words),
        math.log(tokens / len(words)),
    ]


def _shape(character: str) -> str:
    """Letters count by their case and digits as one. Quotes, brackets and dashes each count as a
    class, since writers choose freely within it."""
    if character.isalpha():
        return "A" if character.isupper() else "a"
    kind = category(character)
    if character == '"' or kind in ("Pi", "Pf"):
        return "'"
    return {"Nd": "0", "Mn": "a", "Mc": "a", "Pd": "-", "Sc": "$"}.get(kind, character)


def _pairs(line: str) -> list[str]:
    shapes = [shape for shape, _ in groupby(map(_shape, line))]
    return ["".join(pair) for pair in pairwise([_EDGE, *shapes, _EDGE])]


def count_pairs(lines: Sequence[str]) -> dict[str, float]:
    """For each pair of neighbouring shapes, the share of lines that have it. The empty key holds
    the share that is taken for a pair which no line has."""
    counts = Counter(pair for line in lines for pair in set(_pairs(line)))
    return {"": 1 / len(lines), **{pair: count / len(lines) for pair, count in counts.items()}}


def typography_signals(line: str, shares: Mapping[str, float], cut_off: bool) -> list[float]:
    """The rarity of the opening and of the ending, and the number of rare pairs in all."""
    pairs = _pairs(line)[:-1] if cut_off else _pairs(line)
    rarity = {pair: -math.log(shares.get(pair, shares[""])) for pair in pairs}
    rare = sum(shares.get(pair, 0) <= max(0.002, shares[""]) for pair in rarity)
    return [rarity[pairs[0]], 0 if cut_off else rarity[pairs[-1]], rare]
