"""Turn data sets, methods and protocols into jobs, refusing a bad plan before any of it runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Combination
from mctg.core.hashing import digest
from mctg.core.naming import naming_values
from mctg.core.presets import Preset
from mctg.core.progress import log
from mctg.core.settings import MethodSettings
from mctg.data.corpus import Corpus
from mctg.data.dataset import Dataset
from mctg.data.generated import read_generated
from mctg.lm.backbone import Backbone
from mctg.lm.loading import ModelRef
from mctg.methods.recipe import recipes
from mctg.methods.registry import UNCONTROLLED
from mctg.protocols.build import SplitSet
from mctg.protocols.diagnostics import split_warning
from mctg.protocols.split import Split
from mctg.runner import jobs, reference
from mctg.runner.job import Job
from mctg.runner.requests import samples_for
from mctg.scoring.judge import JudgeFolder, divide_for_judge, text_mark
from mctg.scoring.scorer import perplexity_identity


@dataclass(frozen=True)
class Trial:
    """One method on one split with one seed."""

    dataset: str
    method: str
    split: Split
    seed: int
    score: jobs.Score
    notes: Sequence[str]
    warnings: Sequence[str]
    """Shown before the run as well as after it."""

    def to_json(self) -> dict[str, Any]:
        names = {"dataset": self.dataset, "method": self.method, "seed": self.seed}
        notes = [*self.notes, *self.warnings]
        return {**names, "split": self.split.to_json(), "job": self.score.name, "notes": notes}


@dataclass
class Plan:
    """`imports` maps a row's label to the file of its texts. `pins` has the revisions with which
    the run began, and gains those of any hub model that is new to it."""

    preset: Preset
    labels: Sequence[str]
    imports: Mapping[str, str]
    seeds: Sequence[int]
    pins: dict[str, str]
    optional: Sequence[str] = ("backbone",)
    """The overrides that no method has to read."""
    trials: list[Trial] = field(default_factory=list)
    datasets: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        methods = [label for label in self.labels if label not in reference.DESCRIPTIONS]
        self.recipes = recipes(methods, self.preset, self.optional, self.pins)
        for recipe in self.recipes.values():
            for ref in recipe.models.values():
                self._pin(ref)
        self.scorer = self._resolve(self.preset.perplexity.model)
        self._imported: set[str] = set()

    def add(self, dataset: Dataset, split_sets: Sequence[SplitSet], given: Path | None) -> None:
        """Add a trial for each split, seed and method. `given` is a saved judge to use."""
        judge, marks = self._judge(dataset, given)
        corpus = dataset.generator_text
        pool = corpus.take(i for i, text in enumerate(corpus.texts) if text_mark(text) not in marks)
        leaks = [warning] if (warning := dataset.overlap_warning()) else []
        if len(pool) < len(corpus):
            leaks.append(
                f"{dataset.name}: the given judge trained on {len(corpus) - len(pool)} of the "
                "generator's texts, so it may favour methods that copy them. Leave --judge out to "
                "train one apart."
            )
        self.datasets[dataset.name] = {
            **dataset.grid.to_json(),
            "digest": corpus.digest,
            "generator_texts": len(corpus),
            "judge_texts": len(dataset.judge_text),
            "judge_job": judge.name,
        }
        for split_set in split_sets:
            notes = [
                f"{dataset.name}: {n}" for n in (f"{split_set.summary()} ran.", *split_set.notes)
            ]
            for split in split_set.splits:
                seen = corpus.only(split.seen)
                shared = [f"{dataset.name}: {warning}"] if (warning := split_warning(split)) else []
                for label in [*self.labels, *self.imports]:
                    own = self.recipes[label].warnings(split.seen) if label in self.recipes else []
                    warnings = (
                        leaks
                        + shared
                        + [f"{dataset.name}, {label} on {split.name}: {w}" for w in own]
                    )
                    for seed in self.seeds:
                        texts = self._texts(dataset.name, label, split, seed, seen, pool)
                        copied = None if label in reference.DESCRIPTIONS else seen
                        score = jobs.Score(texts.label, judge, texts, self.scorer, copied)
                        self.trials.append(
                            Trial(dataset.name, label, split, seed, score, notes, warnings)
                        )

    def check(self, pending: Sequence[Job], device: str) -> None:
        """Load each model and build each method that `pending` jobs will need."""
        names = {job.name for job in pending}
        one_of_each = {
            (trial.dataset, isinstance(job, jobs.Generate) and trial.method, job.kind): job
            for trial in self.trials
            for job in trial.score.needs.values()
            if job.name in names
        }
        for job in one_of_each.values():
            job.check(device)
        if pending:
            Backbone(self.scorer, device)

    def to_json(self) -> dict[str, Any]:
        methods: dict[str, Any] = {label: {"method": label} for label in self.labels}
        for label, recipe in self.recipes.items():
            methods[label] = recipe.to_json() | {"key": digest(recipe.identity())}
        methods |= {label: {"method": "imported texts"} for label in self.imports}
        scoring = {
            "perplexity_model": perplexity_identity(self.scorer),
            "perplexity_shown": self.preset.perplexity.shown,
            "generation": naming_values(self.preset.generation()),
        }
        cells = [trial.to_json() for trial in self.trials]
        tables = {"datasets": self.datasets, "methods": methods, "cells": cells}
        return {"scoring": scoring, "revisions": self.pins, **tables}

    def _resolve(self, name: str) -> ModelRef:
        return self._pin(ModelRef.resolve(name, self.pins))

    def _pin(self, ref: ModelRef) -> ModelRef:
        if ref.on_hub:
            self.pins[ref.name] = ref.revision
        return ref

    def _judge(
        self, dataset: Dataset, given: Path | None
    ) -> tuple[jobs.TrainJudge | jobs.MeasureJudge, frozenset[str]]:
        """The judge's job, and the marks of the texts that it trains on."""
        text, settings = dataset.judge_text, self.preset.judge
        if given is None:
            marks = frozenset(map(text_mark, divide_for_judge(text, settings)[0].texts))
            model = self._resolve(settings.model)
            return jobs.TrainJudge(dataset.name, text, model, settings), marks
        folder = JudgeFolder.open(
            given / dataset.name if (given / dataset.name).is_dir() else given
        )
        for aspect, attribute in dataset.grid.attributes():
            if attribute not in folder.grid.aspects.get(aspect, ()):
                raise MctgError(
                    f"The judge in {folder.path} does not know {aspect}={attribute}. Give one "
                    f"that was trained for {dataset.name}, or leave --judge out."
                )
        fresh = (i for i, row in enumerate(text.texts) if text_mark(row) not in folder.trained_on)
        return jobs.MeasureJudge(dataset.name, text.take(fresh), folder), folder.trained_on

    def _texts(
        self, dataset: str, label: str, split: Split, seed: int, seen: Corpus, pool: Corpus
    ) -> Job:
        title = f"{dataset}, {label} on {split.name}" + f", seed {seed}" * (len(self.seeds) > 1)
        if label in self.imports:
            return jobs.ImportTexts(
                title, split.grid, self._read_import(dataset, label, split, seed)
            )
        if label in self.recipes:
            recipe = self.recipes[label]
            rows = seen.take([]) if recipe.method.name == UNCONTROLLED else seen
            train = jobs.Train(title, rows, recipe, seed)
            return jobs.Generate(title, train, samples_for(split, recipe.generation))
        generation = self.preset.generation()
        wanted = {
            c: n * len(generation.openings) for c, n in samples_for(split, generation).items()
        }
        tokenizer = self._resolve(self.preset.settings(MethodSettings, label).backbone)
        return jobs.DrawRealTexts(
            title, label, pool, split, wanted, tokenizer, generation.max_tokens, seed
        )

    def _read_import(
        self, dataset: str, label: str, split: Split, seed: int
    ) -> list[tuple[Combination, str]]:
        fields = {
            "dataset": dataset,
            "protocol": split.protocol,
            "index": split.index,
            "seed": seed,
        }
        path = re.sub(r"\{(\w+)\}", lambda m: str(fields.get(m[1], m[0])), self.imports[label])
        if f"{label} {path}" in self._imported:
            raise MctgError(
                f"{path} would stand for several trainings of {label}. Give a file for each, with "
                "{dataset}, {protocol}, {index} and {seed} in the name as needed."
            )
        self._imported.add(f"{label} {path}")
        texts, attributes = read_generated(path, split.grid)
        rows = [(split.grid.combination(asked), text) for asked, text in zip(attributes, texts)]
        cells = {*split.seen, *split.unseen}
        if absent := sorted(cells - {combination for combination, _ in rows}):
            raise MctgError(f"{path} has no text for {'/'.join(absent[0])}. Add each combination.")
        if extra := sum(combination not in cells for combination, _ in rows):
            log.warning(
                f"Left out {extra} text(s) of {path} whose combination is not in the split."
            )
        return [row for row in rows if row[0] in cells]
