"""Rebuild the tables in the docs, and the README's picture, from benchmarks/scores/.

    python benchmarks/results.py

A table stands between `<!-- NAME -->` and `<!-- end -->`, and NAME is a key of `TABLES`.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import NormalDist, fmean

import matplotlib
from meta_trial import PLANS, best

from mctg.protocols.split import MODES
from mctg.reporting import plots
from mctg.reporting.api import markdown_table
from mctg.reporting.pooled_measures import Averages
from mctg.reporting.table import ReportTable, number, percent
from mctg.scoring.intervals import Estimate, Interval, gap_estimate, interval, paired_difference
from mctg.scoring.measures import GAP_PROTOCOLS, MAIN_CELLS, gap

SCORES = Path(__file__).parent / "scores"
DOCS = Path(__file__).parent.parent / "docs"
PAGES = (DOCS / "results.md", DOCS / "fluent.md")
FLUENT_RUNS = {"Yelp": "fluent-yelp", "cebab.csv": "fluent-cebab", "sgd.csv": "fluent-sgd"}
SHEETS = FLUENT_RUNS | {"Yelp at preset small": "yelp-acd-0"}
COMPOSE_RUNS = {
    "Yelp, ACD 1": ["yelp-acd-compose:1", "yelp-acd-ctrl:1"],
    "cebab.csv, ACD 0": ["cebab-acd-compose", "cebab-acd-0"],
    "E2E, ACD 0": ["e2e-acd-compose", "e2e-acd-0"],
    "Yelp, Few-Shot": ["yelp-few-shot-compose", "yelp-few-shot-0"],
    "Amazon, ACD 0": ["amazon-acd-compose", "amazon-acd-0"],
    "Mixture, ACD 0": ["mixture-acd-compose", "mixture-acd-0"],
}
PROTOCOL_RUNS = (
    "yelp-other-protocols",
    "yelp-acd-ctrl",
    "yelp-acd-compose",
    "yelp-few-shot-0",
    "yelp-few-shot-compose",
    "yelp-few-shot-meta",
)
PROCESSORS = {"Zen 4": "speed", "Zen 3": "speed-zen3"}
PUBLISHED_DCG = ("DCG, as published", "1", "81.0", "76.1", "80", "84")
"""Yelp's ACD splits, from the authors' repository."""
UNTIMED = ("fluent", "meta-fluent")
"""They ran on another processor than the other rows of their table."""
TABLES: dict[str, Callable[[], ReportTable]] = {}


def table(make: Callable[[], ReportTable]) -> Callable[[], ReportTable]:
    TABLES[make.__name__] = make
    return make


def read(name: str) -> dict:
    return json.loads((SCORES / f"{name}.json").read_text())


def lines(name: str) -> list[dict]:
    return [json.loads(line) for line in (SCORES / f"{name}.jsonl").read_text().splitlines()]


def sides(*names: str) -> dict[str, dict[str, dict]]:
    """`bench --json` outputs by method and side. `NAME:1` is split 1 of a run of several."""
    found: dict[str, dict[str, dict]] = {}
    for name, _, index in (name.partition(":") for name in names):
        for row in read(name)["per_run" if index else "rows"]:
            if not index or row["index"] == int(index):
                found.setdefault(row["method"], {})[row["side"]] = row
    return found


def ranked(name: str) -> dict[str, dict[str, dict]]:
    """A run's methods, with the most usable texts on the unseen side first."""
    return dict(sorted(sides(name).items(), key=lambda item: -item[1]["unseen"]["usable"]))


def costs(row: dict) -> list[str]:
    seconds = row["seconds_per_text"]
    return [number(row["training_seconds"], 0), number(seconds and 1000 * seconds, 0)]


def accuracy(row: dict) -> str:
    return percent(row["accuracy"], row["accuracy_interval"])


def make(header: str, rows: Sequence[Sequence[str]], labels: int = 1) -> ReportTable:
    return ReportTable("", header.split("|"), rows, labels)


