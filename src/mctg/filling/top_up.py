"""What an earlier fill left in the same file, and what its review has made of that."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.data.dataset import Dataset
from mctg.data.export import Export, Flat
from mctg.data.labels import attribute_key
from mctg.filling.filled_file import Candidate, FillNote
from mctg.filling.review.decisions import Decisions, History, State
from mctg.filling.review.rows import FilledFile


@dataclass(frozen=True)
class EarlierFill:
    decisions: Decisions
    grid: Grid
    afresh: bool
    """Whether the rows that nobody has decided on, and the spares, are to be replaced."""

    @classmethod
    def find(cls, out: Path, dataset: Dataset, grid: Grid, overwrite: bool) -> "EarlierFill | None":
        """None if there is no such file, or if it is to be overwritten and has no decision."""
        noted = FillNote.path(out).exists() and not overwrite
        if not out.is_file() or not (noted or History.path(out).exists()):
            return None
        decisions = Decisions(FilledFile.read(out))
        if overwrite and not decisions.last_batch:
            return None
        note, columns = decisions.written.note, dataset.columns
        theirs, ours = [*note.texts, *note.aspects], [*columns.texts, *columns.aspects]
        table = note.table(out)
        moved = table and table.exists() and dataset.path and table != dataset.path
        if moved or list(map(str.casefold, theirs)) != list(map(str.casefold, ours)):
            fix = ", since its review would be lost" if decisions.last_batch else ""
            raise MctgError(
                f"{out} already exists, and has rows for another table or other columns. Give "
                f"--out another name{fix or ', or pass --overwrite'}."
            )
        return cls(decisions, grid, overwrite)

    @property
    def note(self) -> FillNote:
        return self.decisions.written.note

    def counts(self) -> Counter[Combination]:
        """A row that is not rejected counts, since it may yet be kept."""
        live = (state for state in self._staying() if state.status in ("kept", "undecided"))
        return Counter(self.cell(state.labels) for state in live)

    def texts(self) -> Iterator[tuple[str, Combination]]:
        """Those that must not be written again, rejected ones among them."""
        for state in self._staying():
            if state.status != "dropped":
                yield from {(state.text, self.cell(state.labels)), self._asked(state)}
        yield from ((spare.text, self._cell_of(spare.attributes)) for spare in self.spares())

    def spares(self) -> list[Candidate]:
        return [] if self.afresh else self.decisions.unused_spares()

    def carried(self, cell: Combination) -> list[Candidate]:
        return [spare for spare in self.spares() if self._cell_of(spare.attributes) == cell]

    def requests(self) -> dict[Combination, int]:
        return {self._cell_of(target.attributes): target.requests for target in self.note.targets}

    def rows(self, export: Export) -> list[Flat]:
        """The file's rows that stay, as they are in it."""
        rows = [state.row for state in self._staying() if state.row.number is not None]
        return self.decisions.written.rows_for(export, [(r, r.text, r.labels) for r in rows])

    def cell(self, labels: Sequence[str]) -> Combination:
        """In the table's spelling."""
        return tuple(
            next((name for name in names if attribute_key(name) == attribute_key(label)), label)
            for label, names in zip(labels, self.grid.aspects.values())
        )

    def _cell_of(self, attributes: Mapping[str, str]) -> Combination:
        return self.cell(self.note.labels(attributes))

    def _asked(self, state: State) -> tuple[str, Combination]:
        return state.row.text, self.cell(state.row.labels)

    def _staying(self) -> list[State]:
        return [s for s in self.decisions.states.values() if s.touched or not self.afresh]
