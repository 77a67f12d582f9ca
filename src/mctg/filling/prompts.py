"""The wording of all that `fill` asks a chat model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from mctg.core.grid import Combination, Grid
from mctg.filling.examples import Examples, Shown
from mctg.filling.plan import WritingPlan


@dataclass(frozen=True)
class Prompts:
    examples: Examples
    plan: WritingPlan
    instructions: str

    @property
    def grid(self) -> Grid:
        return self.examples.corpus.grid

    def describe(self, share: float) -> str:
        return _joined(
            self._rows("You are studying a table of labelled texts", self.examples.overview(share)),
            f"These are all its label columns and labels:\n{self._glossary()}",
            self._owner(),
            "Describe the table for someone who must add rows that cannot be told from real ones. "
            'Under "voice", say in a few sentences who writes these texts, to whom and in what '
            "language, and name their habits of wording, capitals, punctuation and layout. Under "
            '"labels", say in one sentence for each label what a text must do to get it, whatever '
            "its other labels are, and what sets it apart from the labels most like it.",
            'Reply with JSON in the form {"voice": "...", "labels": [{"column": "...", "label": '
            '"...", "meaning": "..."}]} and nothing else.',
        )

    def situations(self, wanted: Combination, count: int, share: float) -> str:
        return _joined(
            self._rows("You are planning rows for a table", self.examples.near(wanted, -1, share)),
            self._guide(wanted),
            f"List {count} situations for new texts with exactly these labels:\n"
            + self._labels(wanted),
            "The rows are to teach a classifier that has few or no rows with these labels "
            "together, and so takes such texts for those of the rows above. Think of what real "
            "rows with these labels would be about, had they been collected in the same way as "
            "the others. Cover all that is common there, and favour situations that are close to "
            "the rows above in everything except the label that differs. Every label must clearly "
            "hold in each. A situation is one short line on what the text says, and not the text "
            "itself.",
            'Reply with JSON in the form {"situations": ["...", "..."]} and nothing else.',
        )

    def write(
        self, wanted: Combination, turn: int, count: int, situations: Sequence[str], share: float
    ) -> str:
        lengths, shown = self.examples.lengths(wanted, turn, count), self.examples.near
        if situations:
            lines = (f"- {one} (about {n} words)" for one, n in zip(situations, lengths))
            cover = "Write one for each of these situations, in order:\n" + "\n".join(lines)
        else:
            cover = (
                "Cover what such rows would be about, from the common to the rare. Give them about "
                f"these numbers of words: {', '.join(map(str, lengths))}."
            )
        one = json.dumps(dict.fromkeys(self.examples.fields, "...") or "...", ensure_ascii=False)
        return _joined(
            self._rows(
                "You are adding rows to a table of labelled texts", shown(wanted, turn, share)
            ),
            self._guide(wanted),
            f"Write {count} new text{'s' if count > 1 else ''} with exactly these labels:\n"
            + self._labels(wanted),
            cover,
            "Every text must plainly show every one of those labels, in wording like that of the "
            "rows above which have that label, and read like a real row in its language, voice, "
            "spelling and layout. Use the table's own stock phrases where its writers would, but "
            "copy no example. Write every detail out, with no placeholder to fill in. Reply with "
            f'JSON in the form {{"texts": [{one}, {one}]}} and nothing else.',
        )

    def critique(self, texts: Sequence[str], share: float) -> str:
        """It does not show what was asked for, nor the plan of any cell."""
        numbered = (f"{n}. {self.examples.quoted(t, None)}" for n, t in enumerate(texts, 1))
        labels = json.dumps({aspect: ["..."] for aspect in self.grid.aspects}, ensure_ascii=False)
        return _joined(
            self._rows("You are labelling texts for a table", self.examples.overview(share)),
            f"These are all its label columns and labels:\n{self._glossary()}",
            "Label each text below on its own, as the table's labellers would. Any labels may go "
            "together, even if no row above has them so. For each column, list the label that fits "
            "best. After it, add every other label that one in five careful labellers might "
            "choose, as when the text is mixed, or only hints at the matter, or does not settle "
            "it.",
            "\n".join(numbered),
            f'Reply with JSON in the form {{"rows": [{{"number": 1, "labels": {labels}}}]}} and '
            "nothing else.",
        )

    def _rows(self, opening: str, shown: Shown) -> str:
        blocks = [
            "\n".join([self._labels(cell), *map(self.examples.quoted, texts)])
            for cell, texts in shown.items()
        ]
        return _joined(
            f"{opening}.{' Here are real rows, under their labels.' * bool(blocks)}", *blocks
        )

    def _guide(self, wanted: Combination) -> str:
        meant = [
            f"- {aspect} = {name}: {meaning}"
            for aspect, name in self.grid.named(wanted).items()
            if (meaning := self._meaning(aspect, name))
        ]
        return _joined(
            self.plan.voice and f"The table's voice: {self.plan.voice}",
            "\n".join(["What the labels to be written mean:", *meant]) if meant else "",
            self._owner(),
        )

    def _glossary(self) -> str:
        lines = []
        for aspect, name in self.grid.attributes():
            meaning = self._meaning(aspect, name)
            lines.append(f"- {aspect} = {self._named(aspect, name)}{meaning and f': {meaning}'}")
        return "\n".join(lines)

    def _owner(self) -> str:
        return (
            self.instructions
            and f"The table's owner adds this, which comes first: {self.instructions}"
        )

    def _meaning(self, aspect: str, name: str) -> str:
        return self.plan.meanings.get(aspect, {}).get(name, "")

    def _labels(self, combination: Combination) -> str:
        named = self.grid.named(combination).items()
        return "; ".join(f"{aspect}: {self._named(aspect, name)}" for aspect, name in named)

    def _named(self, aspect: str, name: str) -> str:
        words = self.grid.word(aspect, name)
        return name if words == name else f"{name} ({words})"


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
