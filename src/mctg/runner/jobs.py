"""The jobs of a benchmark. They are keyed apart, so a new judge rescores without retraining."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from mctg.core.grid import Combination, Grid
from mctg.core.naming import naming_values
from mctg.core.settings import JudgeSettings
from mctg.core.storage import json_lines, write_text
from mctg.data.corpus import Corpus
from mctg.lm.device import describe_machine
from mctg.lm.loading import ModelRef
from mctg.lm.sampler import Request
from mctg.methods.generator import fit_generator, read_generator
from mctg.methods.recipe import Recipe
from mctg.protocols.split import Split
from mctg.runner.filtering import FitFilter
from mctg.runner.folder import job_result
from mctg.runner.job import Job, Place
from mctg.runner.keywords import string_keywords
from mctg.runner.reference import draw_real_texts
from mctg.scoring.judge import JudgeFolder, accuracy_on, train_judge
from mctg.training.classifier import Encoder
from mctg.training.loop import Session

TEXTS = "texts.jsonl"
_MEASURED_TEXTS = 2000


def _session(seed: int, place: Place) -> Session:
    return Session(seed, place.checkpoints, place.checkpoint_seconds)


def _write_texts(place: Place, grid: Grid, texts: Iterable[tuple[Combination, str]]) -> None:
    records = ({"text": text, **grid.named(combination)} for combination, text in texts)
    write_text(place.out / TEXTS, json_lines(records))


@dataclass(frozen=True, eq=False, repr=False)
class TrainJudge(Job):
    kind = "judge"
    corpus: Corpus
    model: ModelRef
    settings: JudgeSettings

    def identity(self) -> list[object]:
        # Descriptions are for methods; a judge never reads them.
        labelled = replace(self.corpus, grid=Grid(self.corpus.grid.aspects))
        return [labelled.digest, asdict(self.model), naming_values(self.settings)]

    def check(self, device: str) -> None:
        Encoder.pretrained(self.model, self.settings.max_tokens, device)

    def run(self, place: Place) -> dict[str, Any]:
        out = place.out / "judge"
        train_judge(self.corpus, self.model, self.settings, _session(0, place), place.device, out)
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

    def run(self, place: Place) -> dict[str, Any]:
        if not self.corpus:
            return self.given.about
        sampled = self.corpus.divide(min(1, _MEASURED_TEXTS / len(self.corpus)))[1] or self.corpus
        return self.given.about | {"held_out": accuracy_on(self.given.load(place.device), sampled)}

    def folder(self, finished: Path) -> JudgeFolder:
        return self.given


@dataclass(frozen=True, eq=False, repr=False)
class Train(Job):
    """It holds the seen rows and nothing else of the data set."""

    kind = "train"
    seen: Corpus
    recipe: Recipe
    seed: int

    def identity(self) -> list[object]:
        return [self.seen.digest, self.recipe.training_identity(self.seen), self.seed]

    def run(self, place: Place) -> dict[str, Any]:
        recipe = self.recipe.without_drafts()  # Their filter is a job of its own.
        generator = fit_generator(recipe, self.seen, _session(self.seed, place), place.device)
        generator.save(place.out / "generator")
        return {**generator.training, "machine": describe_machine(place.device)}


@dataclass(frozen=True, eq=False, repr=False)
class Generate(Job):
    kind = "generate"
    train: Train
    samples: Mapping[Combination, int]

    @property
    def needs(self) -> Mapping[str, Job]:
        train = self.train
        if train.recipe.drafts() == 1:
            return {"train": train}
        return {"train": train, "filter": FitFilter(self.label, train.seen, train.recipe.reader())}

    def identity(self) -> list[object]:
        return [*self.train.recipe.decoding_identity(), list(self.samples.items())]

    def check(self, device: str) -> None:
        self.train.recipe.build(self.train.seen.grid, device)

    def run(self, place: Place) -> dict[str, Any]:
        recipe, folder = self.train.recipe, place.inputs["train"]
        generator = read_generator(folder / "generator", place.device, recipe.method)
        if "filter" in place.inputs:
            generator = generator.with_filter(place.inputs["filter"])
        requests = [
            Request(combination, opening, sample, self.train.seed)
            for combination, samples in self.samples.items()
            for opening in recipe.generation.openings
            for sample in range(samples)
        ]
        started = time.perf_counter()
        texts = generator.with_recipe(recipe).write(requests)
        seconds = time.perf_counter() - started
        _write_texts(
            place, generator.grid, zip((r.combination for r in requests), texts, strict=True)
        )
        return {"training": job_result(folder), "seconds_per_text": seconds / len(texts)}


@dataclass(frozen=True, eq=False, repr=False)
class DrawRealTexts(Job):
    kind = "generate"
    reference: str
    pool: Corpus
    split: Split
    wanted: Mapping[Combination, int]
    tokenizer: ModelRef
    max_tokens: int
    seed: int

    def identity(self) -> list[object]:
        source = [self.reference, self.pool.digest, self.split.seen, list(self.wanted.items())]
        return [*source, asdict(self.tokenizer), self.max_tokens, self.seed]

    def run(self, place: Place) -> dict[str, Any]:
        tokenizer = self.tokenizer.load(AutoTokenizer)

        def cut(text: str) -> str:
            tokens = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
            kept = tokenizer.decode(tokens[: self.max_tokens], clean_up_tokenization_spaces=False)
            return text if len(tokens) <= self.max_tokens else str(kept)

        drawn = draw_real_texts(self.reference, self.pool, self.split, self.wanted, self.seed)
        _write_texts(place, self.pool.grid, ((asked, cut(text)) for asked, text in drawn))
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class StringKeywords(Job):
    kind = "generate"
    seen: Corpus
    wanted: Mapping[Combination, int]
    seed: int

    def identity(self) -> list[object]:
        return ["keywords", self.seen.digest, list(self.wanted.items()), self.seed]

    def run(self, place: Place) -> dict[str, Any]:
        _write_texts(place, self.seen.grid, string_keywords(self.seen, self.wanted, self.seed))
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class ImportTexts(Job):
    """Texts that another tool generated."""

    kind = "generate"
    grid: Grid
    texts: Sequence[tuple[Combination, str]]

    def identity(self) -> list[object]:
        return [list(self.grid.aspects), self.texts]

    def run(self, place: Place) -> dict[str, Any]:
        _write_texts(place, self.grid, self.texts)
        return {}
