"""The file that `fill` wrote: its rows, the roles of its columns, and its spare texts."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.core.hashing import digest
from mctg.data.fill_note import FillNote
from mctg.reviewer.rows import Row, as_text, cell_of, label, raw_rows

_MARKER = re.compile(r"generated(_by_mctg)*")


@dataclass(frozen=True)
class Written:
    path: Path
    rows: list[Row]
    note: FillNote
    """If `fill` left none, one that is inferred from the rows."""

    @classmethod
    def read(cls, path: Path, text: str | None = None) -> "Written":
        """`text` names the column of texts, for a file that has no note."""
        rows = raw_rows(path)
        note = FillNote.read(path) or _inferred_note(path, rows, text)
        if absent := [name for name in (note.text, *note.aspects) if name not in rows[0]]:
            raise MctgError(
                f"{path} has no column {absent[0]!r}, which {FillNote.path(path)} names. Restore "
                "the column, or move that note away if it belongs to an earlier file."
            )
        return cls(path, rows, note)

    @cached_property
    def keys(self) -> list[str]:
        """A name for each row that depends on its content, not its place in the file."""
        met: Counter[str] = Counter()
        keys = []
        for row in self.rows:
            content = digest({name: as_text(v) for name, v in row.items() if v is not None})
            keys.append(f"{content}-{met[content]}")
            met[content] += 1
        return keys

    def text(self, number: int) -> str:
        return as_text(self.rows[number][self.note.text])

    def cell(self, number: int) -> tuple[str, ...]:
        return cell_of(self.rows[number], self.note.aspects)

    @cached_property
    def spares(self) -> dict[tuple[str, ...], list[str]]:
        """Each cell's spare texts, without any that is a row already."""
        known = {self.text(number) for number in range(len(self.rows))}
        spares = defaultdict(list)
        for spare in self.note.spares:
            if spare.text not in known:
                spares[cell_of(spare.attributes, self.note.aspects)].append(spare.text)
        return dict(spares)


def _inferred_note(path: Path, rows: list[Row], text: str | None) -> FillNote:
    """`fill` writes the text, the aspects and the marker, and leaves other columns empty."""
    marker = max(filter(_MARKER.fullmatch, rows[0]), key=len, default=None)
    if marker is None or any(label(row[marker]) not in ("true", "1") for row in rows):
        raise MctgError(
            f"{path} is not a file that `mctg fill` wrote: it has no column 'generated' that is "
            "true in every row. Name the --out file of `fill`, and give the table as --data."
        )
    used = Counter(name for row in rows for name, value in row.items() if value is not None)
    filled = [name for name in rows[0] if name != marker and 2 * used[name] >= len(rows)]
    if len(filled) < 2:
        raise MctgError(f"The rows of {path} lack a text or a label. Mend or remove them.")
    text = text or next((name for name in filled if name.casefold() == "text"), None)
    if text is None:
        text = max(filled, key=lambda name: sum(map(len, {as_text(row[name]) for row in rows})))
    text = match_name(f"column of {path}", text, filled)
    return FillNote(data=None, text=text, aspects=[n for n in filled if n != text], marker=marker)
