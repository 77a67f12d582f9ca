"""What a candidate must pass: the labels of its cell, and a likeness to text that people write."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from mctg.core.grid import Combination
from mctg.core.hashing import digest
from mctg.core.settings import JudgeSettings
from mctg.core.storage import atomic
from mctg.data.corpus import Corpus
from mctg.filling.novelty import Novelty
from mctg.lm.loading import ModelRef, load_tensors, save_tensors
from mctg.scoring.contract import Reference, Scorer, Texts
from mctg.scoring.fitted import restore_fit, save_fit
from mctg.scoring.registry import ScorerRecipe
from mctg.training.classifier import Classifier, Encoder
from mctg.training.loop import Session

Verdict = Literal["mislabelled", "unnatural"] | float
"""Why a candidate fails or, if it passes, how far its labels can be trusted, from 0 to 1."""
Candidate = tuple[str, Combination]

_VETO = 0.05
# With fewer, a classifier has not learnt to tell the aspects apart. It turns down nearly every text
# of a cell in which they disagree.
_LEAST_UPDATES = 200


@dataclass(frozen=True)
class CheckModels:
    judge: JudgeSettings
    encoder: ModelRef
    natural: ScorerRecipe
    reader: ModelRef
    """The language model through which `natural` reads."""
    max_tokens: int


@dataclass
class Checks:
    """Both checks learn from the table alone, and only once there is a candidate to check."""

    corpus: Corpus
    models: CheckModels
    lenient: bool
    """A strong writer knows more than the table does, so doubt is no reason to drop its rows."""
    seed: int
    device: str
    folder: Path | None

    def verdicts(self, candidates: Sequence[Candidate]) -> list[Verdict]:
        right = self._rightly_labelled(candidates) if candidates else []
        labelled = [candidate for candidate, kept in zip(candidates, right) if kept]
        natural = self._natural([text for text, _ in labelled])
        trust = dict(zip(labelled, self._trust(labelled)))
        return [
            "mislabelled" if not kept else "unnatural" if natural[c[0]] is False else trust[c]
            for c, kept in zip(candidates, right)
        ]

    def _trust(self, candidates: Sequence[Candidate]) -> list[float]:
        """The probability of each text's least sure label."""
        if self.lenient or not candidates:
            return [1.0] * len(candidates)
        texts, known = [text for text, _ in candidates], self.corpus.grid.aspects.values()
        chances = [part.softmax(1).tolist() for part in self._classifier.logits(texts)]
        return [
            min(
                own[row][names.index(a)] if a in names else 1.0
                for a, names, own in zip(asked, known, chances)
            )
            for row, (_, asked) in enumerate(candidates)
        ]

    def _rightly_labelled(self, candidates: Sequence[Candidate]) -> list[bool]:
        """An attribute that the table lacks cannot be checked, and passes."""
        texts, known = [text for text, _ in candidates], list(self.corpus.grid.aspects.values())
        verdicts = self._classifier.predict(texts)
        if not self.lenient:
            return [
                all(a == b or a not in names for a, b, names in zip(asked, found, known))
                for (_, asked), found in zip(candidates, verdicts)
            ]
        odds = [
            (part - part.amax(1, keepdim=True)).exp() for part in self._classifier.logits(texts)
        ]
        # The classifier can be sure and wrong about a kind of text that it never saw, so its veto
        # holds only for a text that is like the rows of the cell that it names.
        new = self._novelty.of(texts, verdicts)
        return [
            new[row]
            or all(
                a not in names or own[row, names.index(a)] >= _VETO
                for a, names, own in zip(asked, known, odds)
            )
            for row, (_, asked) in enumerate(candidates)
        ]

    def _natural(self, texts: Sequence[str]) -> Mapping[str, bool | None]:
        if not texts or not self.models.natural.settings["enabled"]:
            return dict.fromkeys(texts)
        verdicts: Any = self._scorer.score(Texts(texts, [()] * len(texts)))["natural"]
        return dict(zip(texts, verdicts))

    @cached_property
    def _novelty(self) -> Novelty:
        return Novelty(self.corpus.real)

    @cached_property
    def _classifier(self) -> Classifier:
        settings, ref = self.models.judge, self.models.encoder
        epochs = math.ceil(_LEAST_UPDATES / math.ceil(len(self.corpus) / settings.batch_size))
        settings = settings.model_copy(update={"epochs": max(settings.epochs, epochs)})
        path = self._stored("classifier", settings.model_dump(), asdict(ref), self.seed)
        if path and path.exists():
            encoder = Encoder.pretrained(ref, settings.max_tokens, self.device)
            classifier = Classifier(encoder, self.corpus.grid)
            classifier.load_state_dict(load_tensors(path))
            return classifier.eval()
        session = Session(self.seed, path and path.with_name(f"{path.name}.checkpoints"))
        classifier = Classifier.fit(self.corpus, ref, settings, session, self.device, True)
        if path:
            save_tensors(path, classifier.state_dict())
        return classifier

    @cached_property
    def _scorer(self) -> Scorer[Any]:
        recipe, reader, tokens = self.models.natural, self.models.reader, self.models.max_tokens
        real, encoder = self.corpus.real, self.models.encoder
        scorer = recipe.build(Reference(real, real, real, encoder, reader, tokens), self.device)
        path = self._stored("natural", recipe.identity(), asdict(reader), asdict(encoder), tokens)
        if path and path.exists():
            restore_fit(scorer, path)
            return scorer
        scorer.fit()
        if path:
            with atomic(path) as scratch:
                save_fit(scorer, scratch)
        return scorer

    def _stored(self, name: str, *identity: object) -> Path | None:
        return self.folder and self.folder / f"{name}-{digest(self.corpus.digest, *identity)}"
