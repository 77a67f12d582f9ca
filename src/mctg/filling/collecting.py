"""Ask a writer for candidates, round after round, until each cell has enough good ones."""

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from mctg.core.grid import Combination
from mctg.core.progress import ProgressOfEach
from mctg.data.corpus import Corpus
from mctg.data.similar import NearDuplicates
from mctg.filling.cells import Cell
from mctg.filling.checks import Checks
from mctg.filling.journal import Ask, Journal
from mctg.filling.phrases import new_phrases
from mctg.filling.variety import varied_first
from mctg.filling.writers import Writer

_ASKS_A_ROUND = 96
_HOPELESS_REPLIES = 8
_SHORTLIST = 1.25

Cells = Mapping[Combination, Cell]


def pool_size(cell: Cell, writer: Writer) -> int:
    return min(cell.budget, math.ceil(cell.needed * writer.surplus))


def collect(cells: Cells, writer: Writer, checks: Checks, table: Corpus, journal: Journal) -> bool:
    """Fill `cells`, and say whether a cap stopped the writer.

    What is asked depends only on earlier answers, so a run that resumes from its journal goes the
    same way as one that was never stopped.
    """
    known, capped = NearDuplicates(table.texts), False
    progress = ProgressOfEach({"/".join(c): pool_size(cell, writer) for c, cell in cells.items()})
    while not capped and (asks := _next_round(cells, writer)):
        if fresh := [ask for ask in asks if ask not in journal.answers]:
            writer.prepare()
            with progress.timed(len(fresh)):
                writer.answer(fresh, journal)
        answered = [ask for ask in asks if ask in journal.answers]
        capped = len(answered) < len(asks)
        _sort_out(answered, cells, checks, known, journal)
        if fresh:
            done = {"/".join(c): len(cell.trusted) for c, cell in cells.items()}
            progress.show(done, sum(_asks(cell, writer) for cell in cells.values()))
    _choose(cells, writer, table)
    return capped


def _choose(cells: Cells, writer: Writer, table: Corpus) -> None:
    """Put the rows to be written first among each cell's candidates."""
    own, pool = table.rows_by_combination(), (t for cell in cells.values() for t in cell.trusted)
    strangeness = new_phrases(pool, table.real.texts) if writer.strays else None
    for combination, cell in cells.items():
        had = [table.texts[row] for row in own.get(combination, [])]
        listed, strange = cell.trusted, []
        if strangeness:
            listed.sort(key=strangeness.__getitem__)
            cut = math.ceil(_SHORTLIST * cell.needed)
            listed, strange = listed[:cut], listed[cut:]
        cell.passed = varied_first(listed, cell.needed, had) + strange + cell.doubtful


def _next_round(cells: Cells, writer: Writer) -> list[Ask]:
    each = (
        [(c, cell.asked + i) for i in range(min(_ASKS_A_ROUND, _asks(cell, writer)))]
        for c, cell in cells.items()
    )
    return [ask for turn in zip_longest(*each) for ask in turn if ask][:_ASKS_A_ROUND]


def _asks(cell: Cell, writer: Writer) -> int:
    """About as many more as the cell's yield so far says that it will take."""
    if cell.candidates < cell.patience:
        good, wanted, most = len(cell.trusted), pool_size(cell, writer), cell.patience
    else:
        good, wanted, most = len(cell.passed), cell.needed, cell.budget
    lacking, allowed = wanted - good, most - cell.candidates
    if lacking <= 0 or allowed <= 0 or _HOPELESS_REPLIES <= cell.empty_replies == cell.asked:
        return 0
    good_an_ask = (good + 0.8 * writer.texts_an_ask) / (cell.asked + 1)
    texts_an_ask = (cell.candidates + writer.texts_an_ask) / (cell.asked + 1)
    return math.ceil(min(lacking / good_an_ask, allowed / texts_an_ask))


def _sort_out(
    asks: Sequence[Ask], cells: Cells, checks: Checks, known: NearDuplicates, journal: Journal
) -> None:
    candidates = []
    for ask in asks:
        cell, texts = cells[ask[0]], journal.answers[ask].texts
        cell.asked += 1
        if not texts:
            cell.empty_replies += 1
        candidates += [(text, ask[0]) for text in texts]
    for (text, combination), verdict in zip(candidates, checks.verdicts(candidates)):
        cell = cells[combination]
        if verdict == "mislabelled":
            cell.mislabelled += 1
        elif verdict == "unnatural":
            cell.unnatural += 1
        elif known.add_if_new(text):
            cell.passed.append(text)
            cell.trust[text] = verdict
        else:
            cell.duplicates += 1
