"""The one sampling loop. A text depends on its request alone, never on its batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from mctg.core.errors import MctgError
from mctg.core.grid import Combination
from mctg.core.hashing import derive_seed
from mctg.core.progress import progress
from mctg.core.settings import GenerationSettings
from mctg.lm.backbone import Backbone
from mctg.lm.batches import in_batches, pad
from mctg.lm.prefix import Prefix
from mctg.lm.stream import Stream, without_gaps

_CPU_ROWS = 256  # A CPU gains nothing from larger batches.
_RECORD: ContextVar[list[Tensor] | None] = ContextVar("logits", default=None)
# Finding the finished texts waits for the device, so a GPU is asked only after this many tokens.
_TOKENS_BETWEEN_SYNCS = {"cpu": 1, "cuda": 16, "mps": 16}

_GROUP = 6
# SplitMix64's constants, as signed integers.
_GAMMA, _FIRST, _SECOND = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@dataclass(frozen=True)
class Request:
    """One text to write: sample number `sample` for a combination and an opening."""

    combination: Combination
    opening: str = ""
    sample: int = 0
    seed: int = 0

    @property
    def key(self) -> int:
        """The seed of every random choice in this text."""
        return derive_seed(self.seed, self.combination, self.opening, self.sample)


class Step:
    """What a method sees before each token. Row i of every tensor belongs to `requests[i]`."""

    hidden: Tensor
    """[row, width]: the last layer's state."""

    def __init__(
        self,
        requests: Sequence[Request],
        first: int,
        openings: Sequence[list[int]],
        settings: GenerationSettings,
        stream: Stream,
        inputs: Tensor,
    ) -> None:
        self.requests, self.settings, device = list(requests), settings, inputs.device
        self.stream = stream
        """It has read `inputs` already."""
        self.inputs = inputs
        """[row, width]: the embedding just fed."""
        self.index = torch.arange(first, first + len(requests), device=device)
        """[row]: each request's place among all that are being written."""
        self.ids = self.index.new_zeros(len(requests), 0)
        """[row, length]: each text so far, opening included."""
        self.live = torch.ones_like(self.index, dtype=torch.bool)
        """[row]: False where a text has ended. On a GPU such a row stays for a few more steps."""
        self.memory: dict[str, Tensor] = {}
        """For the method's own tensors, rows first. Finished rows are taken out of them."""
        self.kept: Tensor | None = None
        """[row]: where each was at the last step, if any row has left since."""
        self._keys = torch.tensor([request.key for request in requests], device=device)
        self._forced = pad([*openings, [-1] * settings.max_tokens], device, fill=-1)[0][:-1]
        self._states: Sequence[Tensor] = ()

    @cached_property
    def tokens(self) -> list[list[int]]:
        """`ids` as lists. Reading it copies them from the device."""
        return self.ids.tolist()

    @property
    def layers(self) -> list[Tensor]:
        """Each layer's [row, width] state, the embeddings first."""
        return [states[:, 0] for states in self._states]

    def in_opening(self) -> Tensor:
        """[row]: True where the next token is the opening's, whatever the logits say."""
        return self._forced[:, self.ids.shape[1]] >= 0

    def follow(self, tensor: Tensor) -> Tensor:
        """A tensor with the last step's rows, cut to this step's."""
        return tensor if self.kept is None else tensor[self.kept]

    def _feed(self) -> None:
        output = self.stream.feed(self.inputs[:, None], layers=True)
        self.hidden, self._states = output.last_hidden_state[:, 0], output.hidden_states

    def _draw(self, logits: Tensor) -> Tensor:
        """Add a token to each text. An opening is fed token by token, as if it had been sampled,
        so no row needs padding and a method's state follows it."""
        length, settings = self.ids.shape[1], self.settings
        drawn = choose(discourage_repeats(logits, self.ids, settings), self._keys, length, settings)
        drawn = torch.where(self.in_opening(), self._forced[:, length], drawn)
        self.ids = torch.cat([self.ids, drawn[:, None]], 1)
        self.kept = None
        vars(self).pop("tokens", None)
        return drawn

    def _keep(self, live: Sequence[bool]) -> None:
        rows = without_gaps(live)
        kept = self.kept = self.index.new_tensor(rows)
        self.requests = [self.requests[row] for row in rows]
        self.index, self.ids, self.live = self.index[kept], self.ids[kept], self.live[kept]
        self._keys, self._forced = self._keys[kept], self._forced[kept]
        self.memory = {name: tensor[kept] for name, tensor in self.memory.items()}
        self.stream.keep(kept)


