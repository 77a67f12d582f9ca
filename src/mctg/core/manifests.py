"""Stored JSON: stamped with its kind and version, upgraded and checked when it is read, and proof
against a tool that reorders its keys."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from mctg.core.errors import MctgError
from mctg.core.hashing import digest_files
from mctg.core.migrations import upgraded
from mctg.core.storage import FORMAT_VERSION, MANIFEST, DamagedFileError, write_text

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
    code: dict[str, str] = {}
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
    code: dict[str, str] = {}
    bases: dict[str, str] = {}
    unranked: str = ""
    notes: list[str]


class _StoredSetup(Stored):
    data: _Object
    judge: str | None
    options: dict[str, _Object]


class _StoredSuite(Stored):
    name: str
    version: int


class _StoredRun(_OrderedManifest):
    ordered = ("datasets", "datasets/*/aspects", "methods", "scorers")

    preset: str
    scoring: _StoredScoring
    datasets: dict[str, _StoredDataset]
    methods: dict[str, _StoredMethod]
    scorers: dict[str, _Object]
    revisions: dict[str, str]
    setups: dict[str, _StoredSetup]
    suite: _StoredSuite | None = None
    cells: Sequence[_StoredCell]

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


class _StoredOutcome(_StoredJobResult):
    judge: _StoredJudgeResult


class _StoredTrial(_StoredCell):
    record: _StoredOutcome
    per_side: dict[str, dict[str, _Object]]


class StoredBundle(_StoredRun):
    versions: dict[str, str]
    cells: Sequence[_StoredTrial] = Field(min_length=1)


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
    "bundle": StoredBundle,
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


def write_manifest(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_text(folder / MANIFEST, manifest_text(kind, content))


def manifest_text(kind: str, content: Mapping[str, Any]) -> str:
    content = json.loads(json.dumps(content))
    if patterns := MANIFESTS[kind].ordered:
        ordered = (o for o in _objects(content) if any(fnmatchcase(o[0], p) for p in patterns))
        content = {**content, "key_order": {place: list(found) for place, found in ordered}}
    return _stamped(kind, content)


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise MctgError(f"{folder} is not a {kind} folder: it has no {MANIFEST}. Check the path.")
    return read_stored(folder / MANIFEST, kind, MANIFESTS[kind])


def write_stored(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_text(path, _stamped(kind, content))


def _stamped(kind: str, content: Mapping[str, Any]) -> str:
    stamped = {"format_version": FORMAT_VERSION, "kind": kind, **content}
    return json.dumps(stamped, indent=1, ensure_ascii=False) + "\n"


def read_stored(
    path: Path, kind: str, schema: type[BaseModel], packed: bytes | None = None
) -> dict[str, Any]:
    """`packed` is the JSON, where `path` is an archive that holds it."""
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes() if packed is None else packed)
        stamp = Stamp.model_validate(stored)
        if stamp.format_version > FORMAT_VERSION:
            raise MctgError(
                f"{path} has format version {stamp.format_version}, newer than this mctg reads "
                f"({FORMAT_VERSION}). Upgrade mctg."
            )
        if stamp.kind != kind:
            raise MctgError(
                f"{path} holds a {stamp.kind}, not a {kind}, as the field kind in it says. "
                "Check the path."
            )
        with suppress(LookupError, TypeError, AttributeError):  # The schema names what is wrong.
            stored = upgraded(stored, path)
        schema.model_validate(stored)
    except ValidationError as error:
        raise DamagedFileError(path, first_fault(error)) from error
    except ValueError as error:
        raise DamagedFileError(path) from error
    for place, found in list(_objects(stored)):
        order = stamp.key_order.get(place, [])
        if place in stamp.key_order and sorted(order) != sorted(found):
            raise DamagedFileError(path, f"the field {place} has other keys than key_order lists")
        for key in order:
            found[key] = found.pop(key)
    return stored


def digests_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The digest of each of these files that the folder has."""
    return {name: digest_files([folder / name]) for name in names if (folder / name).is_file()}


def check_digests(folder: Path, recorded: Mapping[str, str], names: Iterable[str] = ()) -> None:
    """Refuse a recorded file that has changed, and any of `names` that was not recorded."""
    found = digests_of(folder, {*recorded, *names})
    for name in sorted({*recorded, *found}):
        if name not in found:
            raise DamagedFileError(folder / name, "it is missing")
        if found[name] != recorded.get(name):
            raise DamagedFileError(
                folder / name,
                f"it does not match its digest in {MANIFEST}, so it was cut short, altered or "
                "taken from another folder",
            )


def _objects(value: Any, place: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Every object within `value`, with its path, escaped as in a JSON pointer."""
    if isinstance(value, dict):
        yield place.removesuffix("/"), value
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            step = str(key).replace("~", "~0").replace("/", "~1")
            yield from _objects(inner, f"{place}{step}/")
