"""How time and peak memory grow with ten times the corpus, and ten times the samples.

Each measurement has a process of its own. The texts are pairs of sentences from the sample corpus.
"""

import json
import multiprocessing
import random
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import mctg
from mctg.core.memory import tune_memory


def table(size: int) -> list[dict[str, str]]:
    corpus, rng = mctg.load("sample").corpus, random.Random(0)
    cells = list(corpus.rows_by_combination().items())
    return [
        {
            "text": " ".join(corpus.texts[row] for row in rng.sample(rows, 2)),
            **corpus.grid.named(cell),
        }
        for cell, rows in (cells[i % len(cells)] for i in range(size))
    ]


def measure(work: str, method: str, size: int) -> dict[str, object]:
    tune_memory()
    options = {} if method == "compose" else {"epochs": 1, "max_updates": 0}
    generator = mctg.train(table(size if work == "train" else 48), method, options=options)
    seconds = generator.training["seconds"]
    if work == "generate":
        started = time.perf_counter()
        generator.generate(
            n=size // 12, options={"generation": {"stop_at_end": False, "max_tokens": 24}}
        )
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {
        "work": work,
        "method": method,
        "texts": size,
        "seconds": round(seconds, 1),
        "peak_gb": round(peak, 2),
    }


if __name__ == "__main__":
    for work, method, size in [
        ("train", "ctrl", 96),
        ("generate", "ctrl", 240),
        ("train", "compose", 10_000),
    ]:
        for factor in (1, 10):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(
                    json.dumps(pool.submit(measure, work, method, factor * size).result()),
                    flush=True,
                )
