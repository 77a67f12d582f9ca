"""What a token of compose costs at N = 1, against one of the bare backbone.

    python benchmarks/decoding_cost.py LABEL=GENERATOR ...

Both write the same number of tokens. They take turns, and each keeps its best time.
"""

import itertools
import json
import sys
import time

import mctg
from mctg.core.memory import reuse_freed_memory
from mctg.lm.sampler import Request

TEXTS, TOKENS, REPEATS = 64, 24, 2
FIXED = {"generation": {"stop_at_end": False, "max_tokens": TOKENS}}


def seconds(generator: mctg.Generator) -> float:
    cells = itertools.cycle(generator.grid.combinations())
    requests = [Request(next(cells), "", sample) for sample in range(TEXTS)]
    started = time.perf_counter()
    generator.write(requests)
    return time.perf_counter() - started


if __name__ == "__main__":
    reuse_freed_memory()
    bare = mctg.train("sample", "uncontrolled").with_options(FIXED)
    for label, _, path in (argument.partition("=") for argument in sys.argv[1:]):
        compose = mctg.load_generator(path).with_options(FIXED | {"best_of": 1})
        times = zip(*((seconds(bare), seconds(compose)) for _ in range(REPEATS)))
        rates = [round(TEXTS * TOKENS / min(taken)) for taken in times]
        print(json.dumps({"data": label, "bare": rates[0], "compose": rates[1]}), flush=True)
