"""Tell which labels are the same, however they are written."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal

from mctg.data.cells import NotText, is_list

_SEPARATOR = re.compile(r"\s*[|;]\s*|, |(?<=\D),(?=\D)")
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
# A leading zero makes a code, such as 007.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)([.,]\d+)?|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_MAY_BE_MISSING = {"NA", "N/A", "n/a", "NULL", "Null", "null", "None", "nan", "nil", "?", "."}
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
    numbers = _numbers(set(map(attribute_key, tidy)))

    def key(label: str) -> object:
        return numbers.get(attribute_key(label), attribute_key(label))

    best = {key(n): n for n in sorted(tidy, key=lambda n: (n.lstrip("-").isdecimal(), tidy[n], n))}
    return {label: best[key(label)] for label in counts if attribute_key(label)}


def _numbers(keys: Set[str]) -> dict[str, Decimal]:
    """The value of each label that is a number. The other labels settle whether `1.000` is a
    thousand, and whether `3.10` comes after `3.9`, as a version or a heading does."""
    large = any(re.fullmatch(r"-?[1-9]\d+", key) for key in keys)
    values = {}
    for key in filter(_NUMBER.fullmatch, keys):
        if large and _THOUSANDS.fullmatch(key):
            values[key] = Decimal(re.sub("[.,]", "", key))
        elif not (re.fullmatch(r"[1-9]\d*\.10", key) and f"{key[:-2]}9" in keys):
            values[key] = Decimal(key.replace(",", "."))
    return values


def doubtful_words(labels: Iterable[str]) -> list[str]:
    """The labels that some tools write for a missing value, and that others mean."""
    return sorted(_MAY_BE_MISSING.intersection(label.strip() for label in set(labels)))


def list_among(spelt: Mapping[str, str]) -> str | None:
    """A label that lists several others, if there is one. A comma alone does not show that."""
    keys = set(map(attribute_key, spelt))
    for label, name in spelt.items():
        items = attribute_key(label).split("|")
        reordered = label_key(label) != label_key(name)
        if len(items) > 1 and ("|" in name or reordered or keys.issuperset(items)):
            return name
    return None


def _tidy(label: str) -> str:
    # In a text file, [1, 5] may be an interval.
    if is_list(label) and (isinstance(label, NotText) or not re.match(r"\s*\[[-\d]", label)):
        label = "|".join(map("".join, _ITEM.findall(label)))
    return " ".join(label.split())
