"""The peak memory and the time of `mctg.load`, at 10 and 100 times the usual 5,000 rows.

Each file is read in a process of its own, after a small file of its format has loaded the libraries.
The peak is the growth of the resident set, which Linux reports. It is divided by the size of the
file or, for a compressed format, by the size of the same table as CSV.
"""

import json
import multiprocessing
import random
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas

import mctg

USUAL_ROWS = 5_000
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def table(size: int) -> pandas.DataFrame:
    """Each text is two sentences of the sample corpus and a number. One in 100 has an emoji."""
    corpus, rng = mctg.load("sample").corpus, random.Random(0)
    rows = []
    for number in range(size):
        first, second = rng.sample(range(len(corpus)), 2)
        text = f"{corpus.texts[first]} {corpus.texts[second]} {number}"
        if number % 100 == 0:
            text += " \N{SLIGHTLY SMILING FACE}"
        rows.append({"text": text, **corpus.grid.named(corpus.combinations[first])})
    return pandas.DataFrame(rows)


def resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(small: Path, large: Path) -> tuple[int, float]:
    mctg.load(small)
    before, started = resident("VmRSS"), time.perf_counter()
    mctg.load(large)
    return resident("VmHWM") - before, time.perf_counter() - started


def main(folder: Path) -> None:
    for rows in (10 * USUAL_ROWS, 100 * USUAL_ROWS):
        frame = table(rows)
        for ending, write in WRITERS.items():
            small, large = folder / f"small.{ending}", folder / f"large.{ending}"
            write(frame[:100], small)
            write(frame, large)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                peak, seconds = pool.submit(measure, small, large).result()
            plain = folder / "large.csv" if ending in ("parquet", "xlsx") else large
            result = {
                "format": ending,
                "rows": rows,
                "file_mb": round(large.stat().st_size / 1e6, 1),
                "peak_mb": round(peak / 1e6, 1),
                "ratio": round(peak / plain.stat().st_size, 1),
                "seconds": round(seconds, 1),
            }
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