def quality(name: str) -> ReportTable:
    rows = []
    for method, found in ranked(name).items():
        row = found["unseen"]
        rows.append(
            [
                method,
                number(row["best_of"], 0),
                percent(row["usable"], row["usable_interval"]),
                *(percent(row[key]) for key in ("joint_accuracy", "natural", "duplicate_rate")),
                number(row["variety"], 2),
                number(row["worth"], 2, row["worth_interval"]),
            ]
        )
    return make("Method|Drafts|Usable|Joint|Natural|Duplicates|Variety|Worth", rows)


def papers_measures(name: str) -> ReportTable:
    rows = []
    for method, found in ranked(name).items():
        seen, unseen = found["seen"], found["unseen"]
        rows.append(
            [
                method,
                accuracy(seen),
                accuracy(unseen),
                percent(gap(seen["accuracy"], unseen["accuracy"])),
                number(unseen["corpus_perplexity"], 0),
                number(unseen["dist3"], 2),
                number(unseen["mean_words"]),
                *(["\N{EN DASH}"] * 2 if method in UNTIMED else costs(unseen)),
            ]
        )
    return make("Method|Seen|Unseen|Gap|PPL|Dist-3|Words|Training, s|ms a text", rows)


for run, name in {"yelp-acd-0": "yelp", "yelp-modern": "modern"}.items():
    TABLES[f"{name}_quality"] = partial(quality, run)
    TABLES[f"{name}_accuracy"] = partial(papers_measures, run)


@table
def latent_hold_out() -> ReportTable:
    rows = [
        [
            method,
            *(accuracy(both[side]) for side in ("seen", "unseen")),
            *(percent(both[side]["joint_accuracy"]) for side in ("seen", "unseen")),
        ]
        for method, both in sides("yelp-hold-out-latent").items()
    ]
    return make("Method|Seen|Unseen|Joint, seen|Joint, unseen", rows)


@table
def junk() -> ReportTable:
    found: dict[str, dict[str, str]] = {}
    for line in lines("junk"):
        found.setdefault(line["kind"], {})[line["data"]] = percent(line["natural"], digits=0)
    rows = [[kind, *shares.values()] for kind, shares in found.items()]
    return make("|".join(["Texts", *found["real text"]]), rows)


def ratings(name: str) -> dict[str, dict]:
    return {r["method"]: r for r in read(name)["ratings"]["rows"] if r["side"] == "unseen"}


@table
def fluent() -> ReportTable:
    rows = []
    for data, name in FLUENT_RUNS.items():
        for method in ("real-text", "fluent", "compose"):
            row, rated = sides(name)[method]["unseen"], ratings(name)[method]
            rows.append(
                [
                    data * (method == "real-text"),
                    method,
                    percent(rated["natural_and_right"], rated["natural_and_right_interval"]),
                    *(percent(row[key]) for key in ("usable", "accuracy", "duplicate_rate")),
                    *(number(row[key], 2) for key in ("variety", "dist3")),
                    number(row["worth"], 2, row["worth_interval"]),
                ]
            )
    return make("Data|Writer|Kept|Usable|Accuracy|Duplicates|Variety|Dist-3|Worth", rows, 2)


@table
def fluent_ablation() -> ReportTable:
    found = {"fluent": sides("fluent-yelp")["fluent"], **sides("fluent-ablation")}
    rows = [
        [
            method,
            percent(row["usable"], row["usable_interval"]),
            *(percent(row[key]) for key in ("joint_accuracy", "natural")),
            *(number(row[key], 2) for key in ("variety", "worth")),
            costs(row)[1],
        ]
        for method, row in ((method, both["unseen"]) for method, both in found.items())
    ]
    return make("Row|Usable|Joint|Natural|Variety|Worth|ms a text", rows)


