"""What a local writer's text must pass: its cell's labels, and a likeness to real text."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from mctg.core.jobs import Job, JobStore, Workspace
from mctg.core.settings import JudgeSettings
from mctg.data.corpus import Corpus
from mctg.filling.cells import Asked, Verdict
from mctg.filling.setup import LocalSetup
from mctg.lm.models import WEIGHTS, ModelRef, load_tensors, save_tensors
from mctg.scoring.contract import Reference
from mctg.scoring.jobs import FitScorer
from mctg.scoring.natural.scorer import Natural
from mctg.training.classifier import Classifier, Encoder
from mctg.training.loop import Session

_SURE = 0.9
_UNNATURAL = Verdict(0, "It seems garbled or senseless.", "unnatural")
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
    setup: LocalSetup
    store: JobStore

    def prepare(self) -> None:
        """Refuse, before anything is written, a model that the checks cannot load."""
        if self.setup.natural.settings["enabled"]:
            self._fit_detector.scorer(None, self.setup.device).check()

    def verdicts(self, candidates: Sequence[Asked]) -> list[Verdict]:
        labelled = self._labelled(candidates) if candidates else []
        texts = [text for (text, _), verdict in zip(candidates, labelled) if not verdict.fault]
        if not texts or not self.setup.natural.settings["enabled"]:
            return labelled
        found = dict(zip(texts, self._detector.readings(texts)))

        def read(text: str, verdict: Verdict) -> Verdict:
            natural, sense = found[text]
            return _UNNATURAL if natural is False else replace(verdict, sense=sense)

        return [v if v.fault else read(text, v) for (text, _), v in zip(candidates, labelled)]

    def _labelled(self, candidates: Sequence[Asked]) -> list[Verdict]:
        """Trust is the probability of a text's least sure label. An attribute that the table lacks
        cannot be checked, and passes."""
        texts, aspects = [text for text, _ in candidates], self.corpus.grid.aspects.items()
        chances = [part.softmax(1).tolist() for part in self.classifier.logits(texts)]
        verdicts = []
        for (_, asked), own in zip(candidates, zip(*chances)):
            labels = [
                (p[names.index(attribute)], aspect, attribute, names[p.index(max(p))])
                for attribute, (aspect, names), p in zip(asked, aspects, own)
                if attribute in names
            ]
            if wrong := [f"{a}: {best}" for _, a, attribute, best in labels if best != attribute]:
                reason = f"The classifier read it as {'; '.join(wrong)}."
                verdicts.append(Verdict(0, reason, "mislabelled"))
                continue
            trust, aspect, *_ = min(labels, default=(1.0, ""))
            unsure = f"The classifier is {trust:.0%} sure of its {aspect}." * (trust < _SURE)
            verdicts.append(Verdict(trust, unsure))
        return verdicts

    @cached_property
    def classifier(self) -> Classifier:
        setup = self.setup
        job = TrainClassifier(
            "of labels", self.corpus, setup.encoder, setup.config.judge, setup.seed
        )
        return job.fitted(self.store, setup.device)

    @cached_property
    def _detector(self) -> Natural:
        detector = self._fit_detector.fitted(self.store, self.setup.device)
        assert isinstance(detector, Natural)
        return detector

    @property
    def _fit_detector(self) -> FitScorer:
        setup, real = self.setup, self.corpus.real
        length = setup.recipe.generation.max_tokens
        return FitScorer.of(
            "natural", setup.natural, Reference(real, real, real, setup.encoder, None, length)
        )
