"""Turn data sets, methods and protocols into jobs, refusing a bad plan before any of it runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mctg.benchmark.imported import ImportedRow
from mctg.benchmark.joined import JoinedRow
from mctg.benchmark.judges import PlannedJudge, new_judge, other_judge, saved_judge
from mctg.benchmark.variants import SplitSettings, Swept
from mctg.bundles.file import PERPLEXITY
from mctg.core.config import Config
from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.core.hashing import digest
from mctg.core.jobs import Job, in_order
from mctg.core.migrations import naming_values
from mctg.core.run_folder import READER
from mctg.core.settings import GenerationSettings, MethodSettings
from mctg.core.storage import PathLike
from mctg.data.corpus import Corpus
from mctg.data.dataset import Dataset
from mctg.data.named.catalogue import judge_path
from mctg.lm.models import ModelRef
from mctg.methods.jobs import Generate, Train
from mctg.methods.recipe import Recipe, recipes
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
from mctg.scoring.jobs import ApplyJudge, ApplyScorer, MeasureJudge, Score
from mctg.scoring.judge import text_mark
from mctg.scoring.natural.states import SENSE_MODEL
from mctg.scoring.perplexity import perplexity_identity
from mctg.scoring.registry import DEFAULTS, scorer_recipes, server_named


@dataclass(frozen=True)
class _PlannedTexts:
    job: Job
    originals: Corpus
    """A text that repeats one of these is a copy."""
    warnings: Sequence[str] = ()
    about: Mapping[str, Any] = field(default_factory=dict)
    known: Mapping[str, Job] = field(default_factory=dict)
    """Scores that need not be computed again, by their basis."""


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
    about: Mapping[str, Any]
    """A plug-in's `code`, why texts from elsewhere are `unranked`, and under `bases` a name for all
    that each scorer's values depend on, apart from the texts."""

    @property
    def targets(self) -> list[Job]:
        return [self.score, *self.scorers.values()]

    def to_json(self) -> dict[str, Any]:
        names = {"dataset": self.dataset, "method": self.method, "seed": self.seed}
        notes = [*self.notes, *self.warnings]
        jobs = {"job": self.score.name, "scorers": {k: job.name for k, job in self.scorers.items()}}
        about = {name: value for name, value in self.about.items() if value}
        return {**names, "split": self.split.to_json(), **jobs, **about, "notes": notes}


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
    reader: str | None = None
    swept: Mapping[str, Swept] = field(default_factory=dict)
    """Those of the labels that a sweep made."""
    per_split: Sequence[SplitSettings] = ()
    joined: Mapping[str, JoinedRow] = field(default_factory=dict)
    reuse: bool = True
    """Whether joined rows keep those of their scores that still hold."""
    lent: Mapping[str, str] = field(default_factory=dict)
    """The bases of scorers that do not run here, whose stored scores joined rows may bring."""
    setups: dict[str, Any] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    datasets: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        methods = [label for label in self.labels if label not in DESCRIPTIONS]
        added = list(self.added_scorers)
        if self.reader:
            added.append(READER)
            self.config = self.config.with_options({READER: self._reader_settings(self.reader)})
        self.scorers = scorer_recipes(added, self.other_judges, self.config, self.labels)
        others = [*self.optional, *added, *self.other_judges]
        self.recipes = recipes(methods, self.config, others, self.pins)
        for recipe in self.recipes.values():
            for ref in recipe.models.values():
                self._pin(ref)
        if any(r.settings.get("sense_model") == SENSE_MODEL.name for r in self.scorers.values()):
            self._pin(SENSE_MODEL)
        self.perplexity_model = self._resolve(self.config.perplexity.model)
        self._imported = {
            label: ImportedRow(label, pattern, self._tokenizer(label))
            for label, pattern in self.imports.items()
        }

    def add(self, dataset: Dataset, split_sets: Sequence[SplitSet], given: PathLike | None) -> None:
        """Add a trial for each split, seed and method. `given` is a saved judge to use."""
        settings, corpus = self.config.judge, dataset.generator_text
        if given is None:
            main = new_judge(dataset, settings, self._resolve(settings.model))
        else:
            main = saved_judge(dataset, path := judge_path(given, [dataset.name]))
            given = path if Path(given).exists() else given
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
        self.setups[dataset.name] = {
            "data": dataset.arguments() or dataset.roles(),
            "judge": given and str(given),
            "options": self._scoring_options(),
        }
        real, pool = dataset.judge_text.real, pool.real
        for split_set in split_sets:
            ran = [f"{split_set.summary()} ran.", *split_set.notes] if split_set.origin else []
            notes = [f"{dataset.name}: {note}" for note in ran]
            for split in split_set.splits:
                rows = real, corpus.only(split.seen), corpus.only(split.unseen).real
                length = self.config.generation().max_tokens
                against = Reference(*rows, encoder, self.perplexity_model, length)
                shared = [f"{dataset.name}: {warning}"] if (warning := split_warning(split)) else []
                own = [
                    (label, seed, self._texts(dataset, label, split, seed, against, pool))
                    for label in [*self.labels, *self.imports]
                    for seed in self.seeds
                ]
                for label, seed, made in [*own, *self._joined_texts(dataset, split, against)]:
                    score, scorers, bases = self._scoring(main, others, against, made, split)
                    warnings: Sequence[str] = [*leaks, *shared, *made.warnings]
                    rest = score, scorers, notes, warnings, {**made.about, "bases": bases}
                    self.trials.append(Trial(dataset.name, label, split, seed, *rest))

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
            if own := [one.model_dump() for one in self.per_split if one.method == label]:
                methods[label] |= {"per_split": own, "key": digest(recipe.identity(), own)}
            if label in self.swept:
                methods[label]["sweep"] = asdict(self.swept[label])
        methods |= {label: {"method": "imported texts"} for label in self.imports}
        methods |= {label: dict(row.about) for label, row in self.joined.items()}
        present = {trial.method for trial in self.trials}
        methods = {label: about for label, about in methods.items() if label in present}
        scoring = {
            "perplexity_model": perplexity_identity(self.perplexity_model),
            "perplexity_shown": self.config.perplexity.shown,
            "generation": naming_values(self.config.generation()),
        }
        scorers = {
            label: {
                "scorer": recipe.scorer.name,
                "version": recipe.scorer.load().version,
                "key": digest(recipe.identity()),
            }
            for label, recipe in self.scorers.items()
        }
        if self.reader and READER in scorers:
            scorers[READER]["model"] = (
                self.scorers[READER].settings["endpoint_model"] or self.reader
            )
        for label, source in self.other_judges.items():
            key = digest(source, self.config.section(label))
            scorers.setdefault(label, {"scorer": "judge", "key": key})
        cells = [trial.to_json() for trial in self.trials]
        tables = {
            "datasets": self.datasets,
            "setups": self.setups,
            "methods": methods,
            "cells": cells,
        }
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
        judge: PlannedJudge,
        others: Mapping[str, PlannedJudge],
        against: Reference,
        made: _PlannedTexts,
        split: Split,
    ) -> tuple[Score, dict[str, Job], dict[str, str]]:
        texts, known = made.job, made.known
        score = Score.of(judge.job, replace(against, seen=made.originals), texts, split)
        applied = {
            name: ApplyScorer.of(name, recipe, against, texts, split)
            for name, recipe in self.scorers.items()
        }
        bases = {k: job.scorer.name for k, job in {**applied, PERPLEXITY: score.perplexity}.items()}
        scorers = {k: known[b] for k, b in self.lent.items() if b in known and k not in bases}
        scorers |= {name: known.get(bases[name], job) for name, job in applied.items()}
        for name, other in others.items():
            scorers[name] = ApplyJudge(f"{texts.label}: {name}", other.job, texts, split)
        return replace(score, stored_perplexity=known.get(bases[PERPLEXITY])), scorers, bases

    def _scoring_options(self) -> dict[str, Any]:
        """All the settings with which more texts could be scored alike."""
        models = {"judge": self.config.judge, "perplexity": self.config.perplexity}
        typed = {**models, "generation": self.config.generation()}
        options = {name: settings.model_dump(mode="json") for name, settings in typed.items()}
        for name in models:
            if Path(model := options[name]["model"]).expanduser().is_dir():
                options[name]["model"] = str(Path(model).expanduser().resolve())
        off = {"enabled": False}
        return options | {
            n: self.scorers[n].settings if n in self.scorers else off for n in DEFAULTS
        }

    def _joined_texts(
        self, dataset: Dataset, split: Split, against: Reference
    ) -> Iterator[tuple[str, int, _PlannedTexts]]:
        generation = self.config.generation()
        for label, row in self.joined.items():
            for found in row.on(dataset, split, _wanted(split, generation), against, generation):
                title = f"{dataset.name}, {label} on {split.name}"
                job = ImportTexts(title, split.grid, found.rows, found.record)
                seen = against.seen.take([]) if row.about["method"] == KEYWORDS else against.seen
                about, known = {"unranked": found.unranked}, found.known if self.reuse else {}
                yield label, found.seed, _PlannedTexts(job, seen, (), about, known)

    def _reader_settings(self, source: str) -> dict[str, str]:
        if server := server_named(source):
            return server
        try:
            ref = self._resolve(source)
        except MctgError as error:
            raise MctgError(
                f"{error} A reader can also be PROVIDER/NAME, such as openai/gpt-6-luna, or a URL."
            ) from error
        return {"backbone": ref.name, "revision": ref.revision}

    def _tokenizer(self, label: str) -> ModelRef:
        """The backbone by whose tokens a row with no method is measured."""
        return self._resolve(self.config.settings(MethodSettings, label).backbone)

    def _recipe(self, label: str, dataset: Dataset, split: Split) -> Recipe:
        if not (own := [one for one in self.per_split if one.method == label]):
            return self.recipes[label]
        options = {label: SplitSettings.find(own, dataset.name, split).options}
        return Recipe.from_config(label, self.config.with_options(options), self.pins)

    def _resolve(self, name: str) -> ModelRef:
        return self._pin(ModelRef.resolve(name, self.pins))

    def _pin(self, ref: ModelRef) -> ModelRef:
        if ref.on_hub:
            self.pins[ref.name] = ref.revision
        return ref

    def _texts(
        self,
        dataset: Dataset,
        label: str,
        split: Split,
        seed: int,
        against: Reference,
        pool: Corpus,
    ) -> _PlannedTexts:
        where, seen = f"{dataset.name}, {label} on {split.name}", against.seen
        title = f"{where}, seed {seed}" if len(self.seeds) > 1 else where
        if label in self.recipes:
            recipe = self._recipe(label, dataset, split)
            rows = seen.take([]) if recipe.method.name == UNCONTROLLED else seen
            train = Train(title, rows, recipe, seed)
            job = Generate(title, train, samples_for(split, recipe.generation))
            warnings = [f"{where}: {warning}" for warning in recipe.warnings(split.seen)]
            return _PlannedTexts(job, seen, warnings, {"code": recipe.method.code})
        generation = self.config.generation()
        wanted = _wanted(split, generation)
        if label in self._imported:
            found = self._imported[label].trial(dataset, split, seed, wanted, against)
            if found.copied:
                known = [*seen.texts, *found.copied]
                seen = Corpus.build(Grid({}), known, [()] * len(known))
            imported = ImportTexts(title, split.grid, found.rows)
            return _PlannedTexts(imported, seen, found.warnings, {"unranked": found.unranked})
        nothing = seen.take([])  # A reference row is not searched for copies.
        if label == KEYWORDS:
            return _PlannedTexts(StringKeywords(title, seen.real or seen, wanted, seed), nothing)
        length = self._tokenizer(label), generation.max_tokens
        return _PlannedTexts(
            DrawRealTexts(title, label, pool, split, wanted, *length, seed), nothing
        )


def _wanted(split: Split, generation: GenerationSettings) -> dict[Combination, int]:
    return {c: n * len(generation.openings) for c, n in samples_for(split, generation).items()}


def _subject(job: Job, method: str) -> tuple[type, str]:
    """Jobs with the same subject load the same things, so one of them is checked for all."""
    if isinstance(job, ApplyScorer):
        return ApplyScorer, job.scorer.label
    return type(job), method if isinstance(job, Generate) else job.name
