"""What each kind of manifest must hold, in every format version."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

Named = dict[str, str]
"""A combination, as {aspect: attribute}."""
Table = dict[str, Any]


class Stored(BaseModel):
    model_config = ConfigDict(strict=True, protected_namespaces=())


class Manifest(Stored):
    ordered: ClassVar[tuple[str, ...]] = ()
    """Patterns for the paths of the objects whose order of keys has a meaning."""
    since_version_2: ClassVar[tuple[str, ...]] = ()

    format_version: int = Field(ge=1)
    kind: str
    key_order: dict[str, list[str]] = {}

    @model_validator(mode="after")
    def _has_later_fields(self) -> "Manifest":
        for name in self.since_version_2 if self.format_version >= 2 else ():
            if name not in self.model_fields_set:
                raise ValueError(f"the field {name} is missing")
        return self


class _Grid(Stored):
    aspects: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(min_length=1)
    descriptions: dict[str, dict[str, str]]


class _Model(Stored, extra="forbid"):
    name: str
    revision: str


class _Models(Stored):
    backbone: _Model
    encoder: _Model | None = None


class _SpecialTokens(Stored, extra="forbid"):
    start: int
    end: int
    ends: list[int] = Field(min_length=1)
    starts_chat: bool


class _Generator(Manifest, _Grid):
    ordered = ("aspects", "state*")
    since_version_2 = ("key_order", "digests")

    method: str
    settings: Table
    generation: Table
    models: _Models
    special_tokens: _SpecialTokens | None = None
    seen: list[Named]
    training: Table
    state: Table
    digests: dict[str, str] = {}


class _HeldOut(Stored):
    texts: int
    accuracy: float
    joint_accuracy: float
    per_aspect: dict[str, float]


class _JudgeSettings(Stored):
    max_tokens: int = Field(ge=1)


class _Judge(Manifest, _Grid):
    ordered = ("aspects",)
    since_version_2 = ("key_order",)

    model: _Model
    settings: _JudgeSettings
    fingerprint: str
    held_out: _HeldOut
    trained_on: list[str]


class _JudgeResult(Stored):
    fingerprint: str
    model: str
    held_out: _HeldOut | None


class _JobResult(Stored):
    judge: _JudgeResult | None = None
    training: Table = {}
    seconds_per_text: float | None = None
    finished: str = ""


class _Job(Manifest):
    since_version_2 = ("digests",)

    result: _JobResult
    files: dict[str, int]
    digests: dict[str, str] = {}


class _PerplexityModel(_Model):
    start_token: int | None = None


class _Scoring(Stored):
    perplexity_model: _PerplexityModel
    perplexity_shown: Literal["perplexity", "corpus_perplexity"]
    generation: Table


class _Dataset(_Grid):
    digest: str
    generator_texts: int
    judge_texts: int
    judge_job: str


class _Method(Stored):
    method: str
    settings: Table = {}
    generation: Table = {}
    models: _Models | None = None
    key: str = ""


class _Split(Stored):
    protocol: Literal["original", "hold-out", "acd", "few-shot"]
    index: int
    seen: list[Named] = Field(min_length=1)
    unseen: list[Named]
    divergence: float
    optimal: bool


class _Cell(Stored):
    dataset: str
    method: str
    seed: int
    split: _Split
    job: str
    scorers: dict[str, str] = {}
    notes: list[str]


class _Run(Manifest):
    ordered = ("datasets", "datasets/*/aspects", "methods", "scorers")
    since_version_2 = ("key_order", "scorers", "revisions")

    preset: str
    scoring: _Scoring
    datasets: dict[str, _Dataset]
    methods: dict[str, _Method]
    scorers: dict[str, Table] = {}
    revisions: dict[str, str] = {}
    cells: list[_Cell]

    @model_validator(mode="after")
    def _cells_fit(self) -> "_Run":
        for number, cell in enumerate(self.cells):
            for name, table in (("dataset", self.datasets), ("method", self.methods)):
                if getattr(cell, name) not in table:
                    raise ValueError(f"the field cells.{number}.{name} is not among its {name}s")
            aspects = self.datasets[cell.dataset].aspects
            for named in (*cell.split.seen, *cell.split.unseen):
                if named.keys() != aspects.keys() or any(named[a] not in aspects[a] for a in named):
                    raise ValueError(f"the field cells.{number}.split does not fit the aspects")
        return self


class _Item(Stored, extra="forbid"):
    dataset: str
    method: str
    protocol: str
    index: int
    seed: int
    side: str
    attributes: Named
    text: str


class _Answer(Stored, extra="forbid"):
    rater: str
    id: str
    aspect: str | None
    answer: str


class _Ratings(Manifest):
    key: dict[str, _Item]
    answers: list[_Answer]


MANIFESTS: dict[str, type[Manifest]] = {
    "generator": _Generator,
    "judge": _Judge,
    "job": _Job,
    "run": _Run,
    "ratings": _Ratings,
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
