"""From logits to tokens. All of it runs on the logits' device, and never waits for it."""

import math

import torch
from torch import Tensor

from mctg.core.settings import GenerationSettings

_GROUP = 4
# SplitMix64's constants, as signed integers.
_GAMMA, _FIRST, _SECOND = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def discourage_repeats(logits: Tensor, ids: Tensor, settings: GenerationSettings) -> Tensor:
    """Apply the repetition penalty and block repeated n-grams, given the [row, length] texts."""
    size, penalty, length = settings.no_repeat_ngram, settings.repetition_penalty, ids.shape[1]
    if not length or (penalty == 1 and not size):
        return logits
    used = logits.gather(1, ids)
    used = torch.where(used > 0, used / penalty, used * penalty)
    logits = logits.scatter(1, ids, used)
    if 0 < size <= length:
        grams = ids.unfold(1, size, 1)
        repeats = (grams[..., :-1] == ids[:, None, length - size + 1 :]).all(-1)
        # Finite, so that a row whose every candidate is blocked can still go on.
        blocked = used[:, size - 1 :] - 1e4 * repeats
        logits.scatter_reduce_(1, grams[..., -1], blocked, "amin")
    return logits


def choose(logits: Tensor, keys: Tensor, length: int, settings: GenerationSettings) -> Tensor:
    """Draw a token a row by the Gumbel-max trick. The noise is a hash of key, length and token,
    so rounding in the logits changes a draw only when two candidates all but tie."""
    top, tokens = top_k(logits, settings.top_k)
    top = top / settings.temperature
    if settings.top_p < 1:
        top, order = top.sort(descending=True)
        tokens, probabilities = tokens.gather(1, order), top.softmax(-1)
        top = top.masked_fill(probabilities.cumsum(-1) - probabilities >= settings.top_p, -math.inf)
    bits = _mix(_mix(keys + length)[:, None] + tokens)
    dtype, digits = (torch.float32, 23) if logits.is_mps else (torch.float64, 52)
    uniform = (_shift(bits, 64 - digits).to(dtype) + 0.5) / 2**digits
    winners = (top - (-uniform.log()).log()).argmax(1, keepdim=True)
    return tokens.gather(1, winners)[:, 0]


def top_k(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's `k` largest logits and their tokens, in no order.

    They all lie in the `k` groups of tokens with the largest maxima. A CPU finds those groups,
    in the same way, several times faster than it searches the whole vocabulary.
    """
    (rows, size), groups = logits.shape, logits.shape[1] // _GROUP
    if not logits.is_cpu or groups < 2 * k:
        return logits.topk(min(k, size), sorted=False)
    grouped = groups * _GROUP
    maxima = logits[:, :grouped].unflatten(1, (_GROUP, groups)).amax(1)
    members = top_k(maxima, k)[1][..., None] + torch.arange(0, grouped, groups)
    candidates = torch.cat([members.flatten(1), torch.arange(grouped, size).expand(rows, -1)], 1)
    top, places = logits.gather(1, candidates).topk(k, sorted=False)
    return top, candidates.gather(1, places)


def _mix(x: Tensor) -> Tensor:
    """SplitMix64 (Steele, Lea and Flood, 2014): counters in, independent-looking bits out."""
    x = x * _GAMMA
    x = (x ^ _shift(x, 30)) * _FIRST
    x = (x ^ _shift(x, 27)) * _SECOND
    return x ^ _shift(x, 31)


def _shift(x: Tensor, bits: int) -> Tensor:
    """A logical right shift; torch's own copies the sign bit."""
    return (x >> bits) & ((1 << (64 - bits)) - 1)
