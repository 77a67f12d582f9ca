"""The paired differences as tables, with the better method named in words."""

from collections import defaultdict
from collections.abc import Iterable

from mctg.protocols.split import MODES
from mctg.reporting.comparisons import Comparison, compare
from mctg.reporting.headline_tables import is_reference
from mctg.reporting.results import Results
from mctg.reporting.table import MISSING, ReportTable, percent

_COLUMNS = {"kept": "Kept", "usable": "Usable", "accuracy": "Accuracy", "joint_accuracy": "Joint"}
_WINS = {
    "kept": "has more of its texts kept",
    "usable": "writes more usable texts",
    "accuracy": "is more accurate",
}


def comparison_tables(results: Results) -> list[ReportTable]:
    """Meta-MCTG against each base method, then the rows against the baseline or one another."""
    names = {label: about["method"] for label, about in results.manifest["methods"].items()}
    pairs = compare(results.runs, None) if results.baseline else results.comparisons
    both_ways = (one for pair in pairs for one in (pair, pair.reversed()))
    meta = [one for one in both_ways if names[one.first[1]] == f"meta-{names[one.second[1]]}"]
    unseen = [
        one for one in results.comparisons if one.side == "unseen" or one.first[2] == "original"
    ]
    title = f"against {results.baseline}" if results.baseline else "unseen"
    tables = [
        _table(results, "Meta-MCTG against its base method", sorted(meta, key=lambda c: c.first)),
        _table(results, f"Paired differences, {title}", unseen),
    ]
    return [table for table in tables if table.rows]


def verdicts(results: Results) -> list[str]:
    """For each data set and protocol, a sentence on its best method and the runner-up."""
    said = []
    for dataset, protocol in dict.fromkeys((key[0], key[2]) for key in results.runs):
        if not (measure := results.main_measure(dataset, protocol)):
            continue
        side = "seen" if protocol == "original" else "unseen"
        figures = {
            key: row[measure]
            for key in results.runs
            if (key[0], key[2]) == (dataset, protocol) and not is_reference(results, key[1])
            if (row := results.row(key, side)) and row["ranked"] and row[measure] is not None
        }
        top = sorted(figures, key=figures.__getitem__)[-2:]
        for one in compare({key: results.runs[key] for key in top}, None):
            if (one.side, one.measure) == (side, measure):
                lead = percent(one.difference.value, one.difference.ends())
                where, second, first = f"On {dataset}, {MODES[protocol]}", top[0][1], top[1][1]
                conclusion = _conclusion(one.better, bool(results.ranking(dataset, protocol)))
                said.append(
                    f"{where}, {first} leads {second}, the next method, by {lead} points of "
                    f"{measure}. {conclusion}"
                    if figures[top[0]] != figures[top[1]]
                    else f"{where}, {first} and {second} tie for the lead in {measure}."
                )
    return said


def _conclusion(better: str | None, ranks: bool) -> str:
    if not better:
        return "That could be noise."
    return f"So {better} is better." if ranks else "That is no noise, but only --reader ranks them."


def _table(results: Results, title: str, comparisons: Iterable[Comparison]) -> ReportTable:
    pairs: dict[object, dict[str, Comparison]] = defaultdict(dict)
    for one in comparisons:
        pairs[one.first, one.second, one.side][one.measure] = one
    shown = [name for name in _COLUMNS if any(name in pair for pair in pairs.values())]
    rows = []
    for pair in pairs.values():
        dataset, first, protocol = pair["accuracy"].first
        measure = results.main_measure(dataset, protocol)
        deciding = pair.get(measure or "", pair["accuracy"])
        verdict = f"{deciding.better} {_WINS[deciding.measure]}"
        verdict = verdict if deciding.better else "no clear difference"
        differences = (pair[name].difference if name in pair else None for name in shown)
        rows.append(
            [
                *(f"{dataset}, {MODES[protocol]}", first, deciding.second[1], deciding.side),
                verdict if measure in pair else "none without a reader",
                *(percent(d.value, (d.low, d.high)) if d else MISSING for d in differences),
                deciding.difference.covers,
            ]
        )
    corrected = any(one.corrected_for > 1 for pair in pairs.values() for one in pair.values())
    caption = (
        "Each figure is A less B in points, on the splits and seeds that both ran, with a 95% "
        "interval. The verdict is on the run's main measure. The intervals are "
        + ("corrected, by Bonferroni's rule," if corrected else "not corrected")
        + " for the number of comparisons."
    )
    header = ["Setting", "A", "B", "Side", "Verdict", *map(_COLUMNS.__getitem__, shown), "Covers"]
    return ReportTable(title, header, rows, 5, caption)
