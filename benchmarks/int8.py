"""Decoding speed and accuracy in each precision: python benchmarks/int8.py GENERATOR JUDGE"""

import json
import sys
import time

import mctg
from mctg.core.memory import reuse_freed_memory

if __name__ == "__main__":
    reuse_freed_memory()
    generator, judge = mctg.load_generator(sys.argv[1]), mctg.load_judge(sys.argv[2])
    for precision in ("float32", "int8", "bfloat16"):
        started = time.perf_counter()
        records = generator.generate(n=250, options={"generation.precision": precision})
        seconds = time.perf_counter() - started
        texts = [record.pop("text") for record in records]
        pairs = zip(records, judge.verdicts(texts))
        hits = [verdict[aspect] == asked[aspect] for asked, verdict in pairs for aspect in asked]
        tokens = sum(map(len, generator.method.backbone.encode(texts)))
        found = {
            "texts": len(texts),
            "tokens_per_second": round(tokens / seconds),
            "accuracy": round(sum(hits) / len(hits), 4),
        }
        print(json.dumps({"precision": precision, **found}), flush=True)
