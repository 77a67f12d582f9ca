"""Rows from bundles, held to the data, splits and counts of the run that they join."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mctg.benchmark.imported import sampled, shortfall
from mctg.bundles.file import Bundle, StoredTrial
from mctg.bundles.real_text import restored
from mctg.core.grid import Combination
from mctg.core.hashing import digest
from mctg.core.jobs import StoredFiles
from mctg.core.settings import GenerationSettings
from mctg.data.dataset import Dataset
from mctg.data.similarity import find_copies
from mctg.protocols.split import Split
from mctg.scoring.contract import Reference

_CHANCE_COPIES = 0.1
"""The share of texts that may repeat a real one which their method never met."""


@dataclass(frozen=True)
class JoinedTexts:
    seed: int
    rows: Sequence[tuple[Combination, str]]
    record: Mapping[str, Any]
    known: Mapping[str, StoredFiles]
    """The scores that still hold, by the name of all that they depend on."""
    unranked: str


@dataclass
class JoinedRow:
    about: Mapping[str, Any]
    trials: list[tuple[Bundle, StoredTrial]] = field(default_factory=list)

    def on(
        self,
        dataset: Dataset,
        split: Split,
        wanted: Mapping[Combination, int],
        against: Reference,
        generation: GenerationSettings,
    ) -> Iterator[JoinedTexts]:
        """Its trials that trained on the very rows which this split shows."""
        for bundle, trial in self.trials:
            if _place(bundle, trial)[:-1] != (
                dataset.generator_text.digest,
                *_side(split.to_json()),
            ):
                continue
            asked = (split.grid.combination(line["attributes"]) for line in trial.lines)
            given = list(zip(asked, restored(trial.lines, dataset)))
            rows, bases = sampled(given, wanted), trial.cell["scorers"].items()
            known = {basis: trial.values(k) for k, basis in bases} if rows == given else {}
            theirs = self.about.get("generation") or bundle.manifest["scoring"]["generation"]
            unranked = _unlike(theirs, generation) or shortfall(bundle.name, rows, wanted)
            hidden = [*against.withheld.texts, *against.real.texts]
            copies = sum(find_copies((text for _, text in rows), hidden))
            if copies > _CHANCE_COPIES * len(rows):
                unranked = f"{copies} of its texts copy real ones that are withheld from training."
            record = {k: v for k, v in trial.cell["record"].items() if k != "judge"}
            yield JoinedTexts(trial.cell["seed"], rows, record, known, unranked)


def joined_rows(
    bundles: Iterable[Bundle],
    taken: Collection[str],
    seeds: Collection[int] | None = None,
    suffix: str = "",
) -> dict[str, JoinedRow]:
    """By label. Bundles that have other trials of one method make one row. A label that is `taken`,
    or is another method's, gains `suffix` or its bundle's name."""
    rows: dict[str, JoinedRow] = {}
    for bundle in bundles:
        for label, about in bundle.manifest["methods"].items():
            own = [trial for trial in bundle.trials if trial.cell["method"] == label]
            own = [trial for trial in own if seeds is None or trial.cell["seed"] in seeds]
            key = digest(about.get("key"), [trial.cell["code"] for trial in own[:1]], "joined")
            places, name = {_place(bundle, trial) for trial in own}, label
            while name in taken or (name in rows and not _continues(rows[name], key, places)):
                name += f" ({suffix or Path(bundle.name).stem})"
            if own:
                row = JoinedRow({**about, "key": key, "bundle": suffix or bundle.name})
                rows.setdefault(name, row).trials.extend((bundle, trial) for trial in own)
    return rows


def _continues(row: JoinedRow, key: str, places: Collection[object]) -> bool:
    return row.about["key"] == key and not any(_place(*one) in places for one in row.trials)


def _place(bundle: Bundle, trial: StoredTrial) -> tuple[object, ...]:
    data = bundle.manifest["datasets"][trial.cell["dataset"]]["digest"]
    return data, *_side(trial.cell["split"]), trial.cell["seed"]


def _side(split: Mapping[str, Any]) -> tuple[str, frozenset[str]]:
    return split["protocol"], frozenset(map(digest, split["seen"]))


def _unlike(theirs: Mapping[str, Any], ours: GenerationSettings) -> str:
    for name, value in ours.model_dump(mode="json", include={"max_tokens", "openings"}).items():
        if theirs.get(name) != value:
            return f"It was written with another generation.{name} than this run has."
    return ""
