"""Turn data sets, methods and protocols into jobs, refusing a bad plan before any of it runs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mctg.core.config import Config
from mctg.core.errors import MctgError
from mctg.core.grid import Combination
from mctg.core.hashing import digest
from mctg.core.jobs import Job, in_order
from mctg.core.migrations import naming_values
from mctg.core.progress import log
from mctg.core.settings import JudgeSettings, MethodSettings
from mctg.core.storage import MANIFEST
from mctg.data.corpus import Corpus
from mctg.data.dataset import Dataset
from mctg.data.generated_texts import read_beside
from mctg.lm.models import ModelRef
from mctg.methods.jobs import Generate, Train
from mctg.methods.recipe import recipes
from mctg.methods.references import (
    DESCRIPTIONS,
    KEYWORDS,
    DrawRealTexts,
    ImportTexts,
    StringKeywords,
)
from mctg.methods.registry import UNCONTROLLED
from mctg.protocols.api import samples_for
from mctg.protocols.builders import SplitSet
from mctg.protocols.diagnostics import split_warning
from mctg.protocols.split import Split
from mctg.scoring.contract import Reference
from mctg.scoring.jobs import ApplyJudge, ApplyScorer, MeasureJudge, Score, TrainJudge
from mctg.scoring.judge import JudgeFolder, divide_for_judge, text_mark
from mctg.scoring.perplexity import perplexity_identity
from mctg.scoring.published_judge import find_grid
from mctg.scoring.registry import scorer_recipes


@dataclass(frozen=True)
class PlannedJudge:
    job: TrainJudge | MeasureJudge
    marks: frozenset[str]
    """Those of the texts that it trains on."""


def new_judge(dataset: Dataset, settings: JudgeSettings, model: ModelRef) -> PlannedJudge:
    text = dataset.judge_text
    marks = frozenset(map(text_mark, divide_for_judge(text, settings)[0].texts))
    return PlannedJudge(TrainJudge(dataset.name, text, model, settings), marks)


def saved_judge(dataset: Dataset, given: Path) -> PlannedJudge:
    folder, text = JudgeFolder.open(_folder_for(dataset, given)), dataset.judge_text.real
    for aspect, attribute in dataset.grid.attributes():
        if attribute not in folder.grid.aspects.get(aspect, ()):
            raise MctgError(
                f"The judge in {folder.path} does not know {aspect}={attribute}. Give one "
                f"that was trained for {dataset.name}, or leave --judge out."
            )
    fresh = (i for i, row in enumerate(text.texts) if text_mark(row) not in folder.trained_on)
    return PlannedJudge(MeasureJudge(dataset.name, text.take(fresh), folder), folder.trained_on)


def other_judge(
    dataset: Dataset, label: str, source: str, config: Config, resolve: Callable[[str], ModelRef]
) -> PlannedJudge:
    """`source` is a saved judge, or a pretrained encoder to train as the main judge is."""
    path = _folder_for(dataset, Path(source).resolve())
    if path.is_dir() and ((path / MANIFEST).exists() or find_grid(path)):
        if stray := config.section(label):
            raise MctgError(f"{label} is a saved judge, so {label}.{min(stray)} has no effect.")
        return saved_judge(dataset, path)
    values = config.section("judge") | config.section(label) | {"model": source}
    return new_judge(dataset, JudgeSettings.parse(values, label), resolve(source))


def _folder_for(dataset: Dataset, given: Path) -> Path:
    return given / dataset.name if (given / dataset.name).is_dir() else given


@dataclass(frozen=True)
class Trial:
    """One method on one split with one seed."""

    dataset: str
    method: str
    split: Split
    seed: int
    score: Score
    scorers: Mapping[str, Job]
    """The job of each further scorer, by its label."""
    notes: Sequence[str]
    warnings: Sequence[str]
    """Shown before the run as well as after it."""

    @property
    def targets(self) -> list[Job]:
        return [self.score, *self.scorers.values()]

    def to_json(self) -> dict[str, Any]:
        names = {"dataset": self.dataset, "method": self.method, "seed": self.seed}
        notes = [*self.notes, *self.warnings]
        jobs = {"job": self.score.name, "scorers": {k: job.name for k, job in self.scorers.items()}}
        return {**names, "split": self.split.to_json(), **jobs, "notes": notes}


@dataclass
class Plan:
    """`imports` maps a row's label to the file of its texts. `pins` has the revisions with which
    the run began, and gains those of any hub model that is new to it."""

    config: Config
    labels: Sequence[str]
    imports: Mapping[str, str]
    seeds: Sequence[int]
    pins: dict[str, str]
    optional: Sequence[str] = ("backbone",)
    """The overrides that no method has to read."""
    added_scorers: Sequence[str] = ()
    other_judges: Mapping[str, str] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    datasets: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        methods = [label for label in self.labels if label not in DESCRIPTIONS]
        self.scorers = scorer_recipes(
            self.added_scorers, self.other_judges, self.config, self.labels
        )
        others = [*self.optional, *self.added_scorers, *self.other_judges]
        self.recipes = recipes(methods, self.config, others, self.pins)
        for recipe in self.recipes.values():
            for ref in recipe.models.values():
                self._pin(ref)
        self.perplexity_model = self._resolve(self.config.perplexity.model)
        self._imported: set[str] = set()

    def add(self, dataset: Dataset, split_sets: Sequence[SplitSet], given: Path | None) -> None:
        """Add a trial for each split, seed and method. `given` is a saved judge to use."""
        settings, corpus = self.config.judge, dataset.generator_text
        if given is None:
            main = new_judge(dataset, settings, self._resolve(settings.model))
        else:
            main = saved_judge(dataset, given)
        others = {
            label: other_judge(dataset, label, source, self.config, self._resolve)
            for label, source in self.other_judges.items()
            if label not in self.scorers
        }
        judge, marks, encoder = main.job, main.marks, self._probe_model(main.job)
        pool = corpus.take(i for i, text in enumerate(corpus.texts) if text_mark(text) not in marks)
        leaks = [warning] if (warning := dataset.overlap_warning()) else []
        if len(pool) < len(corpus):
            leaks.append(
                f"{dataset.name}: the given judge trained on {len(corpus) - len(pool)} of the "
                "generator's texts, so it may favour methods that copy them. Leave --judge out to "
                "train one apart."
            )
        leaks += [
            f"{dataset.name}: the judge {label} trained on {known} of the generator's texts."
            for label, other in others.items()
            if (known := sum(text_mark(text) in other.marks for text in corpus.texts))
        ]
        self.datasets[dataset.name] = {
            **dataset.grid.to_json(),
            "digest": corpus.digest,
            "generator_texts": len(corpus),
            "judge_texts": len(dataset.judge_text),
            "judge_job": judge.name,
        }
        real, pool = dataset.judge_text.real, pool.real
        for split_set in split_sets:
            notes = [
                f"{dataset.name}: {n}" for n in (f"{split_set.summary()} ran.", *split_set.notes)
            ]
            for split in split_set.splits:
                rows = real, corpus.only(split.seen), corpus.only(split.unseen).real
                length = self.config.generation().max_tokens
                against = Reference(*rows, encoder, self.perplexity_model, length)
                shared = [f"{dataset.name}: {warning}"] if (warning := split_warning(split)) else []
                for label in [*self.labels, *self.imports]:
                    own = self.recipes[label].warnings(split.seen) if label in self.recipes else []
                    own = [f"{dataset.name}, {label} on {split.name}: {w}" for w in own]
                    for seed in self.seeds:
                        texts = self._texts(dataset, label, split, seed, against.seen, pool)
                        scoring = self._scoring(label, main, others, against, texts, split)
                        said = notes, [*leaks, *shared, *own]
                        self.trials.append(Trial(dataset.name, label, split, seed, *scoring, *said))

    def check(self, pending: Sequence[Job], device: str) -> None:
        """Load each model, and build each method and scorer, that `pending` jobs will need."""
        names = {job.name for job in pending}
        one_of_each = {
            (trial.dataset, _subject(job, trial.method)): job
            for trial in self.trials
            for job in in_order(trial.targets)
            if job.name in names
        }
        for job in one_of_each.values():
            job.check(device)

    def to_json(self) -> dict[str, Any]:
        methods: dict[str, Any] = {label: {"method": label} for label in self.labels}
        for label, recipe in self.recipes.items():
            methods[label] = recipe.to_json() | {"key": digest(recipe.identity())}
        methods |= {label: {"method": "imported texts"} for label in self.imports}
        scoring = {
            "perplexity_model": perplexity_identity(self.perplexity_model),
            "perplexity_shown": self.config.perplexity.shown,
            "generation": naming_values(self.config.generation()),
        }
        scorers = {
            label: {"scorer": recipe.scorer.name, "key": digest(recipe.identity())}
            for label, recipe in self.scorers.items()
        }
        for label, source in self.other_judges.items():
            key = digest(source, self.config.section(label))
            scorers.setdefault(label, {"scorer": "judge", "key": key})
        cells = [trial.to_json() for trial in self.trials]
        tables = {"datasets": self.datasets, "methods": methods, "cells": cells}
        return {"scoring": scoring, "scorers": scorers, "revisions": self.pins, **tables}

    def _probe_model(self, judge: Job) -> ModelRef | None:
        """The encoder for scorers. A given judge stands for --judge-model, unless that is set."""
        if not isinstance(judge, MeasureJudge):
            return self._resolve(self.config.judge.model)
        if not any("judge_model" in recipe.scorer.load().reads for recipe in self.scorers.values()):
            return None
        if "model" in self.config.overrides.get("judge", {}):
            return self._resolve(self.config.judge.model)
        name = judge.given.about["model"]
        try:
            return self._resolve(self.config.judge.model if name == "published" else name)
        except MctgError:  # A saved judge works without it, and so must the run.
            return None

    def _scoring(
        self,
        label: str,
        judge: PlannedJudge,
        others: Mapping[str, PlannedJudge],
        against: Reference,
        texts: Job,
        split: Split,
    ) -> tuple[Score, dict[str, Job]]:
        scorers: dict[str, Job] = {
            name: ApplyScorer.of(name, recipe, against, texts, split)
            for name, recipe in self.scorers.items()
        }
        for name, other in others.items():
            scorers[name] = ApplyJudge(f"{texts.label}: {name}", other.job, texts, split)
        if label in DESCRIPTIONS:  # A reference row is not searched for copies.
            against = replace(against, seen=against.seen.take([]))
        return Score.of(judge.job, against, texts, split), scorers

    def _resolve(self, name: str) -> ModelRef:
        return self._pin(ModelRef.resolve(name, self.pins))

    def _pin(self, ref: ModelRef) -> ModelRef:
        if ref.on_hub:
            self.pins[ref.name] = ref.revision
        return ref

    def _texts(
        self, dataset: Dataset, label: str, split: Split, seed: int, seen: Corpus, pool: Corpus
    ) -> Job:
        title = f"{dataset.name}, {label} on {split.name}"
        if len(self.seeds) > 1:
            title += f", seed {seed}"
        if label in self.imports:
            return ImportTexts(title, split.grid, self._read_import(dataset, label, split, seed))
        if label in self.recipes:
            recipe = self.recipes[label]
            rows = seen.take([]) if recipe.method.name == UNCONTROLLED else seen
            train = Train(title, rows, recipe, seed)
            return Generate(title, train, samples_for(split, recipe.generation))
        generation = self.config.generation()
        wanted = {
            c: n * len(generation.openings) for c, n in samples_for(split, generation).items()
        }
        if label == KEYWORDS:
            return StringKeywords(title, seen.real or seen, wanted, seed)
        tokenizer = self._resolve(self.config.settings(MethodSettings, label).backbone)
        return DrawRealTexts(
            title, label, pool, split, wanted, tokenizer, generation.max_tokens, seed
        )

    def _read_import(
        self, dataset: Dataset, label: str, split: Split, seed: int
    ) -> list[tuple[Combination, str]]:
        fields = {
            "dataset": dataset.name,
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
        texts, attributes = read_beside(path, split.grid, dataset.file_options)
        rows = [(split.grid.combination(asked), text) for asked, text in zip(attributes, texts)]
        cells = {*split.seen, *split.unseen}
        if absent := sorted(cells - {combination for combination, _ in rows}):
            raise MctgError(f"{path} has no text for {'/'.join(absent[0])}. Add each combination.")
        if extra := sum(combination not in cells for combination, _ in rows):
            log.warning(
                f"Left out {extra} text(s) of {path} whose combination is not in the split."
            )
        return [row for row in rows if row[0] in cells]


def _subject(job: Job, method: str) -> tuple[type, str]:
    """Jobs with the same subject load the same things, so one of them is checked for all."""
    if isinstance(job, ApplyScorer):
        return ApplyScorer, job.scorer.label
    return type(job), method if isinstance(job, Generate) else job.name
