"""The jobs that score texts. Each scorer has its own, so adding one repeats no other work."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.storage import json_lines, read_json_lines, write_text
from mctg.lm.device import seeded
from mctg.protocols.split import Split
from mctg.runner.folder import SCORES, VALUES, job_result, read_values
from mctg.runner.job import Job, Place
from mctg.runner.jobs import TEXTS, MeasureJudge, TrainJudge
from mctg.scoring.contract import Reference, Scorer, Scores, Texts
from mctg.scoring.fitted import restore_fit, save_fit
from mctg.scoring.registry import ScorerRecipe, checked_scores
from mctg.scoring.scorer import perplexity_identity


def _score_sides(place: Place, split: Split, score: Callable[[Texts], Scores]) -> None:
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

    def run(self, place: Place) -> dict[str, Any]:
        scorer = self.recipe.build(self.reference, place.device)
        with seeded(0):
            scorer.fit()
        save_fit(scorer, place.out)
        return {}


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
        fit = FitScorer(label, recipe, reference.only(recipe.load().reads))
        return cls(f"{texts.label}: {label}", fit, texts, split)

    @cached_property
    def needs(self) -> Mapping[str, Job]:
        if self.scorer.recipe.load().fit is Scorer.fit:
            return {"texts": self.texts}
        return {"texts": self.texts, "scorer": self.scorer}

    def identity(self) -> list[object]:
        return [self.scorer.name, self.split.seen]

    def check(self, device: str) -> None:
        self.scorer.recipe.build(self.scorer.reference, device).check()

    def run(self, place: Place) -> dict[str, Any]:
        recipe = self.scorer.recipe
        scorer = recipe.build(self.scorer.reference, place.device)
        if fitted := place.inputs.get("scorer"):
            restore_fit(scorer, fitted)
        with seeded(0):
            _score_sides(place, self.split, lambda t: checked_scores(recipe.name, scorer, t))
        return {}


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

    def run(self, place: Place) -> dict[str, Any]:
        judge = self.judge.folder(place.inputs["judge"]).load(place.device)
        _score_sides(place, self.split, lambda texts: {"verdict": judge.verdicts(texts.texts)})
        return {"judge": job_result(place.inputs["judge"])}


@dataclass(frozen=True, eq=False, repr=False)
class Score(Job):
    """Joins each text with what the paper's measures need of it. Its folder, with those of the
    other scorers, holds all that a report reads, so the other jobs' folders can be deleted."""

    kind = "score"
    verdicts: ApplyJudge
    perplexity: ApplyScorer
    copies: ApplyScorer

    @classmethod
    def of(
        cls, judge: TrainJudge | MeasureJudge, reference: Reference, texts: Job, split: Split
    ) -> "Score":
        perplexity, copies = (
            ApplyScorer.of(name, ScorerRecipe(name), reference, texts, split)
            for name in ("perplexity", "copies")
        )
        verdicts = ApplyJudge(f"{texts.label}: judge", judge, texts, split)
        return cls(texts.label, verdicts, perplexity, copies)

    @property
    def needs(self) -> Mapping[str, Job]:
        parts = {"verdicts": self.verdicts, "perplexity": self.perplexity, "copies": self.copies}
        return {"texts": self.verdicts.texts, **parts}

    def identity(self) -> list[object]:
        model = self.perplexity.scorer.reference.perplexity_model
        seen = self.copies.scorer.reference.seen
        assert model is not None
        return [perplexity_identity(model), seen.digest if seen else None]

    @property
    def named_after(self) -> Mapping[str, Job]:
        """What its parts read, as in format version 1, where it did their work too. So a change
        to one of the parts must raise this job's version as well."""
        return self.verdicts.needs

    def run(self, place: Place) -> dict[str, Any]:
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
