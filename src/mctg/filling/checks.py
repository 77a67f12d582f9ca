"""What a candidate must pass: the labels of its cell, and a likeness to text that people write."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

from mctg.core.grid import Combination
from mctg.core.jobs import Job, JobStore, Workspace
from mctg.core.settings import JudgeSettings
from mctg.data.corpus import Corpus
from mctg.data.similarity import Novelty
from mctg.filling.plan import FillPlan
from mctg.lm.models import WEIGHTS, ModelRef, load_tensors, save_tensors
from mctg.scoring.contract import Reference, Scorer, Texts
from mctg.scoring.jobs import FitScorer
from mctg.training.classifier import Classifier, Encoder
from mctg.training.loop import Session

Verdict = Literal["mislabelled", "unnatural"] | float
"""Why a candidate fails or, if it passes, how far its labels can be trusted, from 0 to 1."""
Candidate = tuple[str, Combination]

_VETO = 0.05
# With fewer, a classifier has not learnt to tell the aspects apart. It turns down nearly every text
# of a cell in which they disagree.
_LEAST_UPDATES = 200


@dataclass(frozen=True, eq=False, repr=False)
class TrainClassifier(Job):
    kind = "classifier"
    corpus: Corpus
    model: ModelRef
    settings: JudgeSettings
    seed: int

    def identity(self) -> list[object]:
        return [self.corpus.digest, asdict(self.model), self.settings.model_dump(), self.seed]

    def run(self, place: Workspace) -> dict[str, Any]:
        settings, session = self.settings, Session.of(place, self.seed)
        epochs = math.ceil(_LEAST_UPDATES / math.ceil(len(self.corpus) / settings.batch_size))
        settings = settings.model_copy(update={"epochs": max(settings.epochs, epochs)})
        classifier = Classifier.fit(self.corpus, self.model, settings, session, place.device, True)
        save_tensors(place.out / WEIGHTS, classifier.state_dict())
        return {}

    def fitted(self, store: JobStore, device: str) -> Classifier:
        weights = load_tensors(store.finished(self, device) / WEIGHTS)
        encoder = Encoder.pretrained(self.model, self.settings.max_tokens, device)
        classifier = Classifier(encoder, self.corpus.grid)
        classifier.load_state_dict(weights)
        return classifier.eval()


@dataclass
class Checks:
    """Both checks learn from the table alone, and only once there is a candidate to check."""

    corpus: Corpus
    plan: FillPlan
    store: JobStore
    lenient: bool
    """A strong writer knows more than the table does, so doubt is no reason to drop its rows."""

    def prepare(self) -> None:
        """Refuse, before anything is written, a model that the checks cannot load."""
        if self.plan.natural.settings["enabled"]:
            self._fit_detector.scorer(None, self.plan.device).check()

    def verdicts(self, candidates: Sequence[Candidate]) -> list[Verdict]:
        trust = dict(zip(candidates, self._trust(candidates))) if candidates else {}
        natural = self._natural([text for text, cell in candidates if trust[text, cell]])
        return [
            "mislabelled" if not trust[c] else "unnatural" if natural[c[0]] is False else trust[c]
            for c in candidates
        ]

    def _trust(self, candidates: Sequence[Candidate]) -> list[float]:
        """The probability of each text's least sure label, or 0 if it is mislabelled. An attribute
        that the table lacks cannot be checked, and passes."""
        texts, known = [text for text, _ in candidates], self.corpus.grid.aspects.values()
        chances = [part.softmax(1).tolist() for part in self.classifier.logits(texts)]
        trust = []
        for (text, asked), own in zip(candidates, zip(*chances)):
            labels = [
                (p[names.index(a)], max(p)) for a, names, p in zip(asked, known, own) if a in names
            ]
            if not self.lenient:
                right = all(chance == best for chance, best in labels)
                trust.append(min((chance for chance, _ in labels), default=1) if right else 0)
                continue
            # The classifier can be sure and wrong about a kind of text that it never saw, so its
            # veto holds only for a text that is like the rows of the cell that it names.
            named = tuple(names[p.index(max(p))] for names, p in zip(known, own))
            vetoed = any(chance < _VETO * best for chance, best in labels)
            trust.append(0 if vetoed and not self._novelty.of([text], [named])[0] else 1)
        return trust

    def _natural(self, texts: Sequence[str]) -> Mapping[str, bool | None]:
        if not texts or not self.plan.natural.settings["enabled"]:
            return dict.fromkeys(texts)
        verdicts: Any = self._detector.score(Texts(texts, [()] * len(texts)))["natural"]
        return dict(zip(texts, verdicts))

    @cached_property
    def classifier(self) -> Classifier:
        plan = self.plan
        job = TrainClassifier("of labels", self.corpus, plan.encoder, plan.config.judge, plan.seed)
        return job.fitted(self.store, plan.device)

    @cached_property
    def _novelty(self) -> Novelty:
        return Novelty(self.corpus.real)

    @cached_property
    def _detector(self) -> Scorer[Any]:
        return self._fit_detector.fitted(self.store, self.plan.device)

    @property
    def _fit_detector(self) -> FitScorer:
        plan, real = self.plan, self.corpus.real
        length = plan.recipe.generation.max_tokens
        return FitScorer.of(
            "natural", plan.natural, Reference(real, real, real, plan.encoder, None, length)
        )
