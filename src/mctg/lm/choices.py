"""A reply that is put together from the likeliest of some given parts."""

from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor
from torch.nn import functional

from mctg.core.progress import progress
from mctg.lm.backbone import Backbone
from mctg.lm.batches import Tokens, in_batches, pad
from mctg.lm.models import counts_padding
from mctg.lm.stream import Stream

_MOST_ROWS = 32


@torch.no_grad()
def likeliest_parts(
    backbone: Backbone, prompts: Sequence[Tokens], parts: Sequence[Sequence[str]]
) -> list[list[int]]:
    """For each prompt, the place of the likeliest choice for each part, given those before it.

    The tokens that all prompts start with are read once, and so are those that all choices do.
    """
    reply = sum(max(map(len, backbone.encode(choices))) for choices in parts)
    longest = max(map(len, prompts))
    backbone.check_context(longest - 1, reply)
    shared = max(1, shared_length(prompts))
    prefix = backbone.whole_prefix([prompts[0][:shared]])
    order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))

    def choose(rows: slice) -> list[list[int]]:
        unread = [prompts[row][shared - 1 :] for row in order[rows]]
        room = max(map(len, unread)) + reply
        stream = Stream(backbone.body, prefix.select([0] * len(unread)), room)
        return _choose(backbone, stream, unread, parts)

    found: list[list[int]] = []
    fit = min(_MOST_ROWS, backbone.rows_that_fit(longest + reply))
    with progress("reading", len(prompts)) as advance:
        for batch in in_batches(len(order), 1 if counts_padding(backbone.ref) else fit, choose):
            found += batch
            advance(len(batch))
    return [places for _, places in sorted(zip(order, found))]


def _choose(
    backbone: Backbone, stream: Stream, unread: Sequence[Tokens], parts: Sequence[Sequence[str]]
) -> list[list[int]]:
    replies, read = [""] * len(unread), [0] * len(unread)
    places = []
    for choices in parts:
        ways = [backbone.encode([reply + choice for choice in choices]) for reply in replies]
        forks = list(map(shared_length, ways))
        leads = [[*u, *own[0][r:fork]] for u, own, r, fork in zip(unread, ways, read, forks)]
        ends = [len(lead) - 1 for lead in leads]
        last = _states(backbone, stream, leads)[range(len(leads)), ends]
        tails = zip(*([way[fork:] for way in own] for own, fork in zip(ways, forks)))
        places.append(_likeliest(backbone, stream, last, list(tails)))
        replies = [reply + choices[place] for reply, place in zip(replies, places[-1])]
        read, unread = forks, [[]] * len(unread)
    return [list(own) for own in zip(*places)]


def _likeliest(
    backbone: Backbone, stream: Stream, last: Tensor, choices: Sequence[Sequence[Tokens]]
) -> list[int]:
    """Each row's likeliest choice. `last` has the state that predicts their first tokens.

    A choice is no likelier than its first token, so most need not be read to their end.
    """
    firsts = torch.tensor([[tail[0] for tail in tails] for tails in choices], device=last.device).T
    bounds, order = (-backbone.logits(last).log_softmax(1).gather(1, firsts)).sort(stable=True)
    least, best = torch.full_like(bounds[:, 0], torch.inf), order[:, 0]
    for bound, places in zip(bounds.T, order.T):
        if (bound >= least).all():
            break
        tails = [choices[place][row] for row, place in enumerate(places.tolist())]
        nll = bound + _later_nll(backbone, stream, tails)
        best, least = torch.where(nll < least, places, best), torch.minimum(nll, least)
    return best.tolist()


def _later_nll(backbone: Backbone, stream: Stream, tails: Sequence[Tokens]) -> Tensor:
    """[row]: the NLL of all tokens but the first. The stream is left as it was."""
    targets, mask = pad([tail[1:] for tail in tails], backbone.device)
    if not mask.shape[1]:
        return torch.zeros(len(tails), device=backbone.device)
    with stream.tentatively():
        logits = backbone.logits(_states(backbone, stream, [tail[:-1] for tail in tails]))
    return (functional.cross_entropy(logits.mT, targets, reduction="none") * mask).sum(1)


def _states(backbone: Backbone, stream: Stream, rows: Sequence[Tokens]) -> Tensor:
    ids, mask = pad(rows, backbone.device)
    states: Tensor = stream.feed(backbone.embed(ids), mask).last_hidden_state
    return states


def shared_length(rows: Sequence[Tokens]) -> int:
    """How many tokens all rows start with, leaving each at least one."""
    shared = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*rows)))
    return min(shared, min(map(len, rows)) - 1)
