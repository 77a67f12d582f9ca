"""The tables that span a run: averages, aspects, ratings and provenance."""

from mctg.protocols.split import MODES
from mctg.reporting.comparison_tables import comparison_tables
from mctg.reporting.headline_tables import BEST_OF, best_of, detail_tables, labelled
from mctg.reporting.pooled_measures import Averages
from mctg.reporting.results import Results
from mctg.reporting.runs import SIDES
from mctg.reporting.table import MISSING, ReportColumn, ReportTable, number, percent, tabulate
from mctg.scoring.intervals import Interval
from mctg.scoring.measures import MAIN_CELLS, whole_mean

_SHARES = (
    ReportColumn("Texts", "texts", 0, share=False),
    ReportColumn("Natural", "natural"),
    ReportColumn("Accuracy", "accuracy"),
    ReportColumn("Joint", "joint_accuracy"),
    ReportColumn("Natural and right", "natural_and_right"),
    ReportColumn("Judge's accuracy", "accuracy_by_judge"),
    ReportColumn("Scorer's natural", "natural_by_scorer"),
)
_AGREEMENT = (
    ReportColumn("Texts", "texts", 0, share=False),
    ReportColumn("Shared", "shared_texts", 0, share=False),
    ReportColumn("Between raters", "between_raters"),
    ReportColumn("Alpha", "alpha", 2, share=False),
    ReportColumn("With the judge", "with_judge"),
    ReportColumn("Kappa", "kappa", 2, share=False),
)
_AGREEMENT_CAPTION = (
    "Agreement is in %. Between raters it is over the shared texts, which two or more of them "
    "rated. Krippendorff's alpha and Cohen's kappa correct the share on their left for chance: 0 "
    "is chance and 1 is full agreement. For natural, the judge is the scorer of that name."
)


def averaged_tables(results: Results) -> list[ReportTable]:
    """The main table and Few-Shot's, each if one of its protocols was planned."""
    protocols = {protocol for _, _, protocol in results.runs}
    tables = [main_table(results)] if protocols - {"few-shot"} else []
    return [*tables, few_shot_table(results)] if "few-shot" in protocols else tables


def main_table(results: Results) -> ReportTable:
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


def few_shot_table(results: Results) -> ReportTable:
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
) -> ReportTable:
    drafts = [best_of(results, row[0]) for row in rows]
    rows = [[labelled(results, [k for k in results.runs if k[1] == m]), *rest] for m, *rest in rows]
    if any(drafts):
        header = [*header, BEST_OF.name]
        rows = [[*row, number(count, 0)] for row, count in zip(rows, drafts)]
    caption = (
        f"Accuracy in % / {results.perplexity_shown.replace('_', ' ')}, averaged over "
        f"{', '.join(results.manifest['datasets'])}. Brackets hold a 95% interval; each data "
        "set's own table says what it covers. A dash marks a cell that was not run in full on "
        "every data set, and any average that would need it."
    )
    return ReportTable(title, header, rows, caption=caption)


def aspect_tables(results: Results) -> list[ReportTable]:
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
        tables.append(ReportTable(f"{dataset}, accuracy by aspect", header, rows, 3, caption))
    return tables


def _with_interval(found: Interval | None) -> str:
    return percent(found.value, (found.low, found.high)) if found else MISSING


def provenance_tables(results: Results) -> list[ReportTable]:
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
        local = f"{backbone['name']} @ {backbone['revision'][:8]}" if backbone else MISSING
        methods.append(
            [
                label,
                ", ".join(results.chat_models(label)) or local,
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
        ReportTable("Data and judges", data_header, data, 4),
        ReportTable(
            "Methods",
            ["Method", "Model", "Seeds", "Trained on", "Runs", "Training, s a run"],
            methods,
            4,
        ),
    ]


def supporting_tables(results: Results) -> list[ReportTable]:
    """Every table but the headlines."""
    return [
        *averaged_tables(results),
        *detail_tables(results),
        *rating_tables(results),
        *comparison_tables(results),
        *aspect_tables(results),
        *provenance_tables(results),
    ]


def rating_tables(results: Results) -> list[ReportTable]:
    if not (ratings := results.rated):
        return []
    caption = (
        f"Rated blind by {', '.join(ratings['raters'])}. Shares are in %, and brackets hold a 95% "
        "interval for the choice of texts, not of raters. The judge and the scorer are measured "
        "on the same texts."
    )
    tables = []
    for dataset in dict.fromkeys(row["dataset"] for row in ratings["rows"]):
        shares = [
            ([row["method"], row["side"]], row)
            for row in ratings["rows"]
            if row["dataset"] == dataset
        ]
        agreement = [
            ([row["aspect"] or "natural"], row)
            for row in ratings["agreement"]
            if row["dataset"] == dataset
        ]
        tables += [
            tabulate(f"{dataset}, ratings", ["Method", "Side"], _SHARES, shares, caption),
            tabulate(
                f"{dataset}, agreement of ratings",
                ["Question"],
                _AGREEMENT,
                agreement,
                _AGREEMENT_CAPTION,
            ),
        ]
    return tables
