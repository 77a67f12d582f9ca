"""The tables of a report."""

from collections.abc import Iterable

from mctg.protocols.split import MODES
from mctg.reporting.averages import Averages
from mctg.reporting.results import SIDES, Key, Results
from mctg.reporting.table import MISSING, PLUS_MINUS, Table, number, percent
from mctg.scoring.intervals import Interval
from mctg.scoring.summary import MAIN_CELLS, whole_mean

COVERS = {
    "sampling": "sampling noise alone",
    "seeds": "training seeds and sampling, on this split",
    "splits": "the choice of split, training and sampling",
}


def detail_tables(results: Results) -> list[Table]:
    """A table for each data set and protocol, with a row for each method and side."""
    tables = []
    for dataset, protocol in dict.fromkeys((key[0], key[2]) for key in results.runs):
        keys = [key for key in results.runs if (key[0], key[2]) == (dataset, protocol)]
        sides = SIDES[:1] if protocol == "original" else SIDES
        header = [
            "Method",
            "Side",
            "Accuracy",
            "Joint",
            "Gap",
            "PPL",
            "Dist-3",
            "Words",
            "Copy",
            "ms",
        ]
        rows = [_detail_row(results, key, side) for key in keys for side in sides]
        title = f"{dataset}, {MODES[protocol]}"
        tables.append(Table(title, header, rows, 2, _detail_caption(results, keys)))
    return tables


def _detail_row(results: Results, key: Key, side: str) -> list[str]:
    row = results.row(key, side)
    label = key[1] + "*" * (key in results.missing)
    if row is None:
        return [label, side, *[MISSING] * 8]
    seconds = row["seconds_per_text"]
    return [
        label,
        side,
        percent(row["accuracy"], row["accuracy_interval"]),
        percent(row["joint_accuracy"], row["joint_accuracy_interval"]),
        _with_margin(results.gap(key)) if side == "unseen" else "",
        number(row[results.perplexity_shown]),
        number(row["dist3"], 2),
        number(row["mean_words"]),
        percent(row["copy_rate"]),
        number(seconds and 1000 * seconds, 0),
    ]


def _detail_caption(results: Results, keys: list[Key]) -> str:
    rows = [row for key in keys if (row := results.row(key, "seen"))]
    if not rows:
        return "* Some runs are missing."
    judge = rows[0]["judge_accuracy"]
    covers = "; or ".join(dict.fromkeys(COVERS[row["interval_covers"]] for row in rows))
    parts = [
        f"The judge's own held-out accuracy is {percent(judge)}%." if judge is not None else "",
        f"Accuracy, joint accuracy, gap and copy rate are in %; {PLUS_MINUS} is a 95% interval",
        f"that covers {covers}. PPL is {results.perplexity_shown.replace('_', ' ')}; Dist-3 is",
        f"over {rows[0]['dist3_texts']} texts; ms is decoding time a text.",
        *(
            f"{row['method']} had a pseudo-compositional batch in {percent(share)}% of updates."
            for row in rows
            if (share := row["pseudo_compositional_share"]) is not None
        ),
        "* Some runs are missing." if any(key in results.missing for key in keys) else "",
    ]
    return " ".join(part for part in parts if part)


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
    return Table("Main table", header, rows, caption=_averaged_caption(results))


def few_shot_table(results: Results) -> Table:
    rows = []
    for method in results.manifest["methods"]:
        averages = results.averages(method)
        sides = (_pair(averages, "few-shot", side) for side in SIDES)
        rows.append([method, *sides, _with_margin(averages.gap("few-shot"))])
    return Table(
        "Few-Shot", ["Method", "Seen", "Unseen", "Gap"], rows, caption=_averaged_caption(results)
    )


def _pair(averages: Averages, protocol: str, side: str) -> str:
    if not (accuracy := averages.accuracy(protocol, side)):
        return MISSING
    return f"{_with_margin(accuracy)} / {number(averages.perplexity(protocol, side))}"


def _averaged_caption(results: Results) -> str:
    return (
        f"Accuracy in % / {results.perplexity_shown.replace('_', ' ')}, averaged over "
        f"{', '.join(results.manifest['datasets'])}. {PLUS_MINUS} is a 95% interval; each data "
        "set's own table says what it covers. A dash marks a cell that was not run in full on "
        "every data set, and any average that would need it."
    )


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
            _with_margin(found),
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


def _with_margin(found: Interval | None) -> str:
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


def all_tables(results: Results) -> list[Table]:
    return [
        main_table(results),
        few_shot_table(results),
        *detail_tables(results),
        *comparison_tables(results),
        *aspect_tables(results),
        *provenance_tables(results),
    ]
