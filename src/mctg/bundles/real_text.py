"""A method may copy a real text, and a bundle holds none. So it has the digest of such a text, by
which whoever has the data finds it again."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from mctg.core.hashing import digest
from mctg.data.corpus import canonical
from mctg.data.dataset import Dataset
from mctg.data.similarity import find_copies

WITHHELD = "[a copy of a real text]"

Line = Mapping[str, Any]


def withheld(lines: Sequence[Line], dataset: Dataset | None) -> list[Line]:
    found = find_copies((line["text"] for line in lines), _real(dataset) if dataset else ())
    return [
        {**line, "text": WITHHELD, "real": _mark(canonical(line["text"]))}
        if copied or line["copy"]
        else line
        for line, copied in zip(lines, found)
    ]


def restored(lines: Sequence[Line], dataset: Dataset) -> list[str]:
    """The texts. A copy takes its original's capitals and spacing, and is blank if it has none."""
    marks = defaultdict(set)
    for line in lines:
        if real := line.get("real"):
            marks[real["length"]].add(real["digest"])
    found = {}
    for text in _real(dataset) if marks else ():
        whole, spaced = canonical(text), " ".join(text.split())
        for length, wanted in marks.items():
            if length <= len(whole) and (mark := digest(whole[:length])) in wanted:
                found[mark] = spaced[:length] if len(spaced) == len(whole) else whole[:length]
    return [
        found.get(line["real"]["digest"], "") if line.get("real") else line["text"]
        for line in lines
    ]


def _mark(text: str) -> dict[str, Any]:
    return {"digest": digest(text), "length": len(text)}


def _real(dataset: Dataset) -> list[str]:
    return [*dataset.generator_text.texts, *dataset.judge_text.texts]
