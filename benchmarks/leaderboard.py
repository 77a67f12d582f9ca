"""Score every bundle of the suite `core` with one judge a data set, and rebuild the pages' tables.

python benchmarks/leaderboard.py runs/leaderboard
"""

import json
import logging
import sys

import results
from baselines import JOINT, SEEDS

import mctg
from mctg.core.memory import tune_memory

if __name__ == "__main__":
    tune_memory()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mctg").setLevel(logging.INFO)
    board = mctg.bench(methods="real-text", suite="core", out=sys.argv[1]).to_json()["leaderboard"]
    every_seed = mctg.bench(suite="core", seeds=SEEDS, out=sys.argv[1]).to_json()["comparisons"]
    pairs = [{name, f"meta-{name}"} for name in JOINT]
    meta = [one for one in every_seed if {one["method"], one["versus"]} in pairs]
    scores = {"leaderboard": board, "comparisons": meta}
    (results.SCORES / "leaderboard.json").write_text(json.dumps(scores, indent=1) + "\n")
    results.main()
