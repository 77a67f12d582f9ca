"""A suite's methods, ranked over all its data sets."""

from collections.abc import Mapping
from typing import Any, Protocol

from mctg.reporting.runs import Key
from mctg.scoring.intervals import Interval, average
from mctg.scoring.measures import whole_mean


class Rows(Protocol):
    """What it reads of `Results`."""

    @property
    def manifest(self) -> Mapping[str, Any]: ...
    @property
    def runs(self) -> Mapping[Key, Any]: ...
    def row(self, key: Key, side: str) -> dict[str, Any] | None: ...
    def ranking(self, dataset: str, protocol: str) -> str | None: ...
    def chat_models(self, label: str) -> list[str]: ...


def suite_ranking(results: Rows) -> str | None:
    """The best measure that ranks every data set."""
    each = {results.ranking(dataset, protocol) for dataset, _, protocol in results.runs}
    return next(measure for measure in (None, "accuracy", "usable", "kept") if measure in each)


def leaderboard(results: Rows) -> list[dict[str, Any]]:
    """Best first. A method has a `score` only if it has finished, and is comparable, everywhere."""
    if "suite" not in results.manifest or not results.runs:
        return []
    measure = suite_ranking(results) or "usable"
    places = list(dict.fromkeys((dataset, protocol) for dataset, _, protocol in results.runs))
    entries = []
    for method, about in results.manifest["methods"].items():
        keys = [(dataset, method, protocol) for dataset, protocol in places]
        unseen, seen = ([results.row(k, side) or {} for k in keys] for side in ("unseen", "seen"))
        mean = None
        if all(
            r.get(measure) is not None and r["ranked"] and not r["missing_runs"] for r in unseen
        ):
            ends = ((row[measure], *row[f"{measure}_interval"]) for row in unseen)
            parts = [Interval(value, low, high, "sampling") for value, low, high in ends]
            mean = average(parts, independent=True)
        backbone = ((about.get("models") or {}).get("backbone") or {}).get("name", "")
        entries.append(
            {
                "method": method,
                "measure": measure,
                "score": mean and round(mean.value, 4),
                "score_interval": mean and mean.ends(0, 1),
                "by_dataset": {key[0]: row.get(measure) for key, row in zip(keys, unseen)},
                "accuracy": _mean(unseen, "accuracy"),
                "seen_accuracy": _mean(seen, "accuracy"),
                "natural": _mean(unseen, "natural"),
                "best_of": max(filter(None, (row.get("best_of") for row in unseen)), default=None),
                "backbone": ", ".join(results.chat_models(method)) or backbone or None,
                "departures": about.get("departures", []),
            }
        )
    if suite_ranking(results):
        entries.sort(
            key=lambda entry: -1 if entry["score"] is None else entry["score"], reverse=True
        )
    return entries


def _mean(rows: list[dict[str, Any]], name: str) -> float | None:
    mean = whole_mean(row.get(name) for row in rows)
    return mean and round(mean, 4)
