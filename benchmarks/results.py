"""Rebuild the tables and the picture in the docs from benchmarks/scores/.

    python benchmarks/results.py

A table stands between `<!-- NAME -->` and `<!-- end -->`, and NAME is a key of `TABLES`.
"""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import NormalDist, fmean

import matplotlib
from meta_trial import PLANS

from mctg.protocols.split import MODES
from mctg.reporting import plots
from mctg.reporting.api import markdown_table
from mctg.reporting.pooled_measures import Averages
from mctg.reporting.table import ReportTable, number, percent
from mctg.scoring.intervals import (
    Estimate,
    Interval,
    average,
    gap_estimate,
    interval,
    paired_difference,
)
from mctg.scoring.measures import GAP_PROTOCOLS, MAIN_CELLS, gap

SCORES = Path(__file__).parent / "scores"
DOCS = Path(__file__).parent.parent / "docs"
PAGES = (DOCS / "results.md", DOCS / "leaderboard.md", DOCS.parent / "README.md")
FLUENT_RUNS = {"Yelp": "fluent-yelp", "cebab.csv": "fluent-cebab", "sgd.csv": "fluent-sgd"}
PROTOCOL_RUNS = (
    "yelp-other-protocols",
    "yelp-acd-ctrl",
    "yelp-acd-compose",
    "yelp-few-shot-0",
    "yelp-few-shot-compose",
    "yelp-few-shot-meta",
)
PUBLISHED_DCG = ("DCG, as published", "81.0", "76.1", "80", "84")
"""Yelp's ACD splits, from the authors' repository."""
FRAGMENTS = ("first half", "second half", "spliced halves")
TABLES: dict[str, Callable[[], ReportTable]] = {}


def table(make: Callable[[], ReportTable]) -> Callable[[], ReportTable]:
    TABLES[make.__name__] = make
    return make


def read(name: str) -> dict:
    return json.loads((SCORES / f"{name}.json").read_text())


def lines(name: str) -> list[dict]:
    return [json.loads(line) for line in (SCORES / f"{name}.jsonl").read_text().splitlines()]


def sides(name: str) -> dict[str, dict[str, dict]]:
    """An output of `bench --json`, by method and side."""
    found: dict[str, dict[str, dict]] = {}
    for row in read(name)["rows"]:
        found.setdefault(row["method"], {})[row["side"]] = row
    return found


def ranked(name: str) -> dict[str, dict[str, dict]]:
    """A run's methods, with the most accurate on the unseen side first."""
    return dict(sorted(sides(name).items(), key=lambda item: -item[1]["unseen"]["accuracy"]))


def accuracy(row: dict) -> str:
    return percent(row["accuracy"], row["accuracy_interval"])


def make(header: str, rows: Sequence[Sequence[str]], labels: int = 1) -> ReportTable:
    return ReportTable("", header.split("|"), rows, labels)


def ratings(name: str) -> dict[str, dict]:
    return {r["method"]: r for r in read(name)["ratings"]["rows"] if r["side"] == "unseen"}


def kept(rated: dict) -> str:
    return percent(rated["natural_and_right"], rated["natural_and_right_interval"])


@table
def every_method() -> ReportTable:
    found = ranked("yelp-acd-0") | {"ctrl on SmolLM2": sides("yelp-modern")["ctrl"]}
    rows = []
    for method, both in found.items():
        seen, unseen = both["seen"], both["unseen"]
        rows.append(
            [
                method,
                percent(seen["accuracy"]),
                accuracy(unseen),
                number(unseen["worth"], 2),
                number(unseen["corpus_perplexity"], 0),
            ]
        )
    return make("Method|Seen|Unseen|Worth|PPL", rows)


@table
def yelp_kept() -> ReportTable:
    found = ratings("yelp-acd-0")
    return make("|".join(found), [[kept(rated) for rated in found.values()]], 0)


@table
def fluent() -> ReportTable:
    def figures(row: dict) -> list[str]:
        return [
            percent(row["accuracy"]),
            *(number(row[key], 2) for key in ("variety", "worth")),
        ]

    rows = []
    for data, name in FLUENT_RUNS.items():
        for method in ("real-text", "fluent", "compose"):
            row, rated = sides(name)[method]["unseen"], ratings(name)[method]
            rows.append([data * (method == "real-text"), method, kept(rated), *figures(row)])
        if data == "Yelp":
            row = sides("fluent-ablation")["one-draft"]["unseen"]
            rows.append(["", "fluent, one draft", percent(None), *figures(row)])
    return make("Data|Writer|Kept|Accuracy|Variety|Worth", rows, 2)


