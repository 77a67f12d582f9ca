"""The tables as Markdown and CSV. Whatever users named things stays text in each."""

import re
from typing import Any

from mctg.data.writing import csv_text
from mctg.reporting.results import Results
from mctg.reporting.scores import headline_tables
from mctg.reporting.table import INTERVAL, Table
from mctg.reporting.tables import supporting_tables

# An interval needs no escape, since only a bracket or a colon after it could make it a link.
_MARKUP = re.compile(rf"({INTERVAL}(?= |$))|[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_OPTIONAL = ("best_of", "natural", "usable", "variety", "worth", "worth_reason", "judge_agreement")


def markdown(results: Results) -> str:
    notes = "".join(f"- {_markdown_text(note)}\n" for note in results.notes)
    tables = [*headline_tables(results), *supporting_tables(results)]
    sections = [f"## {_markdown_text(t.title)}\n\n{markdown_table(t)}" for t in tables]
    return "\n".join([*sections, f"## Notes\n\n{notes}"])


def markdown_table(table: Table) -> str:
    header, *rows = (" | ".join(map(_markdown_text, row)) for row in [table.header, *table.rows])
    rule = " | ".join("---" if i < table.labels else "---:" for i in range(len(table.header)))
    lines = "".join(f"| {line} |\n" for line in [header, rule, *rows])
    return f"{lines}\n{_markdown_text(table.caption)}\n" if table.caption else lines


def _markdown_text(text: str) -> str:
    return _MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", " ".join(text.split()))


def csv(results: Results) -> str:
    """A line for each row of the JSON, with fractions for accuracies, and for each missing row."""
    lines = []
    for key in results.runs:
        names = dict(zip(("dataset", "method", "protocol"), key))
        rows = [row for row in results.rows if names.items() <= row.items()]
        gap = results.gap(key)
        for row in rows or [names | {"missing_runs": len(results.missing[key])}]:
            if gap and row["side"] == "unseen":
                row = row | {"gap": round(gap.value, 4), "gap_interval": gap.ends()}
            lines.append(_flat(row))
    header = dict.fromkeys(name for line in lines for name in line)
    empty = [name for name in _OPTIONAL if all(line.get(name) is None for line in lines)]
    return csv_text([name for name in header if name not in empty], lines)


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    """A row with one value under each name."""
    line = {}
    ends: dict[str, Any] = {}
    for name, value in row.items():
        if name == "per_aspect_interval":
            ends |= {f"accuracy:{aspect}": pair for aspect, pair in value.items()}
        elif name.endswith("_interval"):
            ends[name.removesuffix("_interval")] = value or ()
        elif name != "other_judges" and not isinstance(value, list | dict):
            line[name] = value
    line |= {f"accuracy:{aspect}": value for aspect, value in row.get("per_aspect", {}).items()}
    for judge, scores in (row.get("other_judges") or {}).items():
        line |= {f"judge:{judge}:{name}": value for name, value in scores.items()}
    for name, pair in ends.items():
        line |= zip((f"{name}_low", f"{name}_high"), pair)
    return line
