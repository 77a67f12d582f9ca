"""The tables that span a run: averages, comparisons, aspects and provenance."""

from collections.abc import Iterable

from mctg.protocols.split import MODES
from mctg.reporting.averages import Averages
from mctg.reporting.rating.tables import rating_tables
from mctg.reporting.results import SIDES, Key, Results
from mctg.reporting.scores import BEST_OF, best_of, detail_tables
from mctg.reporting.table import MISSING, Table, number, percent
from mctg.scoring.intervals import Interval
from mctg.scoring.summary import MAIN_CELLS, whole_mean


def averaged_tables(results: Results) -> list[Table]:
    """The main table and Few-Shot's, each if one of its protocols was planned."""
    protocols = {protocol for _, _, protocol in results.runs}
    tables = [main_table(results)] if protocols - {"few-shot"} else []
    return [*tables, few_shot_table(results)] if "few-shot" in protocols else tables


def main_table(results: Results) -> Table:
    """The paper's Table 1."""
    header = [f"{MODES[p]} {side}" if p != "original" else MODES[p] for p, side in MAIN_CELLS]
    rows = []
    for method in results.manifest["methods"]:
        averages = results.averages(method)
        summary = averages.summary()
        rows.append(
            [
                method,
                *(_pair(averages, *cell) for cell in MAIN_CELLS),
                percent(summary["A_avg"], summary["A_avg_interval"]),
                number(summary["P_avg"]),
                percent(summary["G_avg"], summary["G_avg_interval"]),
            ]
        )
    header = ["Method", *header, "A_avg", "P_avg", "G_avg"]
    return _averaged_table(results, "Main table", header, rows)


def few_shot_table(results: Results) -> Table:
    rows = []
    for method in results.manifest["methods"]:
        averages = results.averages(method)
        sides = (_pair(averages, "few-shot", side) for side in SIDES)
        rows.append([method, *sides, _with_interval(averages.gap("few-shot"))])
    return _averaged_table(results, "Few-Shot", ["Method", "Seen", "Unseen", "Gap"], rows)


def _pair(averages: Averages, protocol: str, side: str) -> str:
    if not (accuracy := averages.accuracy(protocol, side)):
        return MISSING
    return f"{_with_interval(accuracy)} / {number(averages.perplexity(protocol, side))}"


def _averaged_table(
    results: Results, title: str, header: list[str], rows: list[list[str]]
) -> Table:
    drafts = [best_of(results, row[0]) for row in rows]
    if any(drafts):
        header = [*header, BEST_OF.name]
        rows = [[*row, number(count, 0)] for row, count in zip(rows, drafts)]
    caption = (
        f"Accuracy in % / {results.perplexity_shown.replace('_', ' ')}, averaged over "
        f"{', '.join(results.manifest['datasets'])}. Brackets hold a 95% interval; each data "
        "set's own table says what it covers. A dash marks a cell that was not run in full on "
        "every data set, and any average that would need it."
    )
    return Table(title, header, rows, caption=caption)


def comparison_tables(results: Results) -> list[Table]:
    """Meta-MCTG against each base method, then every pair of methods on unseen combinations."""
    names = {label: about["method"] for label, about in results.manifest["methods"].items()}
    pairs = list(results.comparisons())
    meta = [p for p in pairs if names[p[0][1]] == f"meta-{names[p[1][1]]}"]
    meta += [
        (second, first, side, Interval(-d.value, -d.high, -d.low, d.covers))
        for first, second, side, d in pairs
        if names[second[1]] == f"meta-{names[first[1]]}"
    ]
    tables = [
        _comparison_table("Meta-MCTG against its base method", sorted(meta, key=lambda p: p[0])),
        _comparison_table("Paired differences, unseen", (p for p in pairs if p[2] == "unseen")),
    ]
    return [table for table in tables if table.rows]


def _comparison_table(title: str, pairs: Iterable[tuple[Key, Key, str, Interval]]) -> Table:
    rows = [
        [
            f"{first[0]}, {MODES[first[2]]}",
            first[1],
            second[1],
            side,
            _with_interval(found),
            found.covers,
            "A" if found.low > 0 else "B" if found.high < 0 else "unclear",
        ]
        for first, second, side, found in pairs
    ]
    caption = (
        "Accuracy in points, on the splits and seeds that both ran, with a 95% interval. The "
        "intervals are not corrected for the number of comparisons."
    )
    return Table(
        title, ["Setting", "A", "B", "Side", "A - B", "Covers", "Better"], rows, 4, caption
    )


def aspect_tables(results: Results) -> list[Table]:
    tables, caption = [], "In %, with each method's 95% interval."
    for dataset, about in results.manifest["datasets"].items():
        aspects = list(about["aspects"])
        rows = [
            [
                row["method"],
                MODES[row["protocol"]],
                row["side"],
                *(percent(row["per_aspect"][a], row["per_aspect_interval"][a]) for a in aspects),
            ]
            for row in results.rows
            if row["dataset"] == dataset
        ]
        if held_out := results.judges.get(dataset, {}).get("held_out"):
            rows.append(
                [
                    "the judge",
                    "",
                    "held out",
                    *(percent(held_out["per_aspect"][a]) for a in aspects),
                ]
            )
        header = ["Method", "Protocol", "Side", *aspects]
        tables.append(Table(f"{dataset}, accuracy by aspect", header, rows, 3, caption))
    return tables


def _with_interval(found: Interval | None) -> str:
    return percent(found.value, (found.low, found.high)) if found else MISSING


def provenance_tables(results: Results) -> list[Table]:
    data = []
    for name, about in results.manifest["datasets"].items():
        judge = results.judges.get(name, {})
        accuracy = percent((judge.get("held_out") or {}).get("accuracy"))
        shape = "\N{MULTIPLICATION SIGN}".join(
            str(len(names)) for names in about["aspects"].values()
        )
        counts = [f"{about[part]:,}" for part in ("generator_texts", "judge_texts")]
        data.append(
            [
                name,
                about["digest"],
                judge.get("model", MISSING),
                judge.get("fingerprint", MISSING),
                shape,
                *counts,
                accuracy,
            ]
        )
    methods = []
    for label, about in results.manifest["methods"].items():
        runs = [run for key, some in results.runs.items() if key[1] == label for run in some]
        trainings = [run.record["training"] for run in runs if "training" in run.record]
        backbone = about.get("models", {}).get("backbone")
        methods.append(
            [
                label,
                f"{backbone['name']} @ {backbone['revision'][:8]}" if backbone else MISSING,
                ", ".join(map(str, sorted({run.seed for run in runs}))),
                "; ".join(sorted({training["machine"] for training in trainings})) or MISSING,
                str(len(runs)),
                number(whole_mean(training["seconds"] for training in trainings), 0),
            ]
        )
    data_header = [
        "Data set",
        "Digest",
        "Judge",
        "Fingerprint",
        "Grid",
        "Generator texts",
        "Judge texts",
        "Judge's accuracy, %",
    ]
    return [
        Table("Data and judges", data_header, data, 4),
        Table(
            "Methods",
            ["Method", "Backbone", "Seeds", "Trained on", "Runs", "Training, s a run"],
            methods,
            4,
        ),
    ]


def supporting_tables(results: Results) -> list[Table]:
    """Every table but the headlines."""
    return [
        *averaged_tables(results),
        *detail_tables(results),
        *rating_tables(results),
        *comparison_tables(results),
        *aspect_tables(results),
        *provenance_tables(results),
    ]
