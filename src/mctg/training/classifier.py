"""A pretrained text encoder, and a classifier of every aspect on top of it."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.core.settings import JudgeSettings
from mctg.data.corpus import Corpus
from mctg.lm.batches import Tokens, by_length, masked_mean, pad
from mctg.lm.device import pick_device, seeded
from mctg.lm.models import ModelRef, shared_tokenizer
from mctg.lm.prefix import find_layer
from mctg.lm.sampler import Step
from mctg.training.loop import Session, Update, descend, optimise
from mctg.training.schedule import similar_lengths

_PASS_POSITIONS = 4096


class Encoder(nn.Module):
    """Turns each text into one vector: the mean of its last-layer states, or the first of them."""

    def __init__(self, model: Any, tokenizer: Any, max_tokens: int, first: bool = False) -> None:
        super().__init__()
        self.model, self.tokenizer, self.first = model, tokenizer, first
        self.width: int = model.config.hidden_size
        # RoBERTa keeps two of its positions for padding.
        positions = getattr(model.config, "max_position_embeddings", max_tokens)
        self.max_tokens = min(max_tokens, positions - 2 * ("roberta" in model.config.model_type))

    @classmethod
    def pretrained(cls, ref: ModelRef, max_tokens: int, device: str | torch.device) -> "Encoder":
        model = ref.load_model(AutoModel, pick_device(str(device)))
        if model.config.is_encoder_decoder:
            raise MctgError(f"{ref.name} is an encoder-decoder. Name an encoder, such as BERT.")
        return cls(model, shared_tokenizer(ref), max_tokens)

    def freeze(self, share: float) -> None:
        """Leave this share of the layers as they are, and the embeddings below them."""
        if count := int(share * self.model.config.num_hidden_layers):
            tuned = next(find_layer(self.model, count).parameters())
            for parameter in takewhile(lambda p: p is not tuned, self.model.parameters()):
                parameter.requires_grad_(False)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self.tokenizer(list(texts), truncation=True, max_length=self.max_tokens)
        return [ids or [0] for ids in encoded["input_ids"]]

    def forward(self, texts: Sequence[Tokens]) -> Tensor:
        order, vectors = [], []
        for group in by_length([len(text) for text in texts], _PASS_POSITIONS):
            fill = self.tokenizer.pad_token_id or 0
            ids, mask = pad([texts[i] for i in group], self.model.device, fill)
            states = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
            vectors.append(states[:, 0] if self.first else masked_mean(states, mask))
            order += group
        return torch.cat(vectors)[torch.tensor(order).argsort()]


def labels_of(corpus: Corpus, device: torch.device) -> Tensor:
    """[row, aspect]: each attribute's place within its aspect."""
    indices = {cell: corpus.grid.indices(cell) for cell in corpus.cells}
    return torch.tensor([indices[c] for c in corpus.combinations], device=device)


def asked_labels(step: Step, grid: Grid) -> Tensor:
    """The same for the texts being written. They go to the device once for a batch."""
    if "labels" not in step.memory:
        asked = [grid.indices(request.combination) for request in step.requests]
        step.memory["labels"] = step.ids.new_tensor(asked)
    return step.memory["labels"]


def aspect_loss(logits: Tensor, labels: Tensor, grid: Grid) -> Tensor:
    """The cross-entropy of [row, attribute] logits, summed over aspects, averaged over rows."""
    parts = zip(logits.split(grid.shape, -1), labels.unbind(-1))
    return torch.stack([functional.cross_entropy(part, label) for part, label in parts]).sum()


def _odds_from_other_labels(corpus: Corpus) -> Tensor:
    """[row, attribute]: the log count of rows with that attribute and this row's other labels."""
    counts = {
        cell: [
            corpus.counts[(*cell[:i], name, *cell[i + 1 :])]
            for i, names in enumerate(corpus.grid.aspects.values())
            for name in names
        ]
        for cell in corpus.cells
    }
    return (torch.tensor([counts[cell] for cell in corpus.combinations]) + 0.1).log()


class Classifier(nn.Module):
    """One encoder with a softmax head for each aspect."""

    def __init__(self, encoder: Encoder, grid: Grid) -> None:
        super().__init__()
        self.encoder, self.grid = encoder, grid
        self.head = nn.Linear(encoder.width, sum(grid.shape), device=encoder.model.device)

    @classmethod
    def fit(
        cls,
        corpus: Corpus,
        ref: ModelRef,
        settings: JudgeSettings,
        session: Session,
        device: str,
        for_holes: bool = False,
    ) -> "Classifier":
        """Fine-tune on all of `corpus` for a fixed number of updates.

        If no hotel review is negative, a classifier learns that hotels mean positive. `for_holes`
        hands it such odds while it trains, so that it has no reason to learn them.
        """
        with seeded(session.seed):
            self = cls(Encoder.pretrained(ref, settings.max_tokens, device), corpus.grid)
        self.encoder.freeze(settings.frozen_share)
        tokens = self.encoder.tokenize(corpus.texts)
        labels = labels_of(corpus, self.head.weight.device)
        offsets = torch.zeros(len(corpus), sum(corpus.grid.shape), device=labels.device)
        if for_holes:
            offsets.copy_(_odds_from_other_labels(corpus))
        lengths = [len(text) for text in tokens]

        def loss(update: Update) -> Tensor:
            logits = self.head(self.encoder([tokens[row] for row in update.rows]))
            return aspect_loss(logits + offsets[update.rows], labels[update.rows], self.grid)

        optimise(
            self,
            descend(loss),
            lambda rng: similar_lengths(lengths, settings.batch_size, rng),
            settings,
            session,
            stage="classifier",
        )
        return self

    @torch.no_grad()
    def logits(self, texts: Sequence[str]) -> Sequence[Tensor]:
        """For each aspect, [text, attribute]."""
        logits: Tensor = self.head(self.encoder(self.encoder.tokenize(texts)))
        return torch.split(logits, list(self.grid.shape), 1)

    def predict(self, texts: Sequence[str]) -> list[Combination]:
        if not texts:
            return []
        columns = [
            [names[i] for i in part.argmax(1).tolist()]
            for names, part in zip(self.grid.aspects.values(), self.logits(texts))
        ]
        return list(zip(*columns))