@table
def blind_reading() -> ReportTable:
    keys = ("natural", "natural_by_scorer")
    rows = [
        [data * (not i), method, str(r["texts"]), *(percent(r[key], digits=0) for key in keys)]
        for data, name in SHEETS.items()
        for i, (method, r) in enumerate(ratings(name).items())
    ]
    return make("Sheet|Writer|Texts|Natural, by the reader|By the scorer", rows, 2)


@table
def yelp_kept() -> ReportTable:
    rows = [
        [method, percent(r["natural_and_right"], r["natural_and_right_interval"])]
        for method, r in ratings("yelp-acd-0").items()
    ]
    return make("Method|Kept", rows)


@table
def agreement() -> ReportTable:
    found = {data: read(name)["ratings"]["agreement"][0] for data, name in SHEETS.items()}
    rows = [
        [data, str(r["texts"]), percent(r["with_judge"], digits=0), number(r["kappa"], 2)]
        for data, r in found.items()
    ]
    return make("Sheet|Texts|Agreement|Cohen's \N{GREEK SMALL LETTER KAPPA}", rows)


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
            number(both["unseen"]["best_of"], 0),
            *(accuracy(both[side]) for side in ("seen", "unseen")),
            *(number(both[side]["perplexity"], 0) for side in ("seen", "unseen")),
        ]
        for method, both in sides("yelp-paper").items()
    ]
    return make("Method|Drafts|Seen|Unseen|PPL, seen|PPL, unseen", [PUBLISHED_DCG, *rows])


@table
def meta_tuning() -> ReportTable:
    tried: dict[str, list[dict]] = {}
    for base in PLANS:
        for line in (line for line in lines("meta-tuning") if line["base"] == base):
            tried.setdefault(line["method"], []).append(line)
    rows = [
        [
            method,
            ", ".join(f"{name}={json.dumps(value)}" for name, value in best(found).items()),
            ", ".join(percent(line["usable"], digits=0) for line in found),
        ]
        for method, found in tried.items()
    ]
    return make("Method|Chosen|Usable, by candidate", rows, 2)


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
                    percent(fmean(row["usable"] for row in unseen)),
                    *(meta_gain(base, side) * (method != base) for side in ("seen", "unseen")),
                ]
            )
    return make("Method|Seeds|Seen|Unseen|Usable|Gain, seen|Gain, unseen", rows)


@table
def meta_ablation() -> ReportTable:
    found, rows = read("meta-ablation"), []
    differences = {
        (c["method"], c["versus"]): percent(c["difference"], c["interval"])
        for c in found["comparisons"]
        if c["side"] == "unseen"
    }
    for method, both in sides("meta-ablation").items():
        runs = [r for r in found["per_run"] if (r["method"], r["side"]) == (method, "unseen")]
        rows.append(
            [
                method,
                accuracy(both["seen"]),
                accuracy(both["unseen"]),
                ", ".join(percent(run["accuracy"]) for run in runs),
                *(differences.get((method, base), "") for base in ("ctrl", "meta-ctrl")),
            ]
        )
    return make("Row|Seen|Unseen|Unseen by seed|Against ctrl|Against meta-ctrl", rows)


@table
def compose_against_ctrl() -> ReportTable:
    rows = []
    for split, names in COMPOSE_RUNS.items():
        found = sides(*names)
        for method in ("compose", "ctrl", "nearest-seen", "real-text"):
            seen, unseen = found[method]["seen"], found[method]["unseen"]
            rows.append(
                [
                    split * (method == "compose"),
                    method,
                    percent(seen["accuracy"]),
                    accuracy(unseen),
                    percent(unseen["joint_accuracy"]),
                ]
            )
    return make("Split|Method|Seen|Unseen|Joint", rows, 2)


@table
def compose_quality() -> ReportTable:
    rows = []
    for split, names in COMPOSE_RUNS.items():
        found = sides(*names)
        for side in ("unseen", "seen"):
            ours, real = found["compose"][side], found["real-text"][side]
            ratios = (ours[k] / real[k] for k in ("corpus_perplexity", "dist3", "mean_words"))
            rows.append(
                [
                    split * (side == "unseen"),
                    side,
                    *(number(ratio, 2) for ratio in ratios),
                    percent(ours["copy_rate"]),
                ]
            )
    return make("Split|Side|PPL|Dist-3|Words|Copy, %", rows, 2)


