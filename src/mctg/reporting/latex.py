"""The tables as LaTeX, which needs only booktabs and graphicx. Users' names stay text."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mctg.protocols.split import MODES
from mctg.reporting.comparisons import BETTER, WORSE, mark
from mctg.reporting.headline_tables import (
    BEST_OF,
    best_of,
    headline_tables,
    is_reference,
    labelled,
    marks_caption,
)
from mctg.reporting.results import Results
from mctg.reporting.run_tables import supporting_tables
from mctg.reporting.table import INTERVAL, MISSING, ReportColumn, ReportTable, tabulate
from mctg.scoring.intervals import average
from mctg.scoring.measures import MAIN_CELLS

_SUBSCRIPTS = {"seen": "i.d.", "unseen": "comp"}
_FEW_SHOT_CELLS = (("few-shot", "seen"), ("few-shot", "unseen"))

_ESCAPES = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # After a row's end, they would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    MISSING: "--",
    BETTER: r"$\scriptstyle\bigtriangleup$",
    WORSE: r"$\scriptstyle\bigtriangledown$",
    "\N{MINUS SIGN}": "$-$",
}
_ROWS_A_PAGE = 40
_WAITING_FLOATS = 16
"""LaTeX stops if too many tables wait for a place, so each batch of them is put out at once."""


def paper_tables(results: Results, intervals: bool = False) -> list[ReportTable]:
    """Table 1, and Few-Shot's. A protocol that no method has finished has no columns."""
    averages = [_column(letter, "avg", f"{letter}_avg", "Average") for letter in "APG"]
    gap = _column("G", "", "few-shot gap", MODES["few-shot"])
    methods = sorted(results.manifest["methods"], key=lambda m: is_reference(results, m))
    figures = {method: _figures(results, method) for method in methods}
    layouts = {
        "Main results": [*_pairs(MAIN_CELLS), *averages],
        "Few-Shot results": [*_pairs(_FEW_SHOT_CELLS), gap],
    }
    tables = [
        _table(results, title, [replace(c, interval=intervals) for c in columns], figures)
        for title, columns in layouts.items()
    ]
    return [table for table in tables if table.rows]


def _table(
    results: Results, title: str, columns: Sequence[ReportColumn], figures: Mapping[str, Any]
) -> ReportTable:
    ran = [m for m, row in figures.items() if any(row[c.key] is not None for c in columns)]
    caption = (
        f"A is accuracy in % and P is {results.perplexity_shown.replace('_', ' ')}, on seen (i.d.) "
        f"and unseen (comp) combinations of {', '.join(results.manifest['datasets'])}."
    )
    if any(figures[method][columns[-1].key] is not None for method in ran):
        caption += " G is the relative gap in %."
    if columns[0].interval:
        caption += " Brackets hold a 95% interval."
    keys = {method: [key for key in results.runs if key[1] == method] for method in ran}
    return tabulate(
        title,
        ["Method"],
        [BEST_OF, *columns],
        [([labelled(results, keys[method])], figures[method]) for method in ran],
        f"{caption} {marks_caption(results)}".strip(),
        [i for i, method in enumerate(ran) if is_reference(results, method)],
        [i for i, method in enumerate(ran) if any(map(results.unranked, keys[method]))],
    )


def _pairs(cells: Sequence[tuple[str, str]]) -> list[ReportColumn]:
    return [
        _column(letter, _SUBSCRIPTS[side], f"{letter} {protocol} {side}", MODES[protocol])
        for protocol, side in cells
        for letter in "AP"
    ]


def _column(letter: str, subscript: str, key: str, group: str) -> ReportColumn:
    best, arrow = (max, r"\uparrow") if letter == "A" else (min, r"\downarrow")
    name = rf"${letter}_{{\mathit{{{subscript}}}}}{{{arrow}}}$"
    return ReportColumn(name, key, 2, share=letter != "P", best=best, group=group)


