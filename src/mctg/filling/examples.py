"""The real rows that a chat model is shown, and the lengths that it is asked for."""

import json
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mctg.core.grid import Combination, by_nearness, by_turns
from mctg.core.hashing import derive_seed
from mctg.data.columns import PART
from mctg.data.corpus import Corpus
from mctg.data.personal import masked
from mctg.data.words import units
from mctg.protocols.space import attribute_matrix

Shown = Mapping[Combination, Sequence[str]]

_LONGEST = 1500  # Characters.
_OVERVIEW_ROWS, _OVERVIEW_CHARACTERS = 48, 20_000
_MEASURED_ROWS = 100


@dataclass(frozen=True)
class Examples:
    corpus: Corpus
    fields: Sequence[str]
    """The names of the text columns, if there are several."""
    shots: int
    seed: int
    mask: bool

    def near(self, wanted: Combination, turn: int, share: float = 1) -> Shown:
        """The cell's own rows, and those of the nearest cells with each of its attributes, fill
        most of the places. The nearest cell comes last."""
        rng = random.Random(derive_seed(self.seed, wanted, turn))
        cells = by_nearness(wanted, rng.sample(self.corpus.cells, len(self.corpus.cells)))
        carriers = [
            [cell for cell in cells if cell[i] == attribute and cell != wanted]
            for i, attribute in enumerate(wanted)
        ]
        own = [wanted] if wanted in self._rows else []
        near = list(dict.fromkeys([*own, *by_turns(carriers), *cells]))
        return self._drawn(near[: 2 * len(wanted) + len(own)], share * self.shots, rng)

    def overview(self, share: float = 1) -> Shown:
        """Rows of every cell, as far as there is room, which are the same whatever is asked for."""
        rng = random.Random(derive_seed(self.seed, "overview"))
        cells = rng.sample(self.corpus.cells, len(self.corpus.cells))
        room = _OVERVIEW_CHARACTERS / min(self.usual_characters, _LONGEST)
        count = min(max(_OVERVIEW_ROWS, len(cells)), room) if self.shots else 0
        return self._drawn(cells, share * count, rng)

    def lengths(self, wanted: Combination, turn: int, count: int) -> list[int]:
        """Numbers of words, spread as those of real rows are. Each attribute scales them."""
        effects, spread = self._length_model
        usual = float(attribute_matrix(self.corpus.grid, [wanted])[0] @ effects[1:] + effects[0])
        shares = (np.arange(count) + 0.5) / count
        found = [max(1, round(math.exp(usual + one))) for one in np.quantile(spread, shares)]
        return random.Random(derive_seed(self.seed, wanted, turn)).sample(found, count)

    def quoted(self, text: str, longest: int | None = _LONGEST) -> str:
        parts = [(masked(part) if self.mask else part)[:longest] for part in text.split(PART)]
        shown = dict(zip(self.fields, parts)) if self.fields else PART.join(parts)
        return json.dumps(shown, ensure_ascii=False)

    @cached_property
    def usual_characters(self) -> float:
        return sum(map(len, self.corpus.texts)) / len(self.corpus)

    @cached_property
    def _rows(self) -> dict[Combination, list[int]]:
        return self.corpus.rows_by_combination()

    @cached_property
    def _length_model(self) -> tuple[np.ndarray, np.ndarray]:
        """A ridge regression of the logarithm of a row's length, and what it leaves over."""
        some = self.corpus.take(by_turns(r[:_MEASURED_ROWS] for r in self._rows.values())[:5000])
        y = np.log([max(1, len(units(text))) for text in some.texts])
        x = attribute_matrix(some.grid, some.combinations).astype(float)
        effects = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ (y - y.mean()))
        return np.r_[y.mean(), effects], y - y.mean() - x @ effects

    def _drawn(self, cells: Sequence[Combination], count: float, rng: random.Random) -> Shown:
        most = max(self.shots, _OVERVIEW_ROWS)
        drawn = {c: rng.sample(self._rows[c], min(most, len(self._rows[c]))) for c in cells}
        rows = set(by_turns(drawn.values())[: math.ceil(count)])
        shown = {c: [self.corpus.texts[r] for r in drawn[c] if r in rows] for c in reversed(cells)}
        return {cell: texts for cell, texts in shown.items() if texts}
