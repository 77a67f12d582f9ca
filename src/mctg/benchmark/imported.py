"""Texts from another tool, held to what the run asks of its own methods."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mctg.core.errors import MctgError
from mctg.core.grid import Combination
from mctg.core.hashing import digest
from mctg.data.dataset import Dataset
from mctg.data.generated_texts import read_beside, same_texts
from mctg.data.similarity import find_copies
from mctg.lm.models import ModelRef
from mctg.methods.references import cut_to
from mctg.protocols.split import Split
from mctg.scoring.contract import Reference

Rows = Sequence[tuple[Combination, str]]

_HOW_MANY = (
    "Write what `mctg split --export` asks for under the run's settings, or lower "
    "generation.texts_per_side."
)


@dataclass(frozen=True)
class Imported:
    rows: Rows
    warnings: Sequence[str]
    copied: Sequence[str]
    """Those of the texts that repeat a real one which their method should never have met."""
    unranked: str
    """Why they cannot be ranked among the run's rows, if so."""


@dataclass
class ImportedRow:
    """`pattern` is the path of its files, with a field for whatever parts them."""

    label: str
    pattern: str
    tokenizer: ModelRef
    _read: list[tuple[str, list[str]]] = field(default_factory=list)

    def trial(
        self,
        dataset: Dataset,
        split: Split,
        seed: int,
        wanted: Mapping[Combination, int],
        against: Reference,
    ) -> Imported:
        place = {"protocol": split.protocol, "index": split.index, "seed": seed}
        fields = {"dataset": dataset.name, **place}
        path = re.sub(r"\{(\w+)\}", lambda m: str(fields.get(m[1], m[0])), self.pattern)
        texts, attributes = read_beside(path, split.grid, dataset.file_options)
        self._check_new(path, texts)
        given = [(split.grid.combination(asked), text) for asked, text in zip(attributes, texts)]
        whole = sampled(given, wanted)
        unranked = shortfall(path, whole, wanted)
        rows = cut_to(against.max_tokens, self.tokenizer, whole)
        hidden = [*against.withheld.texts, *against.real.texts]
        copies = (find_copies((text for _, text in some), hidden) for some in (whole, rows))
        copied = [text for (_, text), *found in zip(rows, *copies) if any(found)]
        counts = {
            "are more than the run asks for, and are left out": len(given) - len(whole),
            f"are cut to {against.max_tokens} tokens": sum(a != b for a, b in zip(whole, rows)),
            "copy real texts that are withheld from training, and count as copies": len(copied),
        }
        said = [f"{self.label}: {n} text(s) of {path} {what}." for what, n in counts.items() if n]
        return Imported(rows, said, copied, unranked)

    def _check_new(self, path: str, texts: list[str]) -> None:
        for earlier, others in self._read:
            if earlier == path:
                raise MctgError(
                    f"{path} would stand for several trainings of {self.label}. Give a file for "
                    "each, with {dataset}, {protocol}, {index} and {seed} in the name as needed."
                )
            if same_texts(texts, others):
                raise MctgError(
                    f"{path} has the same texts as {earlier}, so it is not another training of "
                    f"{self.label}. Write each file anew, or ask for fewer seeds and splits."
                )
        self._read.append((path, texts))


def sampled(rows: Rows, wanted: Mapping[Combination, int]) -> Rows:
    """A draw, since a file may be sorted with its best texts first."""
    cells = defaultdict(list)
    for place in sorted(range(len(rows)), key=digest):
        cells[rows[place][0]].append(place)
    return [rows[place] for place in sorted(p for c, n in wanted.items() for p in cells[c][:n])]


def shortfall(path: str, rows: Rows, wanted: Mapping[Combination, int]) -> str:
    """Fewer texts have fewer duplicates, so they are not comparable. They can still be shown, if
    every combination that is short has equally many."""
    counts = Counter(combination for combination, _ in rows)
    if not (short := [cell for cell, count in wanted.items() if counts[cell] < count]):
        return ""
    thinnest = min(short, key=counts.__getitem__)
    said = (
        f"{path} has {counts[thinnest] or 'no'} text(s) for {'/'.join(thinnest)}, where the run "
        f"asks for {wanted[thinnest]}. {_HOW_MANY}"
    )
    if any(counts[cell] != min(count, counts[thinnest] or 1) for cell, count in wanted.items()):
        raise MctgError(said)
    return said
