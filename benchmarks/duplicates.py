"""How the time of the check for near-duplicates grows with ten times the rows.

python benchmarks/duplicates.py DATA [DATA ...]
"""

import json
import random
import sys
import time

import mctg
from mctg.data.similar import repeats_earlier


def seconds(texts: list[str]) -> float:
    started = time.perf_counter()
    repeats_earlier(texts)
    return round(time.perf_counter() - started, 2)


if __name__ == "__main__":
    for data in map(mctg.load, sys.argv[1:]):
        texts = random.Random(0).sample(data.corpus.texts, len(data.corpus))
        times = {"tenth": seconds(texts[: len(texts) // 10]), "all": seconds(texts)}
        print(json.dumps({"data": data.name, "rows": len(texts), **times}))