def encode_openings(
    backbone: Backbone, openings: Sequence[str], settings: GenerationSettings
) -> list[list[int]]:
    # A trailing space would be a token of its own, after which models write nonsense.
    encoded = backbone.encode([opening.rstrip(" ") for opening in openings])
    if (longest := max(map(len, encoded), default=0)) >= settings.max_tokens:
        raise MctgError(
            f"An opening of {longest} tokens leaves no room in a text of {settings.max_tokens}. "
            "Shorten it, or raise generation.max_tokens."
        )
    return encoded


@torch.no_grad()
def sample(
    backbone: Backbone,
    requests: Sequence[Request],
    settings: GenerationSettings,
    prefixes: Callable[[Sequence[Request]], Prefix],
    next_logits: Callable[[Step], Tensor],
    max_rows: int,
    caches: int = 1,
) -> list[list[int]]:
    """The tokens of each request's text, opening included. `caches` is how many KV caches the
    method holds for each text."""
    if not requests:
        return []
    openings = encode_openings(backbone, [request.opening for request in requests], settings)

    def write(part: slice) -> list[list[int]]:
        prefix = prefixes(requests[part])
        backbone.check_context(int(prefix.position.max()), settings.max_tokens)
        stream = Stream(backbone.body, prefix, settings.max_tokens)
        step = Step(requests[part], part.start, openings[part], settings, stream, prefix.lead)
        del prefix  # The stream has its own copy of the keys and values.
        return _decode(backbone, step, next_logits)

    texts: list[list[int]] = []
    with (
        backbone.decoding(settings.precision, min(len(requests), _CPU_ROWS)),
        progress("writing", len(requests)) as done,
    ):
        length = prefixes(requests[:1]).mask.shape[1] + settings.max_tokens
        fit = backbone.rows_that_fit(length)
        fit = fit if backbone.device.type == "cuda" else min(fit, _CPU_ROWS)
        rows = max(1, min(max_rows, fit // caches))
        for batch in in_batches(len(requests), rows, write):
            texts += batch
            done(len(batch))
    return texts


@contextmanager
def recorded_logits() -> Iterator[list[Tensor]]:
    """Yield a list that gains the logits of every step within the block."""
    record: list[Tensor] = []
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)


def _decode(
    backbone: Backbone, step: Step, next_logits: Callable[[Step], Tensor]
) -> list[list[int]]:
    settings = step.settings
    texts: dict[int, list[int]] = {}
    stops = backbone.ends if settings.stop_at_end else ()
    ends, period = step.ids.new_tensor(stops), _TOKENS_BETWEEN_SYNCS[backbone.device.type]
    for length in range(1, settings.max_tokens + 1):
        step._feed()
        logits = next_logits(step).float()
        if length == 1:
            logits = logits.index_fill(1, ends, -math.inf)
        if (record := _RECORD.get()) is not None:
            record.append(logits.clone())
        step.live = step.live & (step._draw(logits)[:, None] != ends).all(1)
        if length == settings.max_tokens:
            step.live = torch.zeros_like(step.live)
        if length == settings.max_tokens or (stops and length % period == 0):
            live = step.live.tolist()
            if not all(live):
                finished = torch.cat([step.index[:, None], step.ids], 1)[~step.live].tolist()
                texts |= {index: ids for index, *ids in finished}
                if not any(live):
                    break
                step._keep(live)
        step.inputs = backbone.embed(step.ids[:, -1])
    return [list(takewhile(lambda t: t not in stops, texts[index])) for index in sorted(texts)]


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
        return _largest(logits, min(k, size))
    grouped = groups * _GROUP
    maxima = logits[:, :grouped].unflatten(1, (_GROUP, groups)).amax(1)
    members = top_k(maxima, k)[1][..., None] + torch.arange(0, grouped, groups)
    candidates = torch.cat([members.flatten(1), torch.arange(grouped, size).expand(rows, -1)], 1)
    top, places = _largest(logits.gather(1, candidates), k)
    return top, candidates.gather(1, places)


def _largest(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """NumPy's search uses the processor's vector instructions, and torch's does not."""
    if not logits.is_cpu:
        return logits.topk(k, sorted=False)
    # It is slow among equal values, so no two forbidden tokens keep the same one.
    apart = logits.detach().maximum(torch.linspace(-3e38, -2e38, logits.shape[1]))
    places = torch.from_numpy(np.argpartition(apart.numpy(), -k)[:, -k:])
    return logits.gather(1, places), places


def _mix(x: Tensor) -> Tensor:
    """SplitMix64 (Steele, Lea and Flood, 2014): counters in, independent-looking bits out."""
    x = x * _GAMMA
    x = (x ^ _shift(x, 30)) * _FIRST
    x = (x ^ _shift(x, 27)) * _SECOND
    return x ^ _shift(x, 31)


def _shift(x: Tensor, bits: int) -> Tensor:
    """A logical right shift; torch's own copies the sign bit."""
    return (x >> bits) & ((1 << (64 - bits)) - 1)
