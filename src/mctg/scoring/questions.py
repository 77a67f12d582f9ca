"""What a person or a chat model is asked about a text, and what their answers mean."""

from collections.abc import Mapping
from dataclasses import dataclass

from mctg.core.grid import Grid
from mctg.data.labels import label_key

YES, NO, UNCLEAR = "yes", "no", "unclear"
WHAT_SENSE_IS = (
    "Answer yes if the text is coherent, so that a person could have written it and meant it. "
    "Answer no if it repeats itself, contradicts itself, is garbled, is a mere fragment, or has "
    "details that do not fit together. Do not count against it: its capitals and spacing, slips of "
    "spelling or grammar that people make, placeholders such as _num_, names that you do not know, "
    "or that a long text is cut off at its end."
)

_SYNONYMS = (
    (YES, "y", "true", "t", "1"),
    (NO, "n", "false", "f", "0"),
    (UNCLEAR, "?", "unsure"),
)
_SHORTEST_START = 3


@dataclass(frozen=True)
class RatingQuestion:
    """`choices` maps each answer, as it is stored, to the words that raters see. The question of
    sense has no `aspect`."""

    aspect: str | None
    choices: Mapping[str, str]

    @property
    def name(self) -> str:
        return self.aspect or "Could a person have written it?"

    @property
    def header(self) -> str:
        return f"{self.name} ({' / '.join(self.choices.values())})"

    def understand(self, cell: str) -> str | None:
        """The choice that a cell names: in full, by a synonym, or by a start that fits no other."""
        typed = label_key(cell)
        spelt = {label_key(words): choice for choice, words in self.choices.items()}
        spelt |= {label_key(choice): choice for choice in self.choices}
        typed = typed if typed in spelt else typed.removesuffix(".")
        if typed in spelt:
            return spelt[typed]
        # Only words have synonyms: among one to five stars, "yes" does not mean 1.
        words = {w: choice for w, choice in spelt.items() if w.isalpha() and len(w) > 1}
        meant = {words[w] for same in _SYNONYMS if typed in same for w in same if w in words}
        if not meant and typed.isalpha() and len(typed) >= _SHORTEST_START:
            meant = {choice for w, choice in spelt.items() if w.startswith(typed)}
        return meant.pop() if len(meant) == 1 else None


def questions(grid: Grid) -> list[RatingQuestion]:
    asked = [RatingQuestion(None, {YES: YES, NO: NO})]
    for aspect, attributes in grid.aspects.items():
        choices = {attribute: grid.word(aspect, attribute) for attribute in attributes}
        if len(set(map(label_key, choices.values()))) < len(choices):
            choices = {attribute: attribute for attribute in attributes}
        if UNCLEAR not in map(label_key, [*choices, *choices.values()]):
            choices[UNCLEAR] = UNCLEAR
        asked.append(RatingQuestion(aspect, choices))
    return asked
