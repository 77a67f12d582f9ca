"""The one sampling loop. A text depends on its request alone, never on its batch."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mctg.core.errors import MctgError
from mctg.core.grid import Combination
from mctg.core.hashing import derive_seed
from mctg.core.progress import progress
from mctg.core.settings import GenerationSettings
from mctg.lm.backbone import Backbone
from mctg.lm.batching import Tokens, pad
from mctg.lm.device import autocast
from mctg.lm.int8 import int8_products
from mctg.lm.prefix import Prefix
from mctg.lm.stream import Stream

_CACHE_FLOATS = 2**28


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


@dataclass
class Step:
    """What a method sees before each token. Row i of every tensor belongs to `requests[i]`."""

    requests: list[Request]
    openings: list[list[int]]
    settings: GenerationSettings
    tokens: list[list[int]]
    """Each text so far, opening included; all are equally long."""
    stream: Stream
    """It has read `inputs` already."""
    inputs: Tensor
    """[row, width]: the embedding just fed."""
    hidden: Tensor = field(init=False)
    layers: Sequence[Tensor] = field(init=False)
    """Each layer's [row, width] state, the embeddings first."""
    memory: dict[str, Tensor] = field(default_factory=dict)
    """For the method's own tensors, rows first. Finished rows are taken out of them."""

    def in_opening(self) -> Tensor:
        """[row]: True where the next token is the opening's, whatever the logits say."""
        forced = [len(text) < len(opening) for text, opening in zip(self.tokens, self.openings)]
        return torch.tensor(forced, device=self.inputs.device)

    def keep(self, rows: list[int]) -> None:
        index = torch.tensor(rows, device=self.inputs.device)
        self.requests = [self.requests[i] for i in rows]
        self.openings = [self.openings[i] for i in rows]
        self.tokens = [self.tokens[i] for i in rows]
        self.memory = {name: tensor[index] for name, tensor in self.memory.items()}
        self.stream.keep(index)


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
) -> list[list[int]]:
    """The tokens of each request's text, opening included."""
    if not requests:
        return []
    openings = encode_openings(backbone, [request.opening for request in requests], settings)
    texts: list[list[int]] = []
    reduced = int8_products(backbone) if settings.precision == "int8" else nullcontext()
    with (
        reduced,
        autocast(backbone.device, settings.precision),
        progress("writing", len(requests)) as done,
    ):
        length = prefixes(requests[:1]).mask.shape[1] + settings.max_tokens
        rows = max(1, min(max_rows, _CACHE_FLOATS // (length * math.prod(backbone.slot_shape))))
        rows = math.ceil(len(requests) / math.ceil(len(requests) / rows))
        for start in range(0, len(requests), rows):
            batch = list(requests[start : start + rows])
            prefix = prefixes(batch)
            backbone.check_room(int(prefix.position.max()), settings.max_tokens)
            stream = backbone.stream(prefix, room=settings.max_tokens)
            given = openings[start : start + rows]
            step = Step(batch, given, settings, [[] for _ in batch], stream, prefix.lead)
            texts += step.tokens
            _finish(backbone, step, next_logits)
            done(len(batch))
    return texts


def _finish(backbone: Backbone, step: Step, next_logits: Callable[[Step], Tensor]) -> None:
    """Extend each list in `step.tokens` to its end. An opening is fed token by token, as if it
    had been sampled, so no row needs padding and a method's state follows it."""
    settings = step.settings
    keys = np.array([request.key for request in step.requests], dtype=np.uint64)
    for length in range(settings.max_tokens):
        output = step.stream.feed(step.inputs[:, None], layers=True)
        step.hidden = output.last_hidden_state[:, 0]
        step.layers = [states[:, 0] for states in output.hidden_states]
        logits = next_logits(step).float()
        if settings.stop_at_end and length == 0:
            logits[:, backbone.end] = -math.inf
        drawn = choose(discourage_repeats(logits, step.tokens, settings), keys, length, settings)
        live = []
        for row, (text, opening) in enumerate(zip(step.tokens, step.openings)):
            token = opening[length] if length < len(opening) else drawn[row]
            if token != backbone.end or not settings.stop_at_end:
                text.append(token)
                live.append(row)
        if not live:
            return
        if len(live) < len(keys):
            # Filling the gaps from the end moves few rows of the cache.
            tail, staying = [row for row in live if row >= len(live)], set(live)
            live = [row if row in staying else tail.pop() for row in range(len(live))]
            step.keep(live)
            keys = keys[live]
        step.inputs = backbone.embed([text[-1] for text in step.tokens])


def discourage_repeats(
    logits: Tensor, texts: Sequence[Tokens], settings: GenerationSettings
) -> Tensor:
    size, penalty = settings.no_repeat_ngram, settings.repetition_penalty
    if not texts[0] or (penalty == 1 and not size):
        return logits
    ids, _ = pad(texts, logits.device)
    used = logits.gather(1, ids)
    logits = logits.scatter(1, ids, torch.where(used > 0, used / penalty, used * penalty))
    if 0 < size <= ids.shape[1]:
        grams = ids.unfold(1, size, 1)
        repeats = (grams[..., :-1] == ids[:, None, ids.shape[1] - size + 1 :]).all(-1)
        rows, starts = repeats.nonzero(as_tuple=True)
        # Finite, so that a row whose every candidate is blocked can still go on.
        logits[rows, grams[rows, starts, -1]] -= 1e4
    return logits


def choose(
    logits: Tensor, keys: np.ndarray, length: int, settings: GenerationSettings
) -> list[int]:
    """Draw a token a row by the Gumbel-max trick. The noise is a hash of key, length and token,
    so rounding in the logits changes a draw only when two candidates all but tie."""
    top, tokens = logits.topk(min(settings.top_k, logits.shape[1]))
    top = top / settings.temperature
    if settings.top_p < 1:
        chances = top.softmax(-1)
        top = top.masked_fill(chances.cumsum(-1) - chances >= settings.top_p, -math.inf)
    ids = tokens.cpu().numpy()
    bits = _mix(_mix(keys + np.uint64(length))[:, None] + ids.astype(np.uint64))
    uniform = ((bits >> np.uint64(12)) + 0.5) / 2**52
    winners = (top.cpu().numpy() - np.log(-np.log(uniform))).argmax(1)
    return [int(token) for token in ids[np.arange(len(ids)), winners]]


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64 (Steele, Lea and Flood, 2014): counters in, independent-looking bits out."""
    x = x * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))
