"""Tell which labels are the same, however they are written."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

from mctg.data.cells import NotText, Typed, is_list

_SEPARATOR = re.compile(r"\s*[|;]\s*|, |(?<=\D),(?=\D)")
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")


def label_key(label: str) -> str:
    """The form in which two labels count as the same: `Yes ` is `yes`, and `1.0` is `1`."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if re.fullmatch(r"-?\d(\.\d+)?e\+\d\d", key) and float(key).is_integer():
        return str(int(float(key)))
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", key)


def attribute_key(label: str) -> str:
    """As `label_key`, and neither a full stop after a word nor the order of a list counts: `b|a.`
    and `['a', 'b']` are `a|b`."""
    key = _FULL_STOP.sub("", label_key(_tidy(label)))
    return "|".join(sorted(_SEPARATOR.split(key)))


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each non-empty label as written, the commonest way that it is written."""
    counts = Counter(labels)
    tidy: Counter[str] = Counter()
    for label, count in counts.items():
        whole_number = re.fullmatch(r"-?\d+", label_key(label))
        tidy[label_key(label) if whole_number else _tidy(label)] += count
    best = {attribute_key(name): name for name in sorted(tidy, key=lambda n: (tidy[n], n))}
    return {label: best[key] for label in counts if (key := attribute_key(label))}


def list_among(spelt: Mapping[str, str]) -> str | None:
    """A label that lists several others, if there is one. A comma alone does not show that."""
    keys = set(map(attribute_key, spelt))
    for label, name in spelt.items():
        items = attribute_key(label).split("|")
        reordered = label_key(label) != label_key(name)
        if len(items) > 1 and ("|" in name or reordered or keys.issuperset(items)):
            return name
    return None


def written_forms(labels: Iterable[str], attributes: Iterable[str]) -> dict[str, object]:
    """For each attribute, the commonest cell that stands for it, with its own type."""
    cells = {attribute_key(cell): cell for cell, _ in reversed(Counter(labels).most_common())}
    found = {attribute: cells[attribute_key(attribute)] for attribute in attributes}
    return {a: cell.value if isinstance(cell, Typed) else cell.strip() for a, cell in found.items()}


def _tidy(label: str) -> str:
    # In a text file, [1, 5] may be an interval.
    if is_list(label) and (isinstance(label, NotText) or not re.match(r"\s*\[[-\d]", label)):
        label = "|".join(map("".join, _ITEM.findall(label)))
    return " ".join(label.split())
