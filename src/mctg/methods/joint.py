"""Jointly trained methods, and the Meta-MCTG form that each of them gets."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from torch import Tensor

from mctg.core.grid import Combination
from mctg.core.progress import log
from mctg.core.settings import MethodSettings
from mctg.data.corpus import Corpus
from mctg.methods.base import Method
from mctg.training import meta, schedule
from mctg.training.joint import Batch, Examples, JointSettings, losses
from mctg.training.loop import Gradient, Session, Stats, Update, optimise
from mctg.training.meta import MetaSettings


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

        return optimise(
            self,
            self._gradient(examples),
            lambda rng: self._epoch(examples, rng),
            settings,
            session,
            validate if held_out.tokens else None,
        )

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


def meta_form(method: type[JointMethod]) -> type[JointMethod]:
    """`method`, trained by Meta-MCTG."""
    bases = (MetaSettings,) if method.Settings is JointSettings else (method.Settings, MetaSettings)
    settings = type("Settings", bases, {"__module__": __name__})
    summary = f"{method.__name__}, trained by Meta-MCTG."
    return type(
        f"Meta{method.__name__}", (_Meta, method), {"Settings": settings, "__doc__": summary}
    )
