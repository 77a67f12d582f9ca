"""The peak memory and the time of `mctg.load`, at 10 and 100 times the usual 5,000 rows.

Each file is read in a process of its own, after a small one has loaded the libraries.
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
from functools import partial
from pathlib import Path

import pandas

import mctg

USUAL_ROWS = 5_000
WRITERS = {
    "csv": partial(pandas.DataFrame.to_csv, index=False),
    "jsonl": partial(pandas.DataFrame.to_json, orient="records", lines=True, force_ascii=False),
    "records.json": partial(pandas.DataFrame.to_json, orient="records", force_ascii=False),
    "columns.json": pandas.DataFrame.to_json,
    "parquet": pandas.DataFrame.to_parquet,
    "xlsx": partial(pandas.DataFrame.to_excel, index=False),
}


def table(size: int) -> pandas.DataFrame:
    """Each text is one of the sample corpus with a number. One in 100 has an emoji."""
    corpus, rng = mctg.load("sample").corpus, random.Random(0)
    rows = []
    for number in range(size):
        row = rng.randrange(len(corpus))
        text = f"{corpus.texts[row]} {number}"
        if number % 100 == 0:
            text += " \N{SLIGHTLY SMILING FACE}"
        rows.append({"text": text, **corpus.grid.named(corpus.combinations[row])})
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
