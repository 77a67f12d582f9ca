"""The tables as Markdown, LaTeX and CSV. Whatever users named things stays text in each."""

import re

from mctg.data.writing import delimited_text
from mctg.reporting.results import Results
from mctg.reporting.table import MISSING, PLUS_MINUS, Table
from mctg.reporting.tables import all_tables

_LATEX = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # After a row's end, they would be read as its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    MISSING: "--",
    PLUS_MINUS: r"$\pm$",
}
_ROWS_A_PAGE = 40


def markdown(results: Results) -> str:
    notes = "".join(f"- {_markdown_text(note)}\n" for note in results.notes)
    sections = [f"## {_markdown_text(t.title)}\n\n{markdown_table(t)}" for t in all_tables(results)]
    return "\n".join([*sections, f"## Notes\n\n{notes}"])


def markdown_table(table: Table) -> str:
    header, *rows = (" | ".join(map(_markdown_text, row)) for row in [table.header, *table.rows])
    rule = " | ".join("---" if i < table.labels else "---:" for i in range(len(table.header)))
    lines = "".join(f"| {line} |\n" for line in [header, rule, *rows])
    return f"{lines}\n{_markdown_text(table.caption)}\n" if table.caption else lines


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def latex(results: Results) -> str:
    """A whole document. Each table can be lifted out into a paper that loads the same packages."""
    tables = "\n".join(
        _latex_table(table, start)
        for table in all_tables(results)
        for start in range(0, len(table.rows), _ROWS_A_PAGE)
    )
    notes = "".join(f"\\noindent {_latex_text(note)}\\par\n" for note in results.notes)
    packages = "\\usepackage[margin=2cm]{geometry}\n\\usepackage{booktabs,graphicx,float}\n"
    body = f"\\begin{{document}}\n\n{tables}\n{notes}\\end{{document}}\n"
    return f"\\documentclass{{article}}\n{packages}{body}"


def _latex_table(table: Table, start: int) -> str:
    cells = [table.header, *table.rows[start : start + _ROWS_A_PAGE]]
    header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in cells)
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    lines = [
        r"\begin{table}[H]\centering\small",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
        r"\end{tabular}}",
        rf"\caption{{{_latex_text(f'{table.title}. {table.caption}')}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def csv(results: Results) -> str:
    """A line for each row of the JSON, with fractions for accuracies, and for each missing row."""
    lines = []
    for key in results.runs:
        names = dict(zip(("dataset", "method", "protocol"), key))
        rows = [row for row in results.rows if names.items() <= row.items()]
        gap = results.gap(key)
        for row in rows or [names | {"missing_runs": len(results.missing[key])}]:
            line = {k: v for k, v in row.items() if not isinstance(v, list | dict)}
            line |= {f"accuracy:{a}": value for a, value in row.get("per_aspect", {}).items()}
            ends = {
                name: row.get(f"{name}_interval", ()) for name in ("accuracy", "joint_accuracy")
            }
            ends |= {f"accuracy:{a}": e for a, e in row.get("per_aspect_interval", {}).items()}
            if gap and row["side"] == "unseen":
                line["gap"], ends["gap"] = round(gap.value, 4), gap.ends()
            for name, values in ends.items():
                line |= zip((f"{name}_low", f"{name}_high"), values)
            lines.append(line)
    return delimited_text(list(dict.fromkeys(name for line in lines for name in line)), lines)
