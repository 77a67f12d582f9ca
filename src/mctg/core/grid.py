"""Aspects, their attributes, and the combinations that they form."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from mctg.core.errors import MctgError, unknown

Combination = tuple[str, ...]
"""One attribute from each aspect, in the grid's order of aspects."""

MAX_COMBINATIONS = 100_000

T = TypeVar("T")


def distance(one: Sequence[str], other: Sequence[str]) -> int:
    """The number of aspects in which two combinations differ."""
    return sum(map(str.__ne__, one, other))


def by_nearness(cell: Sequence[str], cells: Iterable[Combination]) -> list[Combination]:
    """`cells`, from the nearest on. Those that are as near as each other keep their order."""
    return sorted(cells, key=lambda other: distance(cell, other))


def nearest(cell: Sequence[str], cells: Iterable[Combination]) -> list[Combination]:
    """All of `cells` that differ from this one in the fewest aspects."""
    ranked = by_nearness(cell, cells)
    return [other for other in ranked if distance(cell, other) == distance(cell, ranked[0])]


def by_turns(groups: Iterable[Iterable[T]]) -> list[T]:
    """The first item of each group, then the second of each, and so on."""
    return [item for turn in itertools.zip_longest(*groups) for item in turn if item is not None]


def match_name(what: str, name: object, choices: Iterable[str]) -> str:
    """The choice that `name` spells, whatever its letter case and outer spaces."""
    names, wanted = list(choices), str(name).strip()
    if wanted in names:
        return wanted
    for choice in names:
        if choice.casefold() == wanted.casefold():
            return choice
    raise unknown(what, wanted, names)


@dataclass(frozen=True)
class Grid:
    """Every aspect with its attributes, and plain words for any obscure attribute."""

    aspects: Mapping[str, tuple[str, ...]]
    descriptions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_size(self.shape)

    @classmethod
    def from_shape(cls, shape: str) -> "Grid":
        """A grid such as `2x2x5`, with aspects a, b, c and attributes a0, a1, b0 ..."""
        parts = shape.lower().replace("\N{MULTIPLICATION SIGN}", "x").split("x")
        if not all(part.strip().isdecimal() and int(part) >= 2 for part in parts):
            raise MctgError(
                f"Cannot read the shape {shape!r}. Give each aspect's number of attributes, "
                "2 or more, as in 2x2x5x2."
            )
        sizes = tuple(map(int, parts))
        _check_size(sizes)
        names = [chr(ord("a") + i) for i in range(len(sizes))]
        return cls({a: tuple(f"{a}{i}" for i in range(n)) for a, n in zip(names, sizes)})

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(attributes) for attributes in self.aspects.values())

    def combinations(self) -> list[Combination]:
        return list(itertools.product(*self.aspects.values()))

    def indices(self, combination: Combination) -> tuple[int, ...]:
        """Each attribute's place within its own aspect."""
        return tuple(names.index(a) for names, a in zip(self.aspects.values(), combination))

    def attribute_ids(self, combination: Combination) -> tuple[int, ...]:
        """Each attribute's place among the attributes of all aspects, laid end to end."""
        offsets = itertools.accumulate(self.shape, initial=0)
        return tuple(offset + i for offset, i in zip(offsets, self.indices(combination)))

    def attributes(self) -> list[tuple[str, str]]:
        """Every (aspect, attribute), in the order of `attribute_ids`."""
        return [(aspect, a) for aspect, names in self.aspects.items() for a in names]

    def word(self, aspect: str, attribute: str) -> str:
        """What to call an attribute in front of a language model."""
        return self.descriptions.get(aspect, {}).get(attribute, attribute)

    def words(self, combination: Combination) -> list[str]:
        return [self.word(aspect, a) for aspect, a in zip(self.aspects, combination)]

    def named(self, combination: Combination) -> dict[str, str]:
        return dict(zip(self.aspects, combination, strict=True))

    def resolve(self, attributes: Mapping[str, Any]) -> dict[str, str]:
        """A user's {aspect: attribute}, in this grid's spelling."""
        resolved = {}
        for name, value in attributes.items():
            aspect = match_name("aspect", name, self.aspects)
            resolved[aspect] = match_name(f"{aspect} attribute", value, self.aspects[aspect])
        return resolved

    def combination(self, attributes: Mapping[str, Any]) -> Combination:
        """The combination that a user's {aspect: attribute} names in full."""
        resolved = self.resolve(attributes)
        for aspect, names in self.aspects.items():
            if aspect not in resolved:
                raise MctgError(f"No attribute given for {aspect}. Add one of: {', '.join(names)}.")
        return tuple(resolved[aspect] for aspect in self.aspects)

    def describe(self, descriptions: Mapping[str, Mapping[str, str]]) -> "Grid":
        """This grid, with words for attributes: {aspect: {attribute: words}}."""
        merged = {aspect: dict(words) for aspect, words in self.descriptions.items()}
        for name, entries in descriptions.items():
            for label, words in entries.items():
                [(aspect, attribute)] = self.resolve({name: label}).items()
                if not words.strip():
                    raise MctgError(f"The description of {aspect}={attribute} is empty. Add words.")
                merged.setdefault(aspect, {})[attribute] = words.strip()
        return replace(self, descriptions=merged)

    def to_json(self) -> dict[str, Any]:
        return {
            "aspects": {aspect: list(names) for aspect, names in self.aspects.items()},
            "descriptions": {aspect: dict(words) for aspect, words in self.descriptions.items()},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Grid":
        aspects = {aspect: tuple(names) for aspect, names in stored["aspects"].items()}
        return cls(aspects, stored["descriptions"])


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_COMBINATIONS:
        raise MctgError(
            f"The aspects form {math.prod(shape):,} combinations ({'x'.join(map(str, shape))}); "
            f"the limit is {MAX_COMBINATIONS:,}. Choose fewer aspects with --aspect."
        )
