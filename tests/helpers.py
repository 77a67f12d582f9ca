import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
REAL_DATA = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="the real data is not here")


def records_of(corpus, key="text"):
    rows = zip(corpus.texts, corpus.combinations)
    return [{key: text, **corpus.grid.named(combination)} for text, combination in rows]


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def flags(options):
    return [part for name, value in options.items() for part in ("-O", f"{name}={value}")]


def scores(results):
    """A run's rows without their timings."""
    rows = results["rows"] if isinstance(results, dict) else results.rows
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in rows]