@table
def sense() -> ReportTable:
    found = {}
    for line in lines("sense"):
        fragments = fmean(line["junk"].pop(kind) for kind in FRAGMENTS)
        shares = (
            line["agreement"],
            line["writers"]["real text"]["natural"],
            line["senseless_passed"],
        )
        found[line["data"]] = [*shares, fragments, max(line["junk"].values())]
    found["mean"] = list(map(fmean, zip(*found.values())))
    rows = [[name, *map(percent, shares)] for name, shares in found.items()]
    return make("Left out|Agreement|Real text|Senseless text|Fragments|Other junk, at most", rows)


def suite_entries() -> list[dict]:
    """The leaderboard's finished methods, each with the score of its first drafts."""
    entries = {e["method"]: e for e in read("leaderboard")["leaderboard"] if e["score"] is not None}

    def one_draft(entry: dict) -> float | None:
        name = entry["method"] + ", one draft" * (entry["best_of"] > 1)
        return entries.get(name, {}).get("score")

    return [
        entry | {"one_draft": one_draft(entry)}
        for method, entry in entries.items()
        if not method.endswith("one draft")
    ]


@table
def leaderboard() -> ReportTable:
    entries = suite_entries()
    rows = [
        [
            entry["method"],
            str(entry["best_of"]),
            percent(entry["score"], entry["score_interval"]),
            *map(percent, (entry["one_draft"], *entry["by_dataset"].values())),
            *(percent(entry[name]) for name in ("seen_accuracy", "accuracy")),
        ]
        for entry in entries
    ]
    datasets = "|".join(entries[0]["by_dataset"])
    return make(f"Method|Drafts|Usable|One draft|{datasets}|Seen|Unseen", rows)


@table
def headline() -> ReportTable:
    shown = ("score", "one_draft", "accuracy")
    rows = [
        [entry["method"], str(entry["best_of"]), *(percent(entry[name]) for name in shown)]
        for entry in suite_entries()
    ]
    return make("Method|Drafts|Usable, %|With one draft|Accuracy, %", rows)


def estimate(row: dict) -> Estimate:
    """One run's accuracy, with the variance that its interval was made from."""
    margin = Interval(row["accuracy"], *row["accuracy_interval"], "sampling").margin
    return Estimate(row["accuracy"], (margin / NormalDist().inv_cdf(0.975)) ** 2)


def averages(method: str) -> Averages:
    """What a report would show, had one command run all of `PROTOCOL_RUNS`."""
    rows, runs = {}, {}
    for found in map(read, PROTOCOL_RUNS):
        for row in (row for row in found["rows"] if row["method"] == method):
            cell = row["protocol"], row["side"]
            alike = [
                r
                for r in found["per_run"]
                if (r["method"], r["protocol"], r["side"]) == (method, *cell)
            ]
            runs[cell] = {(str(i), 0): estimate(r) for i, r in enumerate(alike or [row])}
            ends = interval(runs[cell], row["accuracy"]).ends(0, 1)
            rows[cell] = [row | {"accuracy_interval": ends}]
    gaps = {}
    for protocol in GAP_PROTOCOLS:
        seen, unseen = runs[protocol, "seen"], runs[protocol, "unseen"]
        value = gap(*(rows[protocol, side][0]["accuracy"] for side in ("seen", "unseen")))
        gaps[protocol] = [interval({k: gap_estimate(seen[k], unseen[k]) for k in seen}, value)]
    return Averages(rows, gaps, "corpus_perplexity")


@table
def protocols() -> ReportTable:
    cells = [*MAIN_CELLS, ("few-shot", "seen"), ("few-shot", "unseen")]
    columns = []
    for found in map(averages, ("ctrl", "meta-ctrl", "compose")):
        rows, summary = [found.rows[cell][0] for cell in cells], found.summary()
        columns.append(
            [
                *(f"{accuracy(row)} / {number(row['corpus_perplexity'], 0)}" for row in rows),
                percent(summary["A_avg"], summary["A_avg_interval"]),
                number(summary["P_avg"], 0),
                percent(summary["G_avg"], summary["G_avg_interval"]),
            ]
        )
    names = [*(f"{MODES[protocol]}, {side}" for protocol, side in cells), "A_avg", "P_avg", "G_avg"]
    return make("Measure|ctrl|meta-ctrl|compose", list(zip(names, *columns)))


