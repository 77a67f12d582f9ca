"""What a chat model is asked. Each request shows other real rows and suggests another angle."""

import json
import math
import random
from collections.abc import Sequence
from functools import cached_property

from mctg.core.grid import Combination, by_nearness, by_turns
from mctg.core.hashing import derive_seed
from mctg.data.corpus import Corpus

_LONGEST_EXAMPLE = 1500  # Characters.
_ANGLES = (
    "Cover the things that such texts most often say.",
    "Bring in subjects that suit these labels and that no example mentions.",
    "Give each text concrete details of its own, such as names, places or numbers.",
    "Write as many different people would, from terse to talkative.",
    "Let the labels show through what is said, without naming them.",
    "Think of less common situations that still clearly have these labels.",
    "Begin each text differently, and vary the structure of the sentences.",
    "Make some texts as short as the shortest examples, and others as long as the longest.",
)


class Prompts:
    def __init__(self, corpus: Corpus, shots: int, seed: int) -> None:
        self.corpus, self.grid, self.shots, self.seed = corpus, corpus.grid, shots, seed

    def prompt(self, wanted: Combination, turn: int, count: int, share: float = 1) -> str:
        """The `turn`-th request for `count` texts of a cell, with a `share` of its examples."""
        angles = random.Random(derive_seed(self.seed, wanted)).sample(_ANGLES, len(_ANGLES))
        shown = self.examples(wanted, turn, share)
        blocks = [
            "\n".join([self._labels(cell), *(self._quoted(text) for text in texts)])
            for cell, texts in shown.items()
        ]
        opening = "You are adding rows to a table of labelled texts."
        return "\n\n".join(
            [
                f"{opening} Here are real rows, under their labels." if blocks else opening,
                *blocks,
                f"Write {count} new text{'s' if count > 1 else ''} with exactly these labels:\n"
                + self._labels(wanted),
                "Every text must fit every one of those labels, and read like a real row in its "
                "language, voice, length and spelling. Do not copy or merely reword an example. "
                f"{angles[turn % len(angles)]} "
                "Write every detail out, with no placeholder to fill in. "
                'Reply with JSON in the form {"texts": ["...", "..."]} and nothing else.',
            ]
        )

    def examples(
        self, wanted: Combination, turn: int, share: float = 1
    ) -> dict[Combination, list[str]]:
        """The cell's own rows, and those of the nearest cells with each of its attributes, fill
        most of the places. The nearest cell comes last."""
        rng = random.Random(derive_seed(self.seed, wanted, turn))
        cells = by_nearness(wanted, rng.sample(self.corpus.cells, len(self.corpus.cells)))
        carriers = [
            [cell for cell in cells if cell[i] == attribute and cell != wanted]
            for i, attribute in enumerate(wanted)
        ]
        own = [wanted] if wanted in self._rows else []
        near = list(dict.fromkeys([*own, *by_turns(carriers), *cells]))[
            : 2 * len(wanted) + len(own)
        ]
        drawn = {c: rng.sample(self._rows[c], min(self.shots, len(self._rows[c]))) for c in near}
        rows = set(by_turns(drawn.values())[: math.ceil(share * self.shots)])
        shown = {c: [self.corpus.texts[r] for r in drawn[c] if r in rows] for c in reversed(near)}
        return {cell: texts for cell, texts in shown.items() if texts}

    @cached_property
    def _rows(self) -> dict[Combination, list[int]]:
        return self.corpus.rows_by_combination()

    def _labels(self, combination: Sequence[str]) -> str:
        return "; ".join(
            f"{aspect}: {name}" + (f" ({words})" if words != name else "")
            for aspect, name, words in zip(
                self.grid.aspects, combination, self.grid.words(tuple(combination))
            )
        )

    @staticmethod
    def _quoted(text: str) -> str:
        return json.dumps(text[:_LONGEST_EXAMPLE], ensure_ascii=False)
