"""Jointly trained methods, their contrast term, and the Meta-MCTG form that each one gets."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from mctg.core.grid import Combination
from mctg.core.progress import log
from mctg.core.settings import FrozenSettings, MethodSettings
from mctg.data.corpus import Corpus
from mctg.lm.sampled_softmax import token_chances
from mctg.lm.states import mean_probabilities
from mctg.methods.contract import Method
from mctg.training import meta, schedule
from mctg.training.examples import Batch, Examples, JointSettings, losses
from mctg.training.loop import Gradient, Session, Stats, Update, optimise
from mctg.training.meta import MetaSettings

_GUESSED_TEXTS = 128


class JointMethod(Method):
    """A method that is trained by one loss on fully labelled text.

    The default loss is the NLL of each text after the prefix of its combination, so most
    subclasses need only `build` and `prefix`.
    """

    Settings: ClassVar[type[MethodSettings]] = JointSettings

    def loss(self, batch: Batch) -> Tensor:
        """The mean loss of the batch's micro-batches."""
        prefix, rows = self.shared_prefix(batch.combinations)
        return batch.mean_nll(self.backbone.nll(prefix, batch.tokens, rows))

    def forward(self, batch: Batch) -> Tensor:
        return self.loss(batch)

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        settings = self.settings
        self.backbone.dropout = settings.dropout
        examples, held_out = (
            Examples(part, self.encode(part.texts), settings)
            for part in corpus.divide(settings.validation)
        )

        def validate() -> float:
            rng = np.random.default_rng(0)
            parts = schedule.shuffled(range(len(held_out.tokens)), settings.batch_size, rng)
            batches = [held_out.batch(rows, corpus.cells, rng) for rows in parts]
            total = sum(float(loss) for batch in batches for loss in losses(self, batch))
            return total / sum(len(batch.micro_batches()) for batch in batches)

        of_batch = self._gradient(examples)
        chances = self._token_chances(examples) if settings.sampled_softmax else None

        def gradient(update: Update) -> Stats:
            with self.backbone.sampled_softmax(chances):
                return of_batch(update)

        return optimise(
            self,
            gradient,
            lambda rng: self._epoch(examples, rng),
            settings,
            session,
            validate if held_out.tokens else None,
        )

    def _token_chances(self, examples: Examples) -> Tensor:
        texts, output = examples.tokens, self.backbone.output_weight()
        if output.requires_grad:  # A model that is tuned whole soon drops its old guesses.
            return token_chances(texts, torch.zeros(len(output)))
        read = texts[:: 1 + len(texts) // _GUESSED_TEXTS]
        return token_chances(texts, mean_probabilities(self.backbone, read))

    def _epoch(self, examples: Examples, rng: Generator) -> list[schedule.Rows]:
        return schedule.shuffled(range(len(examples.tokens)), self.settings.batch_size, rng)

    def _gradient(self, examples: Examples) -> Gradient:
        def gradient(update: Update) -> Stats:
            batch = examples.batch(update.rows, examples.corpus.cells, update.rng)
            return {"loss": meta.backward(self, batch, update)}

        return gradient


class _Meta(JointMethod):
    """Changes a joint method's batches and gradient, and nothing else."""

    @classmethod
    def warnings(cls, seen: Sequence[Combination], settings: Any) -> list[str]:
        warnings = super().warnings(seen, settings)
        if not meta.can_recombine(seen, settings):
            warnings.append(
                "No batch of these seen combinations can be recombined into another seen one, so "
                "no update will have a pseudo-compositional batch and Meta-MCTG can add nothing."
            )
        return warnings

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        stats = meta.over_measured_updates(super().fit(corpus, session))
        message = f"  {stats['pseudo_compositional_share']:.0%} of batches could be recombined"
        if "look_ahead_step" in stats:
            message += (
                f"; the look-ahead moved the weights by {stats['look_ahead_step']:.2g} and changed "
                f"the second loss by {stats['second_loss_change']:+.2g}"
            )
        log.info(message)
        return stats

    def _epoch(self, examples: Examples, rng: Generator) -> list[schedule.Rows]:
        cells = list(examples.corpus.rows_by_combination().values())
        if not self.settings.groups_batches(len(cells)):
            return super()._epoch(examples, rng)
        return schedule.grouped(cells, self.settings.batch_size, self.settings.group_size, rng)

    def _gradient(self, examples: Examples) -> Gradient:
        settings, seen = self.settings, examples.corpus.cells
        rows_of = examples.corpus.rows_by_combination()

        def gradient(update: Update) -> Stats:
            batch = examples.batch(update.rows, seen, update.rng)
            members = meta.pseudo_compositional(set(batch.combinations), seen)
            if members and settings.meta_weight:
                cells = [rows_of[member] for member in members]
                rows = meta.draw_pseudo_rows(cells, len(update.rows), update.rng)
                pseudo = examples.batch(rows, members, update.rng)
                with self.backbone.second_order() if settings.second_order else nullcontext():
                    stats = meta.meta_backward(self, batch, pseudo, update, settings)
            else:
                stats = {"loss": meta.backward(self, batch, update)}
            return stats | {"pseudo_compositional_share": float(bool(members))}

        return gradient


@cache
def meta_form(method: type[JointMethod]) -> type[JointMethod]:
    """`method`, trained by Meta-MCTG."""
    bases = (MetaSettings,) if method.Settings is JointSettings else (method.Settings, MetaSettings)
    settings = type("Settings", bases, {"__module__": __name__})
    summary = f"{method.__name__}, trained by Meta-MCTG."
    return type(
        f"Meta{method.__name__}", (_Meta, method), {"Settings": settings, "__doc__": summary}
    )


class ContrastSettings(FrozenSettings, JointSettings):
    contrast_weight: float = Field(0.1, ge=0, le=1, description="the NLL gets the rest")
    rivals: int = Field(7, ge=1, description="K, the combinations contrasted with")
    published_rivals: bool = Field(
        False, description="contrast micro-batches whole, and let the true combination be a rival"
    )


def contrast(nll: Tensor) -> Tensor:
    """-log(exp(-L0) / sum over k of exp(-Lk)), for NLLs [..., L0 and then the rivals']."""
    return -(-nll).log_softmax(-1)[..., 0]


def draw_rivals(batch: Batch, settings: ContrastSettings) -> list[list[Combination]]:
    """Each text's rivals."""

    def draw(pool: list[Combination], seed: int) -> list[Combination]:
        order = np.random.default_rng(seed).permutation(len(pool))
        return [pool[i] for i in order[: settings.rivals]]

    if settings.published_rivals:
        firsts = (text - text % batch.micro_batch for text in range(len(batch.tokens)))
        return [draw(list(batch.rivals), batch.seeds[first]) for first in firsts]
    return [
        draw([rival for rival in batch.rivals if rival != own], seed)
        for own, seed in zip(batch.combinations, batch.seeds)
    ]


class ContrastiveMethod(JointMethod):
    """A text should be likely under its own combination, and likelier than under its rivals."""

    Settings = ContrastSettings

    def loss(self, batch: Batch) -> Tensor:
        weight: float = self.settings.contrast_weight
        if not weight:
            return super().loss(batch)
        rivals = draw_rivals(batch, self.settings)
        wanted = [[(i, c) for c in (own, *rivals[i])] for i, own in enumerate(batch.combinations)]
        # A rival that is the true combination is scored once.
        pairs = {pair: k for k, pair in enumerate(dict.fromkeys(p for row in wanted for p in row))}
        prefix, rows = self.shared_prefix([combination for _, combination in pairs])
        scored = self.backbone.nll(prefix, [batch.tokens[i] for i, _ in pairs], rows)
        nll = scored[torch.tensor([[pairs[pair] for pair in row] for row in wanted])]
        lengths = nll.new_tensor([len(text) for text in batch.tokens])[:, None]
        terms = [
            contrast(nll[part].sum(0) / lengths[part].sum())
            if self.settings.published_rivals
            else contrast(nll[part] / lengths[part]).mean()
            for part in batch.micro_batches()
        ]
        return (1 - weight) * batch.mean_nll(nll[:, 0]) + weight * torch.stack(terms).mean()
