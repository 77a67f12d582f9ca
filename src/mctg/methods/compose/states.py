"""One pass of the frozen backbone over the seen text. Everything is then learnt from its states."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mctg.lm.backbone import Backbone
from mctg.lm.batches import Tokens
from mctg.lm.states import joined, read_all

_MAX_CORPUS_TOKENS = 12_000
_EXPECTED_TOKENS = 1500
_SAMPLED_STATES = 512


@dataclass(frozen=True)
class States:
    """A row for each position of each text."""

    vectors: Tensor
    """[position, 2 * width], in float16."""
    targets: Tensor
    """The token that came next."""
    text: Tensor
    """Which text the position is in."""
    place: Tensor
    """How many of the text's tokens have been read."""

    @property
    def started(self) -> Tensor:
        """False at the start token, whose state is the same for all texts, and an outlier."""
        return self.place > 0


@torch.no_grad()
def read_states(backbone: Backbone, texts: Sequence[Tokens]) -> States:
    vectors, done = torch.empty(0), 0
    order: list[int] = []
    for rows, output, mask in read_all(backbone, [text[:-1] for text in texts], layers=True):
        states = joined(output.last_hidden_state, output.hidden_states)[mask]
        if not order:
            vectors = states.new_empty(sum(map(len, texts)), states.shape[1], dtype=torch.float16)
        vectors[done : done + len(states)] = states
        order, done = order + rows, done + len(states)
    columns = zip(*((token, row, t) for row in order for t, token in enumerate(texts[row])))
    return States(vectors, *(torch.tensor(column, device=vectors.device) for column in columns))


@torch.no_grad()
def choose_vocabulary(backbone: Backbone, states: States) -> Tensor:
    """The corpus's tokens, and others that the backbone expects in such text.

    A softmax over these alone is several times cheaper, to train and to decode.
    """
    counts = Counter(states.targets.tolist())
    own = [backbone.end, *(token for token, _ in counts.most_common(_MAX_CORPUS_TOKENS))]
    width = backbone.model.get_output_embeddings().in_features
    sampled = states.vectors[:: max(1, len(states.vectors) // _SAMPLED_STATES), :width]
    expected = backbone.logits(sampled.float()).softmax(-1).sqrt().mean(0)
    expected[own] = -1
    # Tokens that hold line breaks or stray bytes are allowed only if the corpus has them.
    others = expected.topk(min(_EXPECTED_TOKENS, len(expected))).indices.tolist()
    texts = backbone.pieces(others)
    others = [token for token, text in zip(others, texts) if text.strip(" ").isalpha()]
    return torch.tensor(sorted({*own, *others}), device=backbone.device)