def _figures(results: Results, method: str) -> dict[str, Any]:
    averages = results.averages(method)
    gap = averages.gap("few-shot")
    row = averages.summary() | {"few-shot gap": gap and gap.value}
    row["few-shot gap_interval"] = gap and gap.ends()
    leads = {}
    for protocol, side in (*MAIN_CELLS, *_FEW_SHOT_CELLS):
        accuracy = averages.accuracy(protocol, side)
        row[f"A {protocol} {side}"] = accuracy and accuracy.value
        row[f"A {protocol} {side}_interval"] = accuracy and accuracy.ends()
        row[f"P {protocol} {side}"] = averages.perplexity(protocol, side)
        each = [
            one.difference
            for one in (results.comparisons if results.baseline and accuracy else ())
            if (*one.first[1:], one.side, one.measure) == (method, protocol, side, "accuracy")
        ]
        if len(each) == len(results.manifest["datasets"]):
            leads[protocol, side] = average(each, independent=True)
            row[f"A {protocol} {side}_mark"] = mark(leads[protocol, side])
    if leads.keys() >= {*MAIN_CELLS}:
        row["A_avg_mark"] = mark(average([leads[cell] for cell in MAIN_CELLS], independent=False))
    return row | {"best_of": best_of(results, method)}


def for_a_paper(results: Results, intervals: bool = False) -> str:
    """The headlines and the paper's tables, to be read with `\\input` or pasted."""
    return "% Needs \\usepackage{booktabs,graphicx}.\n\n" + "\n".join(
        _paper_floats(results, intervals)
    )


def document(results: Results, intervals: bool = False) -> str:
    """A whole document: the tables for a paper, and then every other."""
    floats = _paper_floats(results, intervals)
    floats += [text for table in supporting_tables(results) for text in _floats(table)]
    batches = [floats[i : i + _WAITING_FLOATS] for i in range(0, len(floats), _WAITING_FLOATS)]
    notes = "".join(f"\\noindent {_text(note)}\\par\n" for note in results.notes)
    body = "\\clearpage\n".join([*map("\n".join, batches), notes])
    packages = "\\usepackage[margin=2cm]{geometry}\n\\usepackage{booktabs,graphicx}\n"
    return f"\\documentclass{{article}}\n{packages}\\begin{{document}}\n\n{body}\\end{{document}}\n"


def _paper_floats(results: Results, intervals: bool) -> list[str]:
    tables = [*headline_tables(results), *paper_tables(results, intervals)]
    return [text for table in tables for text in _floats(table, _label(table.title))]


def _floats(table: ReportTable, label: str = "") -> Iterator[str]:
    """`table*` spans both columns of a two-column paper, and is a plain table in any other."""
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    caption = _text(f"{table.title}. {table.caption} {table.key}")
    for start in range(0, len(table.rows), _ROWS_A_PAGE):
        lines = [
            r"\begin{table*}[tp]\centering\small\setlength{\tabcolsep}{4pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            *_header(table),
            r"\midrule",
            *(_row(table, i) for i in range(len(table.rows))[start : start + _ROWS_A_PAGE]),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\caption{{{caption}}}",
            *([rf"\label{{tab:{label}}}"] if label and start == 0 else []),
            r"\end{table*}",
        ]
        yield "\n".join(lines) + "\n"


def _label(title: str) -> str:
    """The words before the colon, as in `yelp-acd`."""
    return "-".join(re.findall("[a-z0-9]+", title.rsplit(":", 1)[0].lower()))


def _header(table: ReportTable) -> list[str]:
    if not table.groups:
        return [_line(list(map(_text, table.header)))]
    spans, rules, done = [], "", 0
    for group, members in itertools.groupby(table.groups):
        width = len(list(members))
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{_text(group)}}}")
        if group:
            rules += rf"\cmidrule(lr){{{done + 1}-{done + width}}}"
        done += width
    return [_line(spans), rules, _line(list(table.header))]


def _row(table: ReportTable, i: int) -> str:
    labels, figures = table.rows[i][: table.labels], table.rows[i][table.labels :]
    names = [rf"\textit{{{_text(n)}}}" if i in table.references else _text(n) for n in labels]
    cells = [_figure(cell, (i, k) in table.best) for k, cell in enumerate(figures, table.labels)]
    # Reference rows that all come last stand under a rule of their own.
    apart = i > 0 and table.references == set(range(i, len(table.rows)))
    return ("\\midrule\n" if apart else "") + _line([*names, *cells])


def _figure(cell: str, best: bool) -> str:
    parts = []
    for part in filter(None, re.split(f" ({INTERVAL})", cell)):
        text = re.sub(r"-(?=\d)", "$-$", _text(part))
        if re.fullmatch(INTERVAL, part):
            parts.append(rf"\,{{\scriptsize {text}}}")
        else:
            parts.append(rf"\textbf{{{text}}}" if best else text)
    return " ".join(parts)


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _text(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in " ".join(text.split()))
