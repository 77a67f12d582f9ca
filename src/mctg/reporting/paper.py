"""The averages over data sets, laid out as the paper's tables are. Their headers are LaTeX."""

from collections.abc import Mapping, Sequence
from typing import Any

from mctg.protocols.split import MODES
from mctg.reporting.columns import Column, tabulate
from mctg.reporting.results import Results
from mctg.reporting.scores import BEST_OF, best_of, is_reference
from mctg.reporting.table import Table
from mctg.scoring.summary import MAIN_CELLS

_SUBSCRIPTS = {"seen": "i.d.", "unseen": "comp"}
_FEW_SHOT_CELLS = (("few-shot", "seen"), ("few-shot", "unseen"))


def paper_tables(results: Results) -> list[Table]:
    """Table 1, and Few-Shot's. A protocol that no method has finished has no columns."""
    averages = [_column(letter, "avg", f"{letter}_avg", "Average") for letter in "APG"]
    gap = _column("G", "", "few-shot gap", MODES["few-shot"])
    methods = sorted(results.manifest["methods"], key=lambda m: is_reference(results, m))
    figures = {method: _figures(results, method) for method in methods}
    layouts = {
        "Main results": [*_pairs(MAIN_CELLS), *averages],
        "Few-Shot results": [*_pairs(_FEW_SHOT_CELLS), gap],
    }
    tables = [_table(results, title, columns, figures) for title, columns in layouts.items()]
    return [table for table in tables if table.rows]


def _table(
    results: Results, title: str, columns: Sequence[Column], figures: Mapping[str, Any]
) -> Table:
    ran = [m for m, row in figures.items() if any(row[c.key] is not None for c in columns)]
    caption = (
        f"A is accuracy in % and P is {results.perplexity_shown.replace('_', ' ')}, on seen (i.d.) "
        f"and unseen (comp) combinations of {', '.join(results.manifest['datasets'])}."
    )
    if any(figures[method][columns[-1].key] is not None for method in ran):
        caption += " G is the relative gap in %."
    return tabulate(
        title,
        ["Method"],
        [BEST_OF, *columns],
        [([method], figures[method]) for method in ran],
        caption,
        [i for i, method in enumerate(ran) if is_reference(results, method)],
    )


def _pairs(cells: Sequence[tuple[str, str]]) -> list[Column]:
    return [
        _column(letter, _SUBSCRIPTS[side], f"{letter} {protocol} {side}", MODES[protocol])
        for protocol, side in cells
        for letter in "AP"
    ]


def _column(letter: str, subscript: str, key: str, group: str) -> Column:
    best, arrow = (max, r"\uparrow") if letter == "A" else (min, r"\downarrow")
    name = rf"${letter}_{{\mathit{{{subscript}}}}}{{{arrow}}}$"
    return Column(name, key, 2, share=letter != "P", best=best, interval=False, group=group)


def _figures(results: Results, method: str) -> dict[str, Any]:
    averages = results.averages(method)
    gap = averages.gap("few-shot")
    row = averages.summary() | {"few-shot gap": gap and gap.value}
    for protocol, side in (*MAIN_CELLS, *_FEW_SHOT_CELLS):
        accuracy = averages.accuracy(protocol, side)
        row[f"A {protocol} {side}"] = accuracy and accuracy.value
        row[f"P {protocol} {side}"] = averages.perplexity(protocol, side)
    return row | {"best_of": best_of(results, method)}
