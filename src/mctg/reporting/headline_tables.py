"""The tables of one data set and protocol: its ranked headline, and every measure of each side."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import Any

from mctg.protocols.split import MODES
from mctg.reporting.comparisons import BETTER, WORSE, mark
from mctg.reporting.leaderboard import leaderboard, suite_ranking
from mctg.reporting.results import Results
from mctg.reporting.runs import SIDES, Key
from mctg.reporting.table import ReportColumn, ReportTable, Row, percent, tabulate

REFERENCE_ROWS = {
    "real-text": "has real texts of the asked combinations, and shows how people's writing scores",
    "nearest-seen": "has real texts of the closest seen combinations, and shows what a method that "
    "does not generalise would score",
    "uncontrolled": "is the backbone with no control, and shows the accuracy of chance",
    "keywords": "is junk made of each attribute's most telling words, and shows how little "
    "accuracy alone proves",
}
COVERS = {
    "sampling": "sampling noise alone",
    "seeds": "training seeds and sampling, on this split",
    "splits": "the choice of split, training and sampling",
}
_NO_RANKING = {
    "usable": "The rows are listed by usable, which counts some senseless texts and so is no "
    "ranking. Rank them with --reader.",
    None: "Here natural sees the form of texts but not their sense, so the rows are in no order of "
    "merit. Rank them with --reader.",
}
BEST_OF = ReportColumn("Best of", "best_of", 0, share=False)
_KEPT = ReportColumn("Kept", "kept")
_USABLE = ReportColumn("Usable", "usable")
_NATURAL = ReportColumn("Natural", "natural")
_WORTH = ReportColumn("Worth", "worth", 2, share=False)
_ACCURACY = ReportColumn("Accuracy", "accuracy")
_JOINT = ReportColumn("Joint", "joint_accuracy")
_GAP = ReportColumn("Gap", "gap")
_FAILED = ReportColumn("Failed texts", "failed_texts", 0, share=False)
_DIST3 = ReportColumn("Dist-3", "dist3", 2, share=False)


@dataclass(frozen=True)
class Setting:
    """A data set and protocol, with the key of each method that was planned on it."""

    results: Results
    keys: Sequence[Key]

    @property
    def title(self) -> str:
        return f"{self.keys[0][0]}, {MODES[self.keys[0][2]]}"

    @property
    def sides(self) -> Sequence[str]:
        return SIDES[:1] if self.keys[0][2] == "original" else SIDES

    @property
    def perplexity(self) -> ReportColumn:
        return ReportColumn("PPL", self.results.perplexity_shown, share=False)

    def label(self, key: Key) -> str:
        return labelled(self.results, [key]) + "*" * (key in self.results.missing)

    def row(self, key: Key, side: str) -> dict[str, Any]:
        """The side's measures, with the gap on the unseen side; empty if nothing has finished."""
        row = dict(self.results.row(key, side) or {})
        if side == "unseen" and (gap := self.results.gap(key)):
            row |= {"gap": gap.value, "gap_interval": (gap.low, gap.high)}
        return row

    def every_side(self) -> list[tuple[list[str], Row]]:
        return [([self.label(k), s], self.row(k, s)) for k in self.keys for s in self.sides]

    def caption(self, rows: Iterable[Row], *parts: str) -> str:
        covers = "; or ".join(dict.fromkeys(COVERS[row["interval_covers"]] for row in rows if row))
        starred = any(key in self.results.missing for key in self.keys)
        sentences = [
            *(parts if covers else ()),
            f"Brackets hold a 95% interval that covers {covers}." if covers else "",
            "* Some runs are missing." if starred else "",
        ]
        return " ".join(sentence for sentence in sentences if sentence)


def settings(results: Results) -> list[Setting]:
    keys = defaultdict(list)
    for key in results.runs:
        keys[key[0], key[2]].append(key)
    return [Setting(results, some) for some in keys.values()]


def labelled(results: Results, keys: Sequence[Key]) -> str:
    """The name of the method of these rows, with a warning if one is not comparable."""
    if any(run.stale for key in keys for run in results.runs[key]):
        return f"{keys[0][1]} (stale)"
    return keys[0][1] + " (not ranked)" * any(map(results.unranked, keys))


def marks_caption(results: Results) -> str:
    return (
        f"{BETTER} is better than {results.baseline} and {WORSE} is worse, by paired differences "
        "at 95%, with Bonferroni's correction for the number of rows."
        if results.baseline
        else ""
    )


def references_explained(results: Results) -> list[str]:
    methods = results.manifest["methods"].items()
    return [
        f"{label} {REFERENCE_ROWS[m['method']]}."
        for label, m in methods
        if is_reference(results, label)
    ]


