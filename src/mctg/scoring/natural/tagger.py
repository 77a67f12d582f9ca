"""An encoder that learns, from corruptions of a corpus, to mark the token where a text goes wrong.

A language model knows grammar in general. The tagger also knows how this corpus's sentences start,
go on and end.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.settings import LoopSettings
from mctg.lm.batches import Tokens, by_length, pad
from mctg.scoring.natural.corruptions import Corruptions
from mctg.training.classifier import Encoder
from mctg.training.loop import Session, Update, descend, optimise
from mctg.training.schedule import similar_lengths

# The language model sees the other kinds well enough.
_TURNS = {
    "spliced": 8,
    "unfinished": 4,
    "headless": 4,
    "stuffed": 2,
    "reordered": 1,
    "wandering": 1,
}
_CORRUPTIONS_A_TEXT = 2
_TOKEN_WEIGHT = 0.5
_PASS_POSITIONS = 2048
_NO_LABEL = -1


class Tagger(nn.Module):
    """Each token gets the log-odds of a fault, and a text gets their log-sum-exp."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder.eval()
        self.head = nn.Linear(encoder.width, 1, device=encoder.model.device)
        nn.init.constant_(self.head.bias, -3)
        # Words that the corpus lacks then keep their place among those that it has.
        encoder.model.get_input_embeddings().requires_grad_(False)

    def forward(self, texts: Sequence[Tokens]) -> Tensor:
        """[text, token], with -inf at the padding."""
        ids, mask = pad(texts, self.head.weight.device, self.encoder.tokenizer.pad_token_id or 0)
        states = self.encoder.model(input_ids=ids, attention_mask=mask).last_hidden_state
        odds: Tensor = self.head(states)[..., 0].float()
        return odds.masked_fill(~mask, -math.inf)

    def fit(self, real: Sequence[str], settings: LoopSettings) -> None:
        tokens, labels = self._examples(real, settings)

        def loss(update: Update) -> Tensor:
            self.eval()  # Dropout costs time, and corruptions are never seen twice.
            odds = self([tokens[row] for row in update.rows])
            tags, _ = pad([labels[row] for row in update.rows], odds.device, _NO_LABEL)
            known, entropy = tags != _NO_LABEL, functional.binary_cross_entropy_with_logits
            of_tokens = entropy(odds[known], tags[known].float(), reduction="sum") / len(odds)
            return _TOKEN_WEIGHT * of_tokens + entropy(odds.logsumexp(1), tags.amax(1).float())

        lengths = [len(text) for text in tokens]
        optimise(
            self,
            descend(loss),
            lambda rng: similar_lengths(lengths, settings.batch_size, rng),
            settings.model_copy(update={"epochs": 1}),
            Session(0),
            stage="tagger",
        )

    @torch.no_grad()
    def signals(self, texts: Sequence[str]) -> Tensor:
        """[text, 4]: the odds of a fault anywhere, at the start, at the end, and on average."""
        tokens, found = self.encoder.tokenize(texts), torch.zeros(len(texts), 4)
        for rows in by_length([len(text) for text in tokens], _PASS_POSITIONS):
            for row, padded in zip(rows, self([tokens[row] for row in rows]).cpu()):
                z = padded[: len(tokens[row])]
                found[row] = torch.stack([z.logsumexp(0), z[:2].max(), z[-2:].max(), z.mean()])
        return found

    def trained(self) -> dict[str, Tensor]:
        return {name: p.detach().cpu() for name, p in self.named_parameters() if p.requires_grad}

    def _examples(
        self, real: Sequence[str], settings: LoopSettings
    ) -> tuple[list[Tokens], list[list[int]]]:
        """Each epoch spoils the texts afresh. The two tokens around the first change are faults,
        those before them are sound, and those after them have no label."""
        corruptions, each = Corruptions(real, seed=1), 1 + _CORRUPTIONS_A_TEXT
        most = math.ceil(settings.max_updates * settings.batch_size / each) or None
        kinds = itertools.cycle(kind for kind, turns in _TURNS.items() for _ in range(turns))
        tokens: list[Tokens] = []
        labels = []
        for text in (list(real) * settings.epochs)[:most]:
            changed = [corruptions.spoil(text, next(kinds)) for _ in range(_CORRUPTIONS_A_TEXT)]
            sound, *spoilt = self.encoder.tokenize([text, *filter(None, changed)])
            tokens.append(sound)
            labels.append([0] * len(sound))
            for other in (other for other in spoilt if other != sound):
                pairs = enumerate(itertools.zip_longest(sound, other))
                change = next(place for place, (a, b) in pairs if a != b)
                tags = [*[0] * (change - 1), 1, 1, *[_NO_LABEL] * len(other)]
                tokens.append(other)
                labels.append(tags[: len(other)])
        return tokens, labels
