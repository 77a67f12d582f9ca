"""The jobs that train a method and write with it. They are handed only seen rows."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mctg.chat.ledger import charged_to
from mctg.core.grid import Combination, Grid
from mctg.core.jobs import Job, Workspace, job_result
from mctg.core.own_code import versions
from mctg.core.settings import LoopSettings
from mctg.core.storage import json_lines, write_text
from mctg.data.corpus import Corpus
from mctg.lm.device import describe_machine
from mctg.lm.sampler import Request
from mctg.methods.drafts import DraftFilter, FilterModel
from mctg.methods.generator import Generator, fit_generator, read_generator
from mctg.methods.in_context import InContext
from mctg.methods.recipe import Recipe
from mctg.training.loop import Session

TEXTS = "texts.jsonl"


def write_texts(place: Workspace, grid: Grid, texts: Iterable[tuple[Combination, str]]) -> None:
    records = ({"text": text, **grid.named(combination)} for combination, text in texts)
    write_text(place.out / TEXTS, json_lines(records))


@dataclass(frozen=True, eq=False, repr=False)
class Train(Job):
    """It holds the seen rows and nothing else of the data set."""

    kind = "train"
    seen: Corpus
    recipe: Recipe
    seed: int

    def identity(self) -> list[object]:
        return [self.seen.digest, self.recipe.training_identity(self.seen), self.seed]

    def fit(self, session: Session, device: str) -> Generator:
        """The filter of drafts is a job of its own."""
        return fit_generator(self.recipe.without_drafts(), self.seen, session, device)

    def run(self, place: Workspace) -> dict[str, Any]:
        generator = self.fit(Session.of(place, self.seed), place.device)
        generator.save(place.out / "generator")
        return {**generator.training, "machine": describe_machine(place.device)}

    def generator(self, finished: Path, device: str) -> Generator:
        """With this job's recipe, whose decoding settings may differ from the stored ones."""
        stored = read_generator(finished / "generator", device, self.recipe.method)
        return stored.with_recipe(self.recipe)


@dataclass(frozen=True, eq=False, repr=False)
class TrainToKeep(Train):
    """A generator for the user to keep, with its own decoding settings and filter of drafts."""

    def identity(self) -> list[object]:
        return [*super().identity(), self.recipe.decoding_identity()]

    def fit(self, session: Session, device: str) -> Generator:
        # Beside a training loop a filter costs little, and it spares training again to have drafts.
        with_filter = isinstance(self.recipe.typed_settings(), LoopSettings)
        return fit_generator(self.recipe, self.seen, session, device, with_filter)


@dataclass(frozen=True, eq=False, repr=False)
class WriteTexts(Job):
    """It gives the texts of a row, in the file `TEXTS`."""

    kind = "generate"

    @property
    @abstractmethod
    def count(self) -> int:
        """The most texts that it gives."""


@dataclass(frozen=True, eq=False, repr=False)
class Generate(WriteTexts):
    train: Train
    samples: Mapping[Combination, int]

    @property
    def needs(self) -> Mapping[str, Job]:
        train = self.train
        if train.recipe.drafts() == 1:
            return {"train": train}
        return {
            "train": train,
            "filter": FitFilter(self.label, train.seen, train.recipe.filter_model()),
        }

    def identity(self) -> list[object]:
        return [*self.train.recipe.decoding_identity(), list(self.samples.items())]

    @property
    def chats(self) -> bool:
        return self.train.recipe.chats

    @property
    def count(self) -> int:
        return len(self.requests)

    @property
    def requests(self) -> list[Request]:
        return [
            Request(combination, opening, sample, self.train.seed)
            for combination, samples in self.samples.items()
            for opening in self.train.recipe.generation.openings
            for sample in range(samples)
        ]

    def check(self, device: str) -> None:
        method = self.train.recipe.build(self.train.seen.grid, device)
        if self.chats:
            method.settings.check_labels(method.grid)
            method.settings.server().check()

    def estimate(self, device: str) -> dict[str, Any]:
        recipe = self.train.recipe
        method = self.train.fit(Session(self.train.seed), device).method
        assert isinstance(method, InContext)
        return method.estimate(self.requests * recipe.drafts(), recipe.generation)

    def run(self, place: Workspace) -> dict[str, Any]:
        requests, folder = self.requests, place.inputs["train"]
        generator = self.train.generator(folder, place.device)
        if "filter" in place.inputs:
            generator = generator.with_filter(place.inputs["filter"])
        started = time.perf_counter()
        with charged_to(self, place.store) as record:
            texts = generator.write(requests)
        seconds = time.perf_counter() - started
        write_texts(
            place, generator.grid, zip((r.combination for r in requests), texts, strict=True)
        )
        made = {"seconds_per_text": seconds / len(texts), "versions": versions()}
        return {"training": job_result(folder), **made, **record}


@dataclass(frozen=True, eq=False, repr=False)
class FitFilter(Job):
    """Like `Train`, it holds the seen rows and nothing else of the data set."""

    kind = "filter"
    seen: Corpus
    reader: FilterModel

    def identity(self) -> list[object]:
        return [self.seen.digest, asdict(self.reader)]

    def run(self, place: Workspace) -> dict[str, Any]:
        DraftFilter.fit(self.reader, self.seen, place.device).save(place.out)
        return {}
