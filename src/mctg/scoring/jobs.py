"""The jobs of judges and scorers. Each has its own, so adding one repeats no other work."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mctg.chat.ledger import charged_to
from mctg.chat.settings import ChatSettings
from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.core.jobs import Job, JobStore, Workspace, job_result
from mctg.core.migrations import naming_values
from mctg.core.run_folder import SCORES, VALUES, read_values
from mctg.core.settings import JudgeSettings
from mctg.core.storage import json_lines, read_json_lines, write_text
from mctg.data.corpus import Corpus
from mctg.lm.device import seeded
from mctg.lm.models import WEIGHTS, ModelRef, load_tensors, save_tensors
from mctg.methods.jobs import TEXTS, WriteTexts
from mctg.protocols.split import Split
from mctg.scoring.contract import Reference, Scorer, Scores, Texts
from mctg.scoring.judge import JudgeFolder, accuracy_on, train_judge
from mctg.scoring.perplexity import perplexity_identity
from mctg.scoring.readers import ChatScorer
from mctg.scoring.registry import ScorerRecipe, ScorerRef, checked_scores
from mctg.training.classifier import Encoder
from mctg.training.loop import Session

_MEASURED_TEXTS = 2000

_STATE = "state.json"


@dataclass(frozen=True, eq=False, repr=False)
class TrainJudge(Job):
    kind = "judge"
    corpus: Corpus
    model: ModelRef
    settings: JudgeSettings
    seed: int = 0

    def identity(self) -> list[object]:
        # Descriptions are for methods; a judge never reads them.
        labelled = replace(self.corpus, grid=Grid(self.corpus.grid.aspects))
        seed = [self.seed] if self.seed else []
        return [labelled.digest, asdict(self.model), naming_values(self.settings), *seed]

    def check(self, device: str) -> None:
        Encoder.pretrained(self.model, self.settings.max_tokens, device)

    def run(self, place: Workspace) -> dict[str, Any]:
        out, session = place.out / "judge", Session.of(place, self.seed)
        train_judge(self.corpus, self.model, self.settings, session, place.device, out)
        return JudgeFolder.open(out).about

    def folder(self, finished: Path) -> JudgeFolder:
        return JudgeFolder.open(finished / "judge")


@dataclass(frozen=True, eq=False, repr=False)
class MeasureJudge(Job):
    """A judge that the user gave, measured on judge text that it is not known to have seen."""

    kind = "judge"
    corpus: Corpus
    given: JudgeFolder

    def identity(self) -> list[object]:
        return [self.corpus.digest, self.given.about["fingerprint"]]

    def check(self, device: str) -> None:
        self.given.load(device)

    def run(self, place: Workspace) -> dict[str, Any]:
        if not self.corpus:
            return self.given.about
        sampled = self.corpus.divide(min(1, _MEASURED_TEXTS / len(self.corpus)))[1] or self.corpus
        return self.given.about | {"held_out": accuracy_on(self.given.load(place.device), sampled)}

    def folder(self, finished: Path) -> JudgeFolder:
        return self.given


def _score_sides(place: Workspace, split: Split, score: Callable[[Texts], Scores]) -> None:
    """Score each side apart, and write the values of texts in the order of the texts' file."""
    records = read_json_lines(place.inputs["texts"] / TEXTS)
    if not records:
        raise MctgError("There is no real text to score that the judge has not trained on.")
    asked = [tuple(record[aspect] for aspect in split.grid.aspects) for record in records]
    per_text: dict[str, list[Any]] = {}
    per_side: dict[str, dict[str, Any]] = {}
    for side, cells in split.sides().items():
        if not (rows := [row for row, combination in enumerate(asked) if combination in cells]):
            continue
        texts = Texts([records[row]["text"] for row in rows], [asked[row] for row in rows], side)
        for measure, values in score(texts).items():
            if isinstance(values, list):
                column = per_text.setdefault(measure, [None] * len(records))
                for row, value in zip(rows, values):
                    column[row] = value
            else:
                per_side.setdefault(side, {})[measure] = values
    write_text(place.out / VALUES, json_lines([{"per_text": per_text, "per_side": per_side}]))


@dataclass(frozen=True, eq=False, repr=False)
class FitScorer(Job):
    kind = "scorer"
    recipe: ScorerRecipe
    reference: Reference
    """With only the fields that the scorer reads."""

    def identity(self) -> list[object]:
        r = self.reference
        corpora = [corpus.digest if corpus else None for corpus in (r.real, r.seen, r.withheld)]
        judge = r.judge_model and asdict(r.judge_model)
        perplexity = r.perplexity_model and perplexity_identity(r.perplexity_model)
        return [self.recipe.identity(), corpora, judge, perplexity, r.max_tokens]

    def run(self, place: Workspace) -> dict[str, Any]:
        scorer = self.recipe.build(self.reference, place.device)
        with seeded(0):
            scorer.fit()
        save_tensors(place.out / WEIGHTS, scorer.tensors)
        write_text(place.out / _STATE, json_lines([scorer.state]))
        return {}

    @classmethod
    def of(cls, label: str, recipe: ScorerRecipe, reference: Reference) -> "FitScorer":
        return cls(label, recipe, reference.only(recipe.scorer.load().reads))

    @property
    def learns(self) -> bool:
        return self.recipe.scorer.load().fit is not Scorer.fit

    def scorer(self, finished: Path | None, device: str) -> Scorer[Any]:
        """With what it learnt in the `finished` job, if it has anything to learn."""
        scorer = self.recipe.build(self.reference, device)
        if finished:
            scorer.tensors = load_tensors(finished / WEIGHTS)
            [scorer.state] = read_json_lines(finished / _STATE)
        return scorer

    def fitted(self, store: JobStore, device: str) -> Scorer[Any]:
        return self.scorer(store.finished(self, device) if self.learns else None, device)


