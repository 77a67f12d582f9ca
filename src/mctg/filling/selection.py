"""How `fill` chooses its rows: it collects candidates round after round, and keeps the best."""

import math
from collections.abc import Sequence

from mctg.core.grid import by_turns
from mctg.core.progress import ProgressOfEach
from mctg.data.corpus import Corpus
from mctg.data.similarity import NearDuplicates, new_phrases, varied_first
from mctg.filling.cells import Cell, Cells
from mctg.filling.checks import Checks
from mctg.filling.writers import Turn, Writer
from mctg.methods.drafts import ranked

_REQUESTS_A_ROUND = 96
_HOPELESS_REPLIES = 8
_SHORTLIST = 1.25
_TRUSTED = 0.8
_FIRST_YIELD = 0.8  # What is expected of a cell before its first answer.


def collect(cells: Cells, writer: Writer, checks: Checks, table: Corpus) -> bool:
    """Fill `cells`, and say whether a cap stopped the writer.

    What is requested depends only on earlier answers, so a run that resumes goes the same way as
    one that was never stopped.
    """
    known, capped = NearDuplicates(table.texts), False
    progress = ProgressOfEach({"/".join(c): _pool_size(cell, writer) for c, cell in cells.items()})
    while not capped and (turns := _next_round(cells, writer)):
        if fresh := [turn for turn in turns if turn not in writer.answers]:
            writer.prepare()
            with progress.timed(len(fresh)):
                writer.answer(fresh)
        answered = [turn for turn in turns if turn in writer.answers]
        capped = len(answered) < len(turns)
        _check(answered, cells, writer, checks, known)
        if fresh:
            done = {"/".join(c): len(_trusted(cell)) for c, cell in cells.items()}
            progress.show(done, sum(_requests_left(cell, writer) for cell in cells.values()))
    _choose_rows(cells, writer, table)
    return capped


def _choose_rows(cells: Cells, writer: Writer, table: Corpus) -> None:
    """Put the rows to be written first among each cell's candidates."""
    own, pool = table.rows_by_combination(), (t for cell in cells.values() for t in _trusted(cell))
    strangeness = None if writer.knows_more else new_phrases(pool, table.real.texts)
    for combination, cell in cells.items():
        had = [table.texts[row] for row in own.get(combination, [])]
        (listed, doubtful), strange = ranked(cell.trust, _TRUSTED), []
        if strangeness:
            listed.sort(key=strangeness.__getitem__)
            cut = math.ceil(_SHORTLIST * cell.needed)
            listed, strange = listed[:cut], listed[cut:]
        cell.passed = varied_first(listed, cell.needed, had) + strange + doubtful


def _trusted(cell: Cell) -> list[str]:
    return ranked(cell.trust, _TRUSTED)[0]


def _pool_size(cell: Cell, writer: Writer) -> int:
    return min(cell.budget, math.ceil(cell.needed * writer.surplus))


def _next_round(cells: Cells, writer: Writer) -> list[Turn]:
    each = (
        [
            (c, cell.requests + i)
            for i in range(min(_REQUESTS_A_ROUND, _requests_left(cell, writer)))
        ]
        for c, cell in cells.items()
    )
    return by_turns(each)[:_REQUESTS_A_ROUND]


def _requests_left(cell: Cell, writer: Writer) -> int:
    """About as many as the cell's yield so far says that it will take."""
    if cell.candidates < cell.patience:
        good, wanted, most = len(_trusted(cell)), _pool_size(cell, writer), cell.patience
    else:
        good, wanted, most = len(cell.passed), cell.needed, cell.budget
    lacking, allowed = wanted - good, most - cell.candidates
    if lacking <= 0 or allowed <= 0 or _HOPELESS_REPLIES <= cell.empty_replies == cell.requests:
        return 0
    good_per_request = (good + _FIRST_YIELD * writer.texts_per_request) / (cell.requests + 1)
    texts_per_request = (cell.candidates + writer.texts_per_request) / (cell.requests + 1)
    return math.ceil(min(lacking / good_per_request, allowed / texts_per_request))


def _check(
    turns: Sequence[Turn], cells: Cells, writer: Writer, checks: Checks, known: NearDuplicates
) -> None:
    candidates = []
    for turn in turns:
        cell, texts = cells[turn[0]], writer.answers[turn].texts
        cell.requests += 1
        if not texts:
            cell.empty_replies += 1
        candidates += [(text, turn[0]) for text in texts]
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