def is_reference(results: Results, label: str) -> bool:
    return results.manifest["methods"][label]["method"] in REFERENCE_ROWS


def headline_tables(results: Results) -> list[ReportTable]:
    """A row for each method, in the order of the main measure on the unseen side."""
    return [*_suite_table(results), *(_headline(setting) for setting in settings(results))]


def _suite_table(results: Results) -> list[ReportTable]:
    if not (entries := leaderboard(results)):
        return []
    suite, measure = results.manifest["suite"], entries[0]["measure"]
    best = max if suite_ranking(results) else None
    columns = [
        BEST_OF,
        ReportColumn(measure.capitalize(), "score", best=best),
        *(ReportColumn(name, f"on {name}", best=best) for name in entries[0]["by_dataset"]),
        replace(_NATURAL, best=best),
        replace(_ACCURACY, best=max),
        ReportColumn("Seen acc.", "seen_accuracy", best=max),
    ]
    rows = [
        (
            [e["method"] + " \N{DAGGER}" * bool(e["departures"]), _last_part(e["backbone"])],
            e | {f"on {name}": value for name, value in e["by_dataset"].items()},
        )
        for e in entries
    ]
    caption = (
        f"Shares are in %, on unseen combinations but for the last. A data set's column has its "
        f"{measure}, and the others are means over the data sets. Brackets hold a 95% interval "
        "for these data sets and splits."
    )
    if any(entry["departures"] for entry in entries):
        caption += " \N{DAGGER} It departs from the suite, as the notes say."
    title = f"Suite {suite['name']}, version {suite['version']}: "
    title += f"ranked by {measure}" if best else "not ranked"
    references = [i for i, e in enumerate(entries) if is_reference(results, e["method"])]
    unranked = [i for i, entry in enumerate(entries) if entry["score"] is None]
    return [tabulate(title, ["Method", "Backbone"], columns, rows, caption, references, unranked)]


def _last_part(name: str | None) -> str:
    return PureWindowsPath(name).name if name else ""


def _headline(setting: Setting) -> ReportTable:
    results = setting.results
    side = "unseen" if any(results.row(key, "unseen") for key in setting.keys) else "seen"
    rows = {key: setting.row(key, side) for key in setting.keys}
    for key, row in rows.items():
        if row and side == "unseen":
            row["seen_accuracy"] = setting.row(key, "seen").get("accuracy")
    for one in results.comparisons if results.baseline else ():
        if one.first in rows and one.side == side:
            rows[one.first][f"{one.measure}_mark"] = mark(one.difference)
    place = setting.keys[0][0], setting.keys[0][2]
    ranking, measure = results.ranking(*place), results.main_measure(*place)
    ranked = sorted(rows, key=lambda key: _rank(rows[key], measure), reverse=True)
    best = max if ranking else None
    columns = [
        BEST_OF,
        replace(_KEPT, best=max),
        replace(_USABLE, best=best),
        replace(_NATURAL, best=best, interval=False),
        replace(_WORTH, best=max, interval=False),
        replace(_ACCURACY, best=max),
        replace(_JOINT, best=max, interval=False),
        ReportColumn("Seen acc.", "seen_accuracy", best=max),
        replace(_GAP, best=min, interval=False),
        replace(setting.perplexity, best=min),
        replace(_DIST3, best=max),
        *([_FAILED] if any(row.get("failed_texts") for row in rows.values()) else []),
    ]
    usable, drafts = (_has(rows.values(), key) for key in ("usable", "best_of"))
    caption = setting.caption(
        rows.values(),
        f"Kept texts are those of a blind sample that {results.reader} read as sensible and right "
        "in every aspect, less copies and near-duplicates; that is model-labelled."
        if _has(rows.values(), "kept")
        else "",
        "Usable texts are right in every aspect, natural, and neither copies nor near-duplicates."
        if usable
        else "",
        "" if ranking else _NO_RANKING[measure],
        "Best of is the number of drafts that each text was picked from." if drafts else "",
        f"Shares are in %, and PPL is {results.perplexity_shown.replace('_', ' ')}.",
        marks_caption(results),
    )
    return tabulate(
        f"{setting.title}: {side} combinations, "
        + (f"ranked by {ranking}" if ranking else "not ranked"),
        ["Method"],
        columns,
        [([setting.label(key)], rows[key]) for key in ranked],
        caption,
        [i for i, key in enumerate(ranked) if is_reference(results, key[1])],
        [i for i, key in enumerate(ranked) if results.unranked(key)],
    )


def _rank(row: Row, measure: str | None) -> list[float]:
    """Higher is better. Accuracy breaks ties, and a row without a figure is below all with one."""
    keys = ("ranked", measure, "accuracy") if measure else ("ranked",)
    return [-1 if row.get(key) is None else row[key] for key in keys]


