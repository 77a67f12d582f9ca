"""A writer and its checks, with every name and setting resolved before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.core.hashing import digest
from mctg.core.presets import Preset
from mctg.core.progress import log
from mctg.data.corpus import Corpus
from mctg.filling.cells import Cell
from mctg.filling.checks import CheckModels, Checks
from mctg.filling.collecting import collect
from mctg.filling.journal import Journal
from mctg.filling.writers import Caps, EndpointWriter, LocalWriter, usage
from mctg.lm.endpoint import client_library
from mctg.lm.loading import ModelRef
from mctg.methods.generator import Generator, fit_generator, read_generator
from mctg.methods.in_context import InContextSettings
from mctg.methods.recipe import Recipe
from mctg.scoring.registry import ScorerRecipe
from mctg.training.loop import Session

_NATURAL_SHARE_OF_A_STRONG_WRITER = 0.97


@dataclass(frozen=True)
class Outcome:
    usage: dict[str, int] | None
    """The requests and tokens that an endpoint has taken."""
    capped: bool


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    saved: Generator | None
    """A writer that is trained already."""
    preset: Preset
    seed: int
    device: str
    caps: Caps

    @property
    def api(self) -> InContextSettings | None:
        settings = self.recipe.typed_settings()
        return settings if isinstance(settings, InContextSettings) and settings.endpoint else None

    def check_models(self) -> CheckModels:
        preset, given = self.preset, self.preset.overrides
        if self.api:
            share = {"natural.real_share": _NATURAL_SHARE_OF_A_STRONG_WRITER}
            preset = Preset.over(preset.defaults, share, given)
        # Whoever names a backbone may be offline, or have a language that the default cannot read.
        reader = self.recipe.models["backbone"]
        if "perplexity" in given or not ("backbone" in given or self.saved):
            reader = ModelRef.resolve(preset.perplexity.model)
        encoder, natural = (
            ModelRef.resolve(preset.judge.model),
            ScorerRecipe.resolve("natural", preset),
        )
        tokens = self.recipe.generation.max_tokens
        return CheckModels(preset.judge, encoder, natural, reader, tokens)

    def check(self, table: Grid, grid: Grid, cells: Mapping[Combination, Cell]) -> None:
        """`grid` is the table's, with any new attributes."""
        name = self.recipe.method.name
        if self.caps != Caps() and not self.api:
            raise MctgError(
                f"--max-requests and --max-total-tokens limit an endpoint, and {name} runs on this "
                "machine. Leave them out, or limit its work with --tries."
            )
        if self.api:
            client_library()
        elif self.saved:
            for cell in cells:
                try:
                    self.saved.grid.combination(grid.named(cell))
                except MctgError as error:
                    raise MctgError(
                        f"The saved generator cannot write {'/'.join(cell)}, so train one on this "
                        f"table or leave that cell out with --skip. {error}"
                    ) from error
        elif grid != table and not self.recipe.method.load().reads_descriptions:
            raise MctgError(
                f"{name} learns an attribute from its rows, so it cannot write for --new. Use "
                "--method fluent, or better, --method in-context with an endpoint."
            )

    def run(
        self, corpus: Corpus, grid: Grid, cells: Mapping[Combination, Cell], folder: Path | None
    ) -> Outcome:
        """Fill `cells`. All that is trained or answered is kept in `folder`, for a later run."""
        checks = Checks(corpus, self.check_models(), bool(self.api), self.seed, self.device, folder)
        widened = replace(corpus, grid=grid)
        # The checks judge a draft better than the filter of drafts does, so each is a candidate.
        recipe = self.recipe.without_drafts()
        weights = dict(self.saved.training) if self.saved else recipe.training_identity(widened)
        trained = digest(widened.digest, weights, self.seed)
        decoding: list[object] = []
        if self.api:
            decoding = [self.api.rows_per_request, recipe.generation.model_dump()]
        if self.api and self.saved:  # Its server is no part of what it was trained with.
            decoding += [self.api.endpoint, self.api.endpoint_model]
        asked = digest(trained, decoding or recipe.decoding_identity())
        journal = Journal(folder and folder / f"answers-{asked}")
        if journal.answers:
            log.info(f"Resuming with the {len(journal.answers):,} answers kept in {folder}.")
        if self.api:
            capped = collect(cells, self.endpoint_writer(widened), checks, corpus, journal)
            return Outcome(usage(journal), capped)
        place = folder and folder / f"writer-{trained}"
        writer = LocalWriter(lambda: self._trained(recipe, widened, place), grid, self.seed)
        return Outcome(None, collect(cells, writer, checks, corpus, journal))

    def endpoint_writer(self, corpus: Corpus) -> EndpointWriter:
        assert self.api
        return EndpointWriter(corpus.real, self.api, self.recipe.generation, self.seed, self.caps)

    def _trained(self, recipe: Recipe, corpus: Corpus, place: Path | None) -> Generator:
        if self.saved:
            return self.saved.with_recipe(recipe)
        if place and place.exists():
            return read_generator(place, self.device, recipe.method).with_recipe(recipe)
        session = Session(self.seed, place and place.with_name(f"{place.name}.checkpoints"))
        generator = fit_generator(recipe, corpus, session, self.device)
        if place:
            generator.save(place)
        return generator