@dataclass(frozen=True, eq=False, repr=False)
class ApplyScorer(Job):
    kind = "score"
    scorer: FitScorer
    texts: Job
    split: Split

    @classmethod
    def of(
        cls, label: str, recipe: ScorerRecipe, reference: Reference, texts: Job, split: Split
    ) -> "ApplyScorer":
        fit = FitScorer.of(label, recipe, reference)
        return cls(f"{texts.label}: {label}", fit, texts, split)

    @cached_property
    def needs(self) -> Mapping[str, Job]:
        if not self.scorer.learns:
            return {"texts": self.texts}
        return {"texts": self.texts, "scorer": self.scorer}

    def identity(self) -> list[object]:
        return [self.scorer.name, self.split.seen]

    @property
    def holds_models(self) -> bool:  # type: ignore[override]
        return self.scorer.recipe.scorer.name not in ("copies", "duplicates")

    @property
    def chats(self) -> bool:
        settings = self.scorer.recipe.typed_settings()
        return isinstance(settings, ChatSettings) and settings.remote

    def check(self, device: str) -> None:
        self.scorer.scorer(None, device).check()

    def estimate(self, device: str) -> dict[str, Any]:
        scorer = self.scorer.scorer(None, device)
        assert isinstance(scorer, ChatScorer) and isinstance(self.texts, WriteTexts)
        sides = len(self.split.sides())
        return scorer.estimate([self.texts.count // sides] * sides)

    def run(self, place: Workspace) -> dict[str, Any]:
        name = self.scorer.recipe.scorer.name
        scorer = self.scorer.scorer(place.inputs.get("scorer"), place.device)
        with seeded(0), charged_to(self, place.store) as record:
            _score_sides(place, self.split, lambda t: checked_scores(name, scorer, t))
        return record


@dataclass(frozen=True, eq=False, repr=False)
class ApplyJudge(Job):
    kind = "score"
    judge: TrainJudge | MeasureJudge
    texts: Job
    split: Split

    @property
    def needs(self) -> Mapping[str, Job]:
        return {"judge": self.judge, "texts": self.texts}

    def identity(self) -> list[object]:
        return ["verdicts"]

    def run(self, place: Workspace) -> dict[str, Any]:
        judge = self.judge.folder(place.inputs["judge"]).load(place.device)
        _score_sides(place, self.split, lambda texts: {"verdict": judge.verdicts(texts.texts)})
        return {"judge": job_result(place.inputs["judge"])}


@dataclass(frozen=True, eq=False, repr=False)
class Score(Job):
    """Joins each text with what the paper's measures need of it. Its folder, with those of the
    other scorers, holds all that a report reads, so the other jobs' folders can be deleted."""

    kind, holds_models = "score", False
    verdicts: ApplyJudge
    perplexity: ApplyScorer
    copies: ApplyScorer
    stored_perplexity: Job | None = None

    @classmethod
    def of(
        cls, judge: TrainJudge | MeasureJudge, reference: Reference, texts: Job, split: Split
    ) -> "Score":
        perplexity, copies = (
            ApplyScorer.of(name, ScorerRecipe(ScorerRef(name)), reference, texts, split)
            for name in ("perplexity", "copies")
        )
        verdicts = ApplyJudge(f"{texts.label}: judge", judge, texts, split)
        return cls(texts.label, verdicts, perplexity, copies)

    @property
    def needs(self) -> Mapping[str, Job]:
        perplexity = self.stored_perplexity or self.perplexity
        parts = {"verdicts": self.verdicts, "perplexity": perplexity, "copies": self.copies}
        return {"texts": self.verdicts.texts, **parts}

    def identity(self) -> list[object]:
        model = self.perplexity.scorer.reference.perplexity_model
        seen = self.copies.scorer.reference.seen
        assert model is not None
        versions = {n: ScorerRef(n).load().version for n in ("perplexity", "copies")}
        raised = [
            pair for pair in (versions | {"judge": ApplyJudge.version}).items() if pair[1] > 1
        ]
        return [perplexity_identity(model), seen.digest if seen else None, *raised]

    @property
    def named_after(self) -> Mapping[str, Job]:
        """What its parts read. Their own settings and versions are in `identity`."""
        stored = {"perplexity": self.stored_perplexity} if self.stored_perplexity else {}
        return {**self.verdicts.needs, **stored}

    def run(self, place: Workspace) -> dict[str, Any]:
        columns: dict[str, list[Any]] = {}
        for part in ("verdicts", "perplexity", "copies"):
            columns |= read_values(place.inputs[part])["per_text"]
        lines = [
            {"text": record.pop("text"), "attributes": record, **dict(zip(columns, values))}
            for record, *values in zip(
                read_json_lines(place.inputs["texts"] / TEXTS), *columns.values()
            )
        ]
        write_text(place.out / SCORES, json_lines(lines))
        judge = job_result(place.inputs["verdicts"])["judge"]
        return job_result(place.inputs["texts"]) | {"judge": judge}
