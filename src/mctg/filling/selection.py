"""How `fill` chooses its rows: it collects candidates round after round, and keeps the best."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy.stats import rankdata

from mctg.core.grid import Combination, by_turns
from mctg.core.progress import ProgressOfEach
from mctg.data.corpus import Corpus
from mctg.data.personal import identifiers, masked
from mctg.data.similarity import new_phrases, varied_first
from mctg.filling.cells import Asked, Cell, Cells, Verdict
from mctg.filling.duplicates import Duplicates
from mctg.filling.writers import Turn, Writer
from mctg.methods.drafts import ranked

_REQUESTS_A_ROUND = 96
_HOPELESS_REPLIES = 8
_SHORTLIST = 1.1
_TRUSTED = 0.8

_DUPLICATE = Verdict(0, "It repeats another row.", "duplicates")
_PERSONAL = Verdict(0, "It had a real row's address or number, which is changed here.", "personal")


@dataclass(frozen=True)
class Screen:
    """The checks that cost nothing, and hold for any writer."""

    duplicates: Duplicates
    private: frozenset[str]

    @classmethod
    def of(cls, table: Corpus, lenient: bool) -> "Screen":
        private = (one for text in table.real.texts for one in identifiers(text))
        return cls(Duplicates(table, lenient), frozenset(private))

    def fault(self, text: str, cell: Combination) -> Verdict | None:
        if not self.private.isdisjoint(identifiers(text)):
            return _PERSONAL
        return _DUPLICATE if self.duplicates.repeats(text, cell) else None


def collect(cells: Cells, writer: Writer, table: Corpus, earlier: Iterable[Asked] = ()) -> bool:
    """Fill `cells`, and say whether a cap stopped the writer. No `earlier` text is repeated.

    What is requested depends only on earlier answers, so a run that resumes goes the same way as
    one that was never stopped.
    """
    screen, capped = Screen.of(table, writer.knows_more), False
    screen.duplicates.extend(earlier)
    progress = ProgressOfEach({"/".join(c): _pool_size(cell, writer) for c, cell in cells.items()})
    while not capped and (turns := _next_round(cells, writer)):
        if fresh := [turn for turn in turns if turn not in writer.answers]:
            writer.prepare(cells)
            with progress.timed(len(fresh)):
                writer.answer(fresh, cells)
        answered = [turn for turn in turns if turn in writer.answers]
        capped = len(answered) < len(turns)
        for combination, number in answered:
            cells[combination].requests += 1
            cells[combination].empty_replies += not writer.answers[combination, number].texts
        written = [(text, turn[0]) for turn in answered for text in writer.answers[turn].texts]
        check(written, cells, writer, screen)
        if fresh:
            done = {"/".join(c): len(_ranked(cell)[0]) for c, cell in cells.items()}
            progress.show(done, sum(_requests_left(cell, writer) for cell in cells.values()))
    if not writer.knows_more:  # A chat model's rows teach no more for being picked.
        _choose_rows(cells, table)
    return capped


def check(candidates: Sequence[Asked], cells: Cells, writer: Writer, screen: Screen) -> None:
    """Add each candidate to its cell's passed or dropped ones."""
    open_ones = [one for one in dict.fromkeys(candidates) if not screen.fault(*one)]
    verdicts = dict(zip(open_ones, writer.verdicts(open_ones)))
    for text, combination in candidates:
        cell = cells[combination]
        verdict = screen.fault(text, combination) or verdicts[text, combination]
        if verdict.fault:
            cell.dropped.append((masked(text) if verdict is _PERSONAL else text, verdict))
        else:
            screen.duplicates.extend([(text, combination)])
            cell.passed.append(text)
            cell.verdicts[text] = verdict


def _choose_rows(cells: Cells, table: Corpus) -> None:
    """Put the rows to be written first among each cell's candidates: those that make most sense and
    stray least from the table's wording. Adding trust would pick easy rows, which teach less."""
    own, pool = table.rows_by_combination(), (t for c in cells.values() for t in _ranked(c)[0])
    strangeness = new_phrases(pool, table.real.texts)
    for combination, cell in cells.items():
        had = [table.texts[row] for row in own.get(combination, [])]
        (listed, doubtful), cut = _ranked(cell), math.ceil(_SHORTLIST * cell.lacking)
        by_sense = rankdata([-(cell.verdicts[text].sense or 0) for text in listed])
        by_wording = rankdata([strangeness[text] for text in listed])
        places = dict(zip(listed, zip(by_sense + by_wording, by_sense)))
        listed.sort(key=places.__getitem__)
        cell.passed = varied_first(listed[:cut], cell.lacking, had) + listed[cut:] + doubtful


def _ranked(cell: Cell) -> tuple[list[str], list[str]]:
    """The trusted candidates, and the others."""
    return ranked({text: cell.verdicts[text].trust for text in cell.passed}, _TRUSTED)


def _pool_size(cell: Cell, writer: Writer) -> int:
    return min(cell.budget, math.ceil(cell.lacking * writer.surplus))


def _next_round(cells: Cells, writer: Writer) -> list[Turn]:
    each = (
        [
            (c, cell.next_request + i)
            for i in range(min(_REQUESTS_A_ROUND, _requests_left(cell, writer)))
        ]
        for c, cell in cells.items()
    )
    return by_turns(each)[:_REQUESTS_A_ROUND]


def _requests_left(cell: Cell, writer: Writer) -> int:
    """About as many as the cell's yield so far says that it will take."""
    if cell.candidates < cell.patience:
        good, wanted, most = len(_ranked(cell)[0]), _pool_size(cell, writer), cell.patience
    else:
        good, wanted, most = len(cell.passed), cell.lacking, cell.budget
    lacking, allowed, each = wanted - good, most - cell.candidates, writer.texts_per_request(cell)
    if lacking <= 0 or allowed <= 0 or _HOPELESS_REPLIES <= cell.empty_replies == cell.requests:
        return 0
    good_per_request = (good + writer.first_yield * each) / (cell.requests + 1)
    texts_per_request = (cell.candidates + each) / (cell.requests + 1)
    return math.ceil(round(min(lacking / good_per_request, allowed / texts_per_request), 6))