@table
def papers_set_up() -> ReportTable:
    rows = [
        [
            method,
            *(accuracy(both[side]) for side in ("seen", "unseen")),
            *(number(both[side]["perplexity"], 0) for side in ("seen", "unseen")),
        ]
        for method, both in sides("yelp-paper").items()
    ]
    return make("Method|Seen|Unseen|PPL, seen|PPL, unseen", [PUBLISHED_DCG, *rows])


@table
def dcg_splits() -> ReportTable:
    found = lines("dcg-splits")

    def summary(name: str, splits: Sequence[dict]) -> list[str]:
        each = ([split[side] for split in splits] for side in ("seen", "unseen"))
        shown = (f"{percent(fmean(a))} ({percent(min(a))} to {percent(max(a))})" for a in each)
        return [name, str(len(splits)), *shown]

    rows = [[PUBLISHED_DCG[0], "10", *PUBLISHED_DCG[1:3]], summary("dcg", found)]
    for count in (1, 2, 3):
        plural = (s for s in found if sum("plural" in c for c in s["seen_combinations"]) == count)
        if some := list(plural):
            rows.append(summary(f"dcg, plural in {count} of 4 seen combinations", some))
    return make("Method|Splits|Seen|Unseen", rows)


@table
def authors_texts() -> ReportTable:
    found = read("yelp-paper-authors-texts")
    row = [str(found["texts"]), accuracy(found), number(found["perplexity"], 0)]
    return make("Texts|Accuracy|PPL", [row], 0)


def suite_gains(method: str, side: str, measure: str) -> dict[str, Interval]:
    """By data set: the meta- form's figure less its base method's."""
    gains = {}
    for one in read("leaderboard")["comparisons"]:
        ours = method in (one["method"], one["versus"])
        if ours and (one["side"], one["measure"]) == (side, measure):
            sign = 1 if one["method"] == method else -1
            ends = sorted(sign * end for end in one["interval"])
            gain = Interval(sign * one["difference"], *ends, one["interval_covers"])
            gains[one["dataset"]] = gain
    return gains


@table
def meta_suite() -> ReportTable:
    entries, columns = suite_entries(), {}
    datasets = list(entries[0]["by_dataset"])
    overall = {
        "Suite": ("unseen", "accuracy"),
        "Suite, seen side": ("seen", "accuracy"),
        "Suite, usable": ("unseen", "usable"),
    }
    for method in sorted(e["method"] for e in entries if e["method"].startswith("meta-")):
        gains = [suite_gains(method, *figure) for figure in overall.values()]
        means = [average([each[name] for name in datasets], independent=True) for each in gains]
        shown = [*(gains[0][name] for name in datasets), *means]
        columns[method] = [percent(gain.value, gain.ends()) for gain in shown]
    rows = list(zip([*datasets, *overall], *columns.values()))
    return make("|".join(["Gain on", *columns]), rows)


def trial_runs(method: str, side: str) -> dict[tuple[str, int], dict]:
    found = (r for r in lines("meta-trial") if (r["method"], r["side"]) == (method, side))
    return {("acd:0", row["seed"]): row for row in found}


def meta_gain(base: str, side: str) -> str:
    meta, plain = (
        {key: estimate(row) for key, row in trial_runs(method, side).items()}
        for method in (f"meta-{base}", base)
    )
    gain = paired_difference(meta, plain)
    assert gain is not None
    return percent(gain.value, gain.ends())


@table
def meta_trial() -> ReportTable:
    """A trial is shown only once all of its planned seeds have run."""
    rows = []
    for base in (b for b, plan in PLANS.items() if len(trial_runs(b, "unseen")) == plan.seeds):
        for method in (base, f"meta-{base}"):
            seen, unseen = (trial_runs(method, side).values() for side in ("seen", "unseen"))
            rows.append(
                [
                    method,
                    str(len(unseen)),
                    *(percent(fmean(row["accuracy"] for row in runs)) for runs in (seen, unseen)),
                    *(meta_gain(base, side) * (method != base) for side in ("seen", "unseen")),
                ]
            )
    return make("Method|Seeds|Seen|Unseen|Gain, seen|Gain, unseen", rows)


