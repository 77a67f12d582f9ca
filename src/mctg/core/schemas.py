"""What each kind of manifest must hold."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

Named = dict[str, str]
"""A combination, as {aspect: attribute}."""
_Object = dict[str, Any]


class Stored(BaseModel):
    model_config = ConfigDict(strict=True, protected_namespaces=())


class Stamp(Stored):
    format_version: int = Field(ge=1)
    kind: str
    key_order: dict[str, list[str]] = {}


class Manifest(Stored):
    ordered: ClassVar[tuple[str, ...]] = ()
    """Patterns for the paths of the objects whose order of keys has a meaning."""


class _OrderedManifest(Manifest):
    key_order: dict[str, list[str]]


class _StoredGrid(Stored):
    aspects: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(min_length=1)
    descriptions: dict[str, dict[str, str]]


class _StoredModel(Stored, extra="forbid"):
    name: str
    revision: str


class _StoredModels(Stored):
    backbone: _StoredModel
    encoder: _StoredModel | None = None


class _StoredSpecialTokens(Stored, extra="forbid"):
    start: int
    end: int
    ends: list[int] = Field(min_length=1)
    starts_chat: bool


class _StoredGenerator(_OrderedManifest, _StoredGrid):
    ordered = ("aspects", "state*")

    method: str
    settings: _Object
    generation: _Object
    models: _StoredModels
    special_tokens: _StoredSpecialTokens | None = None
    seen: list[Named]
    training: _Object
    state: _Object
    digests: dict[str, str]


class _StoredHeldOut(Stored):
    texts: int
    accuracy: float
    joint_accuracy: float
    per_aspect: dict[str, float]


class _StoredJudgeSettings(Stored):
    max_tokens: int = Field(ge=1)


class _StoredJudge(_OrderedManifest, _StoredGrid):
    ordered = ("aspects",)

    model: _StoredModel
    settings: _StoredJudgeSettings
    fingerprint: str
    held_out: _StoredHeldOut
    trained_on: list[str]


class _StoredJudgeResult(Stored):
    fingerprint: str
    model: str
    held_out: _StoredHeldOut | None


class _StoredJobResult(Stored):
    judge: _StoredJudgeResult | None = None
    training: _Object = {}
    seconds_per_text: float | None = None
    finished: str = ""


class _StoredJob(Manifest):
    result: _StoredJobResult
    files: dict[str, int]
    digests: dict[str, str]


class _StoredPerplexityModel(_StoredModel):
    start_token: int | None = None


class _StoredScoring(Stored):
    perplexity_model: _StoredPerplexityModel
    perplexity_shown: Literal["perplexity", "corpus_perplexity"]
    generation: _Object


class _StoredDataset(_StoredGrid):
    digest: str
    generator_texts: int
    judge_texts: int
    judge_job: str


class _StoredMethod(Stored):
    method: str
    settings: _Object = {}
    generation: _Object = {}
    models: _StoredModels | None = None
    key: str = ""


class _StoredSplit(Stored):
    protocol: Literal["original", "hold-out", "acd", "few-shot"]
    index: int
    seen: list[Named] = Field(min_length=1)
    unseen: list[Named]
    divergence: float
    optimal: bool


class _StoredCell(Stored):
    dataset: str
    method: str
    seed: int
    split: _StoredSplit
    job: str
    scorers: dict[str, str]
    notes: list[str]


class _StoredRun(_OrderedManifest):
    ordered = ("datasets", "datasets/*/aspects", "methods", "scorers")

    preset: str
    scoring: _StoredScoring
    datasets: dict[str, _StoredDataset]
    methods: dict[str, _StoredMethod]
    scorers: dict[str, _Object]
    revisions: dict[str, str]
    cells: list[_StoredCell]

    @model_validator(mode="after")
    def _cells_fit(self) -> "_StoredRun":
        for number, cell in enumerate(self.cells):
            for name, table in (("dataset", self.datasets), ("method", self.methods)):
                if getattr(cell, name) not in table:
                    raise ValueError(f"the field cells.{number}.{name} is not among its {name}s")
            aspects = self.datasets[cell.dataset].aspects
            for named in (*cell.split.seen, *cell.split.unseen):
                if named.keys() != aspects.keys() or any(named[a] not in aspects[a] for a in named):
                    raise ValueError(f"the field cells.{number}.split does not fit the aspects")
        return self


class _StoredItem(Stored, extra="forbid"):
    dataset: str
    method: str
    protocol: str
    index: int
    seed: int
    side: str
    attributes: Named
    text: str


class _StoredAnswer(Stored, extra="forbid"):
    rater: str
    id: str
    aspect: str | None
    answer: str


class _StoredRatings(Manifest):
    key: dict[str, _StoredItem]
    answers: list[_StoredAnswer]


MANIFESTS: dict[str, type[Manifest]] = {
    "generator": _StoredGenerator,
    "judge": _StoredJudge,
    "job": _StoredJob,
    "run": _StoredRun,
    "ratings": _StoredRatings,
}


def first_fault(error: ValidationError) -> str:
    """The first thing that is wrong, as a clause that names its field."""
    fault = error.errors()[0]
    field = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"the field {field} is missing"
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    reason = fault["msg"].partition(" or instance of")[0]
    subject = f"the field {field}" if field else "its content"
    return f"{subject} is wrong ({reason[0].lower()}{reason[1:]})"