def detail_tables(results: Results) -> list[ReportTable]:
    """For each data set and protocol, a row for each method and side."""
    makers = (_paper_measures, _quality, _reading, _other_judges)
    return [table for setting in settings(results) for make in makers if (table := make(setting))]


def _paper_measures(setting: Setting) -> ReportTable:
    rows = [
        (names, {**row, "ms": 1000 * seconds} if (seconds := row.get("seconds_per_text")) else row)
        for names, row in setting.every_side()
    ]
    finished = [row for _, row in rows if row]
    first = finished[0] if finished else {}
    judge = first.get("judge_accuracy")
    caption = setting.caption(
        finished,
        f"The judge's own held-out accuracy is {percent(judge)}%." if judge is not None else "",
        "Accuracy, joint accuracy, gap and copy rate are in %. PPL is",
        f"{setting.results.perplexity_shown.replace('_', ' ')}; Dist-3 is over",
        f"{first.get('dist3_texts')} texts; ms is decoding time a text.",
        *(
            f"{row['method']} had a pseudo-compositional batch in {percent(share)}% of updates."
            for row in finished
            if row["side"] == "seen" and (share := row["pseudo_compositional_share"]) is not None
        ),
    )
    columns = [
        BEST_OF,
        _ACCURACY,
        _JOINT,
        _GAP,
        setting.perplexity,
        _DIST3,
        ReportColumn("Words", "mean_words", share=False),
        ReportColumn("Copy", "copy_rate"),
        ReportColumn("ms", "ms", 0, share=False),
    ]
    return tabulate(setting.title, ["Method", "Side"], columns, rows, caption)


def _quality(setting: Setting) -> ReportTable | None:
    rows = setting.every_side()
    extra = setting.results.extra_measures
    columns = [
        _USABLE,
        _NATURAL,
        ReportColumn("Variety", "variety"),
        _WORTH,
        ReportColumn("Judges agree", "judge_agreement"),
        *(ReportColumn(name, name, 3, share=False) for name in extra),
    ]
    measures = [row for _, row in rows]
    if not any(_has(measures, column.key) for column in columns):
        return None
    reasons = defaultdict(list)
    for (method, side), row in rows:
        if side == setting.sides[-1] and row.get("worth_reason"):
            reasons[row["worth_reason"].rstrip(".")].append(method)
    caption = setting.caption(
        measures,
        "Shares are in %.",
        "Worth is 0 for texts that teach a probe nothing, and 1 for as much as real texts do."
        if _has(measures, "worth")
        else "",
        *(f"No worth for {', '.join(methods)}: {reason}." for reason, methods in reasons.items()),
    )
    title = f"{setting.title}, quality of the texts"
    return tabulate(title, ["Method", "Side"], columns, rows, caption)


def _reading(setting: Setting) -> ReportTable | None:
    rows = [
        (names, {**row, **row["reader"]})
        for names, row in setting.every_side()
        if row.get("reader")
    ]
    columns = [
        ReportColumn("Texts", "texts", 0, share=False),
        ReportColumn("Unanswered", "unanswered", 0, share=False),
        ReportColumn("Sense", "sense"),
        ReportColumn("All labels right", "joint_accuracy", interval=False),
        ReportColumn("Both", "natural_and_right"),
        _KEPT,
    ]
    caption = setting.caption(
        (row for _, row in rows),
        "Shares are in %, and model-labelled. Kept also leaves out copies and near-duplicates.",
    )
    title = f"{setting.title}, as read by {setting.results.reader}"
    return tabulate(title, ["Method", "Side"], columns, rows, caption) if rows else None


def _other_judges(setting: Setting) -> ReportTable | None:
    rows = [
        ([*names, judge], scores)
        for names, row in setting.every_side()
        for judge, scores in (row.get("other_judges") or {}).items()
    ]
    columns = [_ACCURACY, _JOINT, ReportColumn("Agreement", "agreement")]
    columns += [
        ReportColumn("Kappa", "kappa", 2, share=False),
        ReportColumn("Unanswered", "unanswered"),
    ]
    caption = "Shares are in %. Agreement is with the main judge, which the other tables show."
    title = f"{setting.title}, other judges"
    return tabulate(title, ["Method", "Side", "Judge"], columns, rows, caption) if rows else None


def best_of(results: Results, method: str) -> int | None:
    """The number of drafts, which a method keeps on every data set and protocol."""
    counts = [row.get("best_of") for row in results.rows if row["method"] == method]
    return max(filter(None, counts), default=None)


def _has(rows: Iterable[Row], key: str) -> bool:
    return any(row.get(key) is not None for row in rows)
