"""A run folder's scores, pooled into rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mctg.chat.ledger import in_words, usage_of
from mctg.core.run_folder import READER, RunFolder
from mctg.protocols.split import MODES, PROTOCOLS
from mctg.reporting.comparisons import Comparison, compare
from mctg.reporting.leaderboard import leaderboard
from mctg.reporting.pooled_measures import Averages, plug_in_measures, quality
from mctg.reporting.rating_store import Ratings, summarise_ratings
from mctg.reporting.runs import SIDES, Key, Run, read_runs
from mctg.scoring import intervals
from mctg.scoring.intervals import Interval, RunKey
from mctg.scoring.measures import CREDITS, ScoredText, balance, dist3, gap, measure, whole_mean


@dataclass(frozen=True, repr=False)
class Results:
    """What `mctg.bench` returns. `to_json()` is what `--json` prints."""

    manifest: Mapping[str, Any]
    runs: Mapping[Key, Sequence[Run]]
    """The finished runs of every planned row."""
    missing: Mapping[Key, Sequence[str]]
    """Why each unfinished run of a row is so."""
    jobs: Mapping[str, int] = field(default_factory=dict)
    plan: Sequence[Mapping[str, Any]] = ()
    """After a dry run, each job and whether it is done."""
    ratings: Ratings = field(default_factory=Ratings)
    usage: Mapping[str, Any] | None = None
    """What the run folder's jobs have asked of chat models."""
    estimate: Mapping[str, Any] | None = None
    """After a dry run, what the unfinished jobs would ask of them."""
    baseline: str | None = None
    """The method that every other is compared with; without one, every pair is compared."""

    @classmethod
    def read(cls, folder: RunFolder, manifest: Mapping[str, Any] | None = None) -> "Results":
        manifest = manifest or folder.manifest()
        ratings, usage = Ratings.read(folder.path), usage_of(folder)
        return cls(manifest, *read_runs(folder, manifest), ratings=ratings, usage=usage)

    def __repr__(self) -> str:
        return f"Results({len(self.rows)} rows, jobs={dict(self.jobs)})"

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The measures of each data set, method, protocol and side, with all its texts pooled."""
        blank = dict.fromkeys(self.extra_measures)
        return [row | blank | extra for row, extra in zip(self._own_rows, self._extras)]

    @property
    def extra_measures(self) -> list[str]:
        """The keys that plug-in scorers add to every row."""
        return list(dict.fromkeys(name for extra in self._extras for name in extra))

    @cached_property
    def _extras(self) -> list[dict[str, Any]]:
        found = []
        for row in self._own_rows:
            runs, side = self.runs[row["dataset"], row["method"], row["protocol"]], row["side"]
            taken = [*row, "index", "seed", "gap"]
            found.append(plug_in_measures([r for r in runs if side in r.sides], side, taken))
        return found

    @cached_property
    def _own_rows(self) -> list[dict[str, Any]]:
        pooled = {
            (key, side): texts
            for key in self.runs
            for side in SIDES
            if (texts := [text for own in self._texts(key, side).values() for text in own])
        }
        rows = []
        for (key, side), texts in pooled.items():
            runs = self.runs[key]
            weights = [w for own in self._texts(key, side).values() for w in balance(own)]
            row = {**_named(key), "side": side, **measure(texts, weights)}
            row["dist3"], row["dist3_texts"] = self._dist3(key, side), self._fewest_texts[key[0]]
            row |= intervals.accuracy_intervals(self._texts(key, side), row)
            scored = [run for run in runs if side in run.sides]
            row |= quality(scored, side, row)
            held_out = runs[0].record["judge"]["held_out"]
            rows.append(
                row
                | {
                    "judge_accuracy": held_out and held_out["accuracy"],
                    "chat_model": ", ".join(self.chat_models(key[1])) or None,
                    "best_of": _best_of(self.manifest["methods"][key[1]]),
                    "sweep": self.manifest["methods"][key[1]].get("sweep", {}).get("settings"),
                    "stale": any(run.stale for run in runs),
                    "ranked": not self.unranked(key),
                    "splits": len({run.split["index"] for run in runs}),
                    "seeds": len({run.seed for run in runs}),
                    "missing_runs": len(self.missing.get(key, ())),
                    "training_seconds": _training_mean(runs, "seconds"),
                    "seconds_per_text": whole_mean(r.record.get("seconds_per_text") for r in runs),
                    "pseudo_compositional_share": _training_mean(
                        runs, "pseudo_compositional_share"
                    ),
                }
            )
        return rows

    def chat_models(self, label: str) -> list[str]:
        """The chat models that wrote a row's texts, as their server named them."""
        runs = (run for key, some in self.runs.items() if key[1] == label for run in some)
        served = {name for run in runs for name in run.record.get("chat", {}).get("models", ())}
        about = self.manifest["methods"][label]
        settings = about.get("settings", {})
        asked = settings.get("endpoint_model") or (
            settings.get("model") if about["method"] == "in-context" else None
        )
        return sorted(served) or ([asked] if asked else [])

    def row(self, key: Key, side: str) -> dict[str, Any] | None:
        return self._rows_by_key.get((*key, side))

    def unranked(self, key: Key) -> str:
        """Why a row cannot be compared with the others, if so."""
        return next((run.unranked for run in self.runs[key] if run.unranked), "")

    def ranking(self, dataset: str, protocol: str) -> str | None:
        """The measure that ranks a table. On some corpora `natural` passes much senseless text, so
        `usable` ranks only a suite, whose makers can check it on their data."""
        measure = self.main_measure(dataset, protocol)
        return None if measure == "usable" and "suite" not in self.manifest else measure

    def main_measure(self, dataset: str, protocol: str) -> str | None:
        """`kept` if the reader has read all of a table, and none if `usable` is blind to sense."""
        rows = [
            row
            for row in self.rows
            if (row["dataset"], row["protocol"]) == (dataset, protocol) and row["ranked"]
        ]
        if rows and all(row["kept"] is not None for row in rows):
            return "kept"
        if any(row["sees_sense"] is False for row in rows):
            return None
        return "usable" if any(row["usable"] is not None for row in rows) else "accuracy"

    @property
    def reader(self) -> str | None:
        return self.manifest["scorers"].get(READER, {}).get("model")  # type: ignore[no-any-return]

    def gap(self, key: Key) -> Interval | None:
        """The compositional gap: (seen - unseen) / seen accuracy."""
        rows = [self.row(key, side) for side in SIDES]
        value = gap(*(row["accuracy"] if row else None for row in rows))
        seen, unseen = (
            intervals.estimates(self._texts(key, s), CREDITS["accuracy"]) for s in SIDES
        )
        runs = {
            k: intervals.gap_estimate(seen[k], unseen[k])
            for k in unseen
            if k in seen and seen[k].value
        }
        return None if value is None or not runs else intervals.interval(runs, value).within(most=1)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return list(compare(self.runs, self.baseline))

    def averages(self, method: str) -> Averages:
        rows, gaps = {}, {}
        for protocol in PROTOCOLS:
            keys = [(dataset, method, protocol) for dataset in self.manifest["datasets"]]
            if any(key in self.missing for key in keys):
                continue
            for side in SIDES:
                if len(found := [row for key in keys if (row := self.row(key, side))]) == len(keys):
                    rows[protocol, side] = found
            if len(each := [one for key in keys if (one := self.gap(key))]) == len(keys):
                gaps[protocol] = each
        return Averages(rows, gaps, self.perplexity_shown)

    @property
    def perplexity_shown(self) -> str:
        return str(self.manifest["scoring"]["perplexity_shown"])

    @property
    def judges(self) -> dict[str, Any]:
        return {key[0]: runs[0].record["judge"] for key, runs in self.runs.items() if runs}

    @cached_property
    def rated(self) -> dict[str, Any] | None:
        """What people's ratings show, if any have been read."""
        return summarise_ratings(self.ratings, self.runs, self.manifest["datasets"])

    @property
    def finished(self) -> str | None:
        """When the last run was scored."""
        times = (run.record.get("finished", "") for runs in self.runs.values() for run in runs)
        return max(times, default="") or None

    @property
    def notes(self) -> list[str]:
        notes = [note for cell in self.manifest["cells"] for note in cell["notes"]]
        for key, causes in self.missing.items():
            notes += [f"{', '.join(key)}: {len(causes)} run(s) missing ({c})." for c in causes]
        notes += [
            f"{', '.join(key)}: the scorer {label} is missing ({cause})."
            for key, runs in self.runs.items()
            for run in runs
            for label, cause in run.unscored.items()
        ]
        notes += [
            "{dataset}, {method}, {protocol}: {failed_texts} of the {texts} {side} texts failed, "
            "being blank, refused or stubs. They count as wrong.".format_map(row)
            for row in self.rows
            if row["failed_texts"]
        ]
        notes += self._ranking_notes()
        if self.usage:
            notes.append(f"Chat models took {in_words(self.usage)}.")
        ran = defaultdict(set)
        for key, runs in self.runs.items():
            if key not in self.missing:
                ran[key[0], MODES[key[2]]].add(frozenset(run.key for run in runs))
        notes += [
            f"{', '.join(setting)}: the methods ran on different splits or seeds, so compare them "
            "by their paired differences."
            for setting, choices in ran.items()
            if len(choices) > 1
        ]
        if self.rated and (gone := self.rated["texts_no_longer_in_run"]):
            notes.append(f"{gone} rated text(s) are no longer in the run, and are left out.")
        return list(dict.fromkeys(notes))

    def to_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "per_run": [
                row | {"index": run.split["index"], "seed": run.seed}
                for key, runs in self.runs.items()
                for run in runs
                if len(runs) > 1
                for row in Results(self.manifest, {key: [run]}, {}).rows
            ],
            "gaps": [
                {**_named(key), **found.to_json("gap")}
                for key in self.runs
                if (found := self.gap(key))
            ],
            "comparisons": [comparison.to_json() for comparison in self.comparisons],
            "summary": {name: self.averages(name).summary() for name in self.manifest["methods"]},
            "judges": self.judges,
            "notes": self.notes,
            "jobs": dict(self.jobs),
            **({"leaderboard": board} if (board := leaderboard(self)) else {}),
            **({"ratings": self.rated} if self.rated else {}),
            **({"usage": self.usage} if self.usage else {}),
            **({"estimate": self.estimate} if self.estimate else {}),
            **({"plan": self.plan} if self.plan else {}),
        }

    def _ranking_notes(self) -> Iterator[str]:
        for key, runs in self.runs.items():
            name, row = ", ".join(key), self.row(key, "unseen") or self.row(key, "seen")
            if reason := self.unranked(key):
                yield f"{name} is not ranked or compared. {reason}"
            for run in (run for run in runs if run.repeated_by):
                seeds = ", ".join(map(str, (run.seed, *run.repeated_by)))
                yield f"{name}: seeds {seeds} gave the same texts, so they count as one."
            if row and self.reader and row["kept"] is None:
                yield f"{name} has not been read, so kept ranks nothing. Run it with --reader."
            if row and row[self.main_measure(key[0], key[2]) or "accuracy"] is None:
                yield f"{name} stands last, as it lacks the main measure. Run it again."
            settings = self.manifest["methods"][key[1]].get("settings", {})
            if self.reader and self.reader in map(settings.get, ("model", "endpoint_model")):
                yield f"{key[1]} is read by the model that wrote it, which may favour it."
        for label, about in self.manifest["methods"].items():
            if departures := ", ".join(about.get("departures", ())):
                yield f"{label} departs from the suite in {departures}, and cannot be submitted."
        if (natural := self.manifest["scorers"].get("natural")) and "version" not in natural:
            yield (
                "An earlier release scored natural and usable here, with a detector that is blind "
                "to sense. Run the same command again to rescore them; nothing is retrained."
            )

    def _texts(self, key: Key, side: str) -> dict[RunKey, Sequence[ScoredText]]:
        return {run.key: run.sides[side] for run in self.runs.get(key, ()) if side in run.sides}

    def _dist3(self, key: Key, side: str) -> float | None:
        """Dist-3 falls as texts are added, so each run is measured on a sample of one size."""
        sides = [
            [text.text for text in run.sides[side]] for run in self.runs[key] if side in run.sides
        ]
        mean = whole_mean(dist3(texts, self._fewest_texts[key[0]]) for texts in sides)
        return mean and round(mean, 4)

    @cached_property
    def _fewest_texts(self) -> dict[str, int]:
        sizes: dict[str, list[int]] = defaultdict(list)
        for (dataset, _, _), runs in self.runs.items():
            for run in runs:
                sizes[dataset] += map(len, run.sides.values())
        return {dataset: min(counts) for dataset, counts in sizes.items()}

    @cached_property
    def _rows_by_key(self) -> dict[tuple[str, ...], dict[str, Any]]:
        return {(r["dataset"], r["method"], r["protocol"], r["side"]): r for r in self.rows}


def _named(key: Key) -> dict[str, str]:
    return dict(zip(("dataset", "method", "protocol"), key))


def _best_of(method: Mapping[str, Any]) -> int | None:
    """None where it is not known: for imported texts, or a plug-in's setting that is no count."""
    drafts = method.get("settings", {}).get("best_of", 1)
    return drafts if type(drafts) is int and method["method"] != "imported texts" else None


def _training_mean(runs: Sequence[Run], name: str) -> float | None:
    return whole_mean(run.record.get("training", {}).get(name) for run in runs)
