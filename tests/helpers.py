import csv
import json
from pathlib import Path

import openpyxl
import pyarrow.parquet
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


def read_with_others(path, **dialect):
    """A table's records, by a reader that is not ours."""
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(header, row)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix in (".csv", ".tsv"):
            usual = {"delimiter": "," if path.suffix == ".csv" else "\t"}
            return list(csv.DictReader(file, **usual | dialect))
        return json.load(file) if path.suffix == ".json" else list(map(json.loads, file))


def for_fill(options):
    """`fill` always drops duplicates, and refuses to be told otherwise."""
    return {name: value for name, value in options.items() if name != "duplicates.enabled"}


def flags(options):
    return [part for name, value in options.items() for part in ("-O", f"{name}={value}")]


def scores(results):
    """A run's rows without their timings."""
    rows = results["rows"] if isinstance(results, dict) else results.rows
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in rows]