@table
def filling() -> ReportTable:
    found: dict[str, dict[str, list[float]]] = {}
    for line in lines("fill"):
        found.setdefault(line["writer"], {}).setdefault(line["data"], []).append(line["worth"])
    rows, plain = [], found["one plain prompt"]
    for writer, own in found.items():
        pairs = ((a - b) for data in own for a, b in zip(own[data], plain[data], strict=True))
        gain = interval({("", i): Estimate(one, 0) for i, one in enumerate(pairs)})
        means = list(map(fmean, own.values()))
        shown = "" if own is plain else number(gain.value, 2, gain.ends())
        rows.append([writer, *(number(one, 2) for one in (*means, fmean(means))), shown])
    return make("|".join(["Rows from", *plain, "Mean", "Less the plain prompt"]), rows)


@table
def fill_checks() -> ReportTable:
    rows = [
        [
            line["data"],
            f"{line['right_passed']} of {line['right']}",
            *(str(line[fault]) for fault in ("duplicates", "mislabelled")),
            f"{line['wrong_stopped']} of {line['wrong']}",
        ]
        for line in lines("fill-checks")
    ]
    return make(
        "Table|Right rows passed|Dropped as duplicates|Dropped by the critic|Wrong rows stopped",
        rows,
    )


@table
def local_filling() -> ReportTable:
    rows = [
        [
            line["data"],
            str(line["seed"]),
            *(number(line[name], 2) for name in ("worth", "oversampling")),
            *(f"{line[name]['kept']} of {line[name]['texts']}" for name in ("read", "real_read")),
        ]
        for line in lines("fill-local")
    ]
    return make("Table|Seed|Worth|Oversampling's|Kept|Real rows kept", rows)


@table
def speed() -> ReportTable:
    found, engines = read("speed"), ("mctg", "transformers", "ctranslate2", "llama.cpp")
    measured = []
    for work, path in found["paths"].items():
        rates = {"mctg": path["mctg"]["rate"], "transformers": path["baseline"]["rate"]}
        measured += [(f"{work}, {path['unit']}", path["model"], "float32", rates)]
    for row in found["decoding"]:
        measured += [
            ("decoding, tokens/s", row["model"], row["precision"], row["tokens_per_second"])
        ]
    for row in found["long_prompts"]:
        measured += [(f"{row['work']}, texts/s", row["model"], row["precision"], row["rates"])]
    rows = [
        [
            *(work, model.rpartition("/")[2], precision),
            *(number(rates.get(who), 0 if "tokens" in work else 2) for who in engines),
            number(rates["mctg"] / max(r for who, r in rates.items() if who != "mctg"), 2),
        ]
        for work, model, precision, rates in measured
    ]
    return make("Work|Model|Precision|mctg|transformers|CTranslate2|llama.cpp|Ratio", rows, 3)


@table
def precision() -> ReportTable:
    found: dict[tuple[str, str], dict[str, str]] = {}
    for line in lines("precision"):
        row = line["model"].partition("/")[2], line["engine"]
        found.setdefault(row, {})[line["precision"]] = number(line["kl"], 4)
    columns = list(found["distilgpt2", "mctg"])
    rows = [[*row, *(kl.get(c, number(None)) for c in columns)] for row, kl in found.items()]
    return make("|".join(["Model", "Engine", *columns]), sorted(rows), 2)


@table
def scale() -> ReportTable:
    found = lines("scale")
    rows = [
        [
            *(small["work"], small["method"], f"{small['texts']:,} and {large['texts']:,}"),
            number(large["seconds"] / small["seconds"]),
            f"{number(small['peak_gb'])} and {number(large['peak_gb'])}",
        ]
        for small, large in zip(found[::2], found[1::2])
    ]
    return make("Work|Method|Texts|Ratio of times|Peak GiB", rows, 2)


def rebuilt(page: str) -> str:
    def fill(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{markdown_table(TABLES[found[1]]())}<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fill, page, flags=re.DOTALL)


def draw(path: Path) -> None:
    with matplotlib.rc_context(plots.STYLE):
        pairs = [(m["seen"], m["unseen"]) for m in ranked("yelp-acd-0").values()]
        axes = plots.seen_and_unseen(pairs, label_width=26)
        dots = [line for line in axes.lines if line.get_marker() == "o"]
        axes.legend(dots[:2], ["seen", "unseen"], loc="upper left")
        axes.set_title("Yelp, ACD split 0, with 95% intervals", loc="left", fontsize=9)
        axes.figure.set_figwidth(5.6)
        axes.figure.savefig(path, dpi=120)


def main() -> None:
    draw(DOCS / "every-method.png")
    for page in PAGES:
        page.write_text(rebuilt(page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
