"""What the rows of `fill`'s local writer are worth, beside oversampling.

    python benchmarks/fill/local.py SGD.csv TABLE OUT [--development] [--seed N]

It fills the holes of TABLE into OUT, and writes OUT.sheet.csv, in which those rows are shuffled
among real ones, for a blind reading.
"""

import argparse
import json
import logging
import random
import resource
import time
from collections import Counter
from pathlib import Path

from tables import tables

import mctg
from mctg.core.memory import tune_memory
from mctg.data.export import write_table
from mctg.filling.rehearsal import oversampled

ROWS, REAL_ROWS = 34, 60

if __name__ == "__main__":
    tune_memory()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("mctg").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sgd", "table", "out"):
        parser.add_argument(name)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    [table] = [one for one in tables(given.sgd, given.development) if one.name == given.table]
    estimate = mctg.fill(table.dataset, ROWS, only=table.only, dry_run=True).estimate
    started, clock = time.process_time(), time.perf_counter()
    rows = mctg.fill(table.dataset, ROWS, only=table.only, out=given.out, seed=given.seed).rows
    cost = {
        "estimated_seconds": estimate["seconds"],
        "seconds": round(time.perf_counter() - clock),
        "processor_seconds": round(time.process_time() - started),
        "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
    }
    counts = Counter(dict.fromkeys(table.holes, ROWS))
    repeated = table.worth_of(oversampled(table.seen, counts, seed=0), counts)
    found = {"worth": table.worth(rows), "oversampling": repeated}
    print(json.dumps({"data": table.name, "seed": given.seed, "rows": len(rows), **found, **cost}))
    rng = random.Random(0)
    texts = [row["text"] for row in rows] + rng.sample(
        table.test.only(table.holes).texts, REAL_ROWS
    )
    sheet = [{"text": text} for text in rng.sample(texts, len(texts))]
    write_table(Path(f"{given.out}.sheet.csv"), ["text"], sheet)