@table
def decoding_cost() -> ReportTable:
    rows = [
        [r["data"], str(r["bare"]), str(r["compose"]), number(r["bare"] / r["compose"], 2)]
        for r in lines("decoding")
    ]
    return make("Trained on|Bare, tokens/s|compose, tokens/s|Cost", rows)


@table
def ablation() -> ReportTable:
    rows = [
        [
            r["row"] + " (Few-Shot)" * (r["protocol"] != "acd"),
            percent(r["accuracy"]),
            percent(r["joint_accuracy"]),
            number(r["corpus_perplexity"], 0),
            number(r["dist3"], 2),
        ]
        for r in lines("ablation")
    ]
    return make("Variant|Unseen|Joint|PPL|Dist-3", rows)


@table
def filling() -> ReportTable:
    found = lines("fill")
    rows = [[r["data"], r["writer"], number(r["worth"], 2, r["worth_interval"])] for r in found]
    return make("Data|Writer|Worth", rows, 2)


@table
def filling_read() -> ReportTable:
    rows = [
        [
            *(r["data"], r["writer"], str(r["texts"])),
            *(percent(r[key] / r["texts"], digits=0) for key in ("natural", "right", "kept")),
        ]
        for r in lines("fill-reading")
    ]
    return make("Data|Writer|Texts|Natural|Rightly labelled|Kept", rows, 2)


@table
def fluent_worth() -> ReportTable:
    found = lines("fluent-worth")
    return make(
        "Texts|Worth", [[r["texts"], number(r["worth"], 2, r["worth_interval"])] for r in found]
    )


@table
def duplicates() -> ReportTable:
    rows = [
        [r["data"], f"{r['rows']:,}", number(r["tenth"], 2), number(r["all"], 2)]
        for r in lines("duplicates")
    ]
    return make("Data|Rows|A tenth of them, s|All of them, s", rows)


@table
def speed() -> ReportTable:
    found = read("speed")
    rows = [
        [
            key,
            *(
                f"{path[who]['rate']:.1f} {path['unit']} ({path[who]['share']:.0%})"
                for who in ("baseline", "mctg")
            ),
            f"{found['ratios'][key]:.1f}\N{MULTIPLICATION SIGN}",
        ]
        for key, path in found["paths"].items()
    ]
    return make("Work|Baseline|mctg|Ratio", rows)


@table
def peers() -> ReportTable:
    rows = []
    for processor, name in PROCESSORS.items():
        for i, found in enumerate(read(name)["decoding"]):
            rates = found["tokens_per_second"]
            others = [rates.get(who) for who in ("ctranslate2", "generate")]
            rows.append(
                [
                    processor * (not i),
                    found["model"].partition("/")[2],
                    found["precision"],
                    *(number(rate, 0) for rate in (rates["mctg"], *others)),
                    *(number(rate and rates["mctg"] / rate, 2) for rate in others),
                    number(found["first_call_seconds"]),
                ]
            )
    ratios = "\N{DIVISION SIGN} CTranslate2|\N{DIVISION SIGN} generate"
    header = f"Processor|Model|Precision|mctg|CTranslate2|generate|{ratios}|First call, s"
    return make(header, rows, 3)


@table
def precision() -> ReportTable:
    rows = [
        [r["model"].partition("/")[2], r["precision"], number(r["kl"], 4), number(r["perplexity"])]
        for r in lines("precision")
    ]
    return make("Model|Precision|KL from float32|Perplexity", rows, 2)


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


if __name__ == "__main__":
    draw(DOCS / "every-method.png")
    for page in PAGES:
        page.write_text(rebuilt(page.read_text(encoding="utf-8")), encoding="utf-8")
