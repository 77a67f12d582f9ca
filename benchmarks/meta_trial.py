"""Does Meta-MCTG help a method, when both forms are tuned with the same number of candidates?

    python benchmarks/meta_trial.py Yelp ctrl runs/meta-ctrl

It tunes both forms on the seen side of the first ACD split, and then runs them there with each of
the seeds that `PLANS` fixes. Each finished step adds lines to scores/, and a step that is already
there is skipped, so a trial can go on on another machine. Both runs of a seed share their judge.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mctg

SCORES = Path(__file__).parent / "scores"
KEPT = (
    *("method", "side", "texts", "accuracy", "accuracy_interval", "joint_accuracy", "usable"),
    *("natural", "corpus_perplexity", "training_seconds", "pseudo_compositional_share"),
)


@dataclass(frozen=True)
class Plan:
    rates: Sequence[float]
    """The base method's candidates. The `meta-` form starts from the best of them."""
    inner_rates: Sequence[float]
    meta_weights: Sequence[float]
    """The `meta-` form tries each pair of these two, and then the best pair at second order."""
    seeds: int
    texts: int
    """On each side of each run."""


PLANS = {
    "ctrl": Plan((5e-5, 1e-4, 2e-4, 4e-4, 8e-4), (0.01, 0.1), (0.2, 0.7), seeds=10, texts=1000),
    "dcg": Plan(
        (7.5e-4, 1.5e-3, 3e-3, 6e-3, 1.2e-2), (0.03, 0.3), (0.01, 0.7), seeds=3, texts=1000
    ),
    "fluent": Plan((2.5e-4, 5e-4, 1e-3), (0.01, 0.1), (0.7,), seeds=3, texts=200),
}


@dataclass(frozen=True)
class Trial:
    data: str | Path
    base: str
    plan: Plan
    out: Path
    options: Mapping[str, Any]
    scores: Path = SCORES

    def run(self) -> None:
        meta, plan = f"meta-{self.base}", self.plan
        rate = best(self.tune(self.base, "rate", learning_rate=plan.rates))
        shared = {name: [value] for name, value in rate.items()}
        pairs = {"inner_rate": plan.inner_rates, "meta_weight": plan.meta_weights}
        first = self.tune(meta, "first order", **shared, **pairs)
        pair = {name: [value] for name, value in best(first).items()}
        second = self.tune(meta, "second order", **pair, second_order=[True])
        for seed in range(plan.seeds):
            self.compare({self.base: rate, meta: best(first + second)}, seed)

    def tune(self, method: str, step: str, **tries: Sequence[Any]) -> list[dict]:
        key = {"base": self.base, "step": step}
        if not self.recorded("meta-tuning", key):
            tuned = mctg.tune(
                self.data, method, tries, max_splits=1, options=self.options, out=self.out / "tuned"
            )
            if tuned.jobs["failed"]:
                sys.exit(f"A candidate of {method} failed. Run the command again.")
            found = [
                {"settings": one["settings"], **kept(one["rows"][0]), "method": method}
                for one in tuned.candidates
            ]
            self.record("meta-tuning", key, found)
        return self.recorded("meta-tuning", key)

    def compare(self, settings: Mapping[str, dict], seed: int) -> None:
        key = {"base": self.base, "seed": seed}
        if not self.recorded("meta-trial", key):
            options = {**self.options, **settings, "generation.texts_per_side": self.plan.texts}
            results = mctg.bench(
                self.data,
                list(settings),
                max_splits=1,
                seed=seed,
                options=options,
                out=self.out / "run",
            )
            if results.jobs["failed"]:
                sys.exit(f"A job of seed {seed} failed. Run the command again.")
            self.record("meta-trial", key, [kept(row) for row in results.rows])

    def recorded(self, name: str, key: dict) -> list[dict]:
        path = self.scores / f"{name}.jsonl"
        found = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [line for line in found if key.items() <= line.items()]

    def record(self, name: str, key: dict, found: Sequence[dict]) -> None:
        with (self.scores / f"{name}.jsonl").open("a") as file:
            file.write("".join(json.dumps(key | line) + "\n" for line in found))


def kept(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in KEPT}


def best(candidates: Sequence[dict]) -> dict[str, Any]:
    """By the rule of `mctg tune`, here over the candidates of several calls."""
    return max(candidates, key=lambda one: (one["usable"], one["natural"]))["settings"]


if __name__ == "__main__":
    data, base, out = sys.argv[1:]
    Trial(data, base, PLANS[base], Path(out), {"worth.enabled": False}).run()
