"""A small file must not cost gigabytes. Each is read in a process with capped memory and time."""

import gzip
import json
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tests.data.tables import HEADER, RECORDS, ROWS
from tests.helpers import write_lines

READER = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import mctg
for file in sys.argv[1:]:
    try:
        print(json.dumps(len(mctg.load(file).corpus)))
    except mctg.MctgError as error:
        print(json.dumps(str(error)))
"""


def repeated(count):
    return pyarrow.DictionaryArray.from_arrays([0] * count, ["long " * 10_000])


def parquet(path, text, **options):
    table = pyarrow.table({"text": text})
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=False, **options)


def workbook(path, cells, merged=None):
    book = openpyxl.Workbook()
    for row in [HEADER, *ROWS]:
        book.active.append(row)
    for (row, column), value in cells.items():
        book.active.cell(row, column, value)
    if merged:
        book.active.merged_cells.add(merged)
    book.save(path)


def zipped(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("gen.jsonl", " " * 2**27)


def with_keys(path, more):
    write_lines(path, [RECORDS[i % 12] | more(f"k{i}") for i in range(24_000)])


FILES = {
    "repeat.parquet": (lambda p: parquet(p, repeated(60_000)), "unpacked"),
    "listed.parquet": (
        lambda p: parquet(p, pyarrow.ListArray.from_arrays([0, 60_000], repeated(60_000))),
        "unpacked",
    ),
    "rows.parquet": (lambda p: parquet(p, pyarrow.nulls(2 * 10**7, pyarrow.bool_())), "unpacked"),
    "space.xlsx": (lambda p: workbook(p, {(2**20, 2**14): " "}), 12),
    "remark.xlsx": (lambda p: workbook(p, {(2**20, 2**14): "end"}), 12),
    "merged.xlsx": (lambda p: workbook(p, {}, "C13:C1048576"), 12),
    "diagonal.xlsx": (lambda p: workbook(p, {(i, i): 1 for i in range(20, 9000)}), "strewn"),
    "nested.jsonl": (lambda p: with_keys(p, lambda key: {"seen": {key: 1}}), 24_000),
    "loose.jsonl": (lambda p: with_keys(p, lambda key: {key: 1}), 24_000),
    "wide.csv": (
        lambda p: p.write_text(",".join(f"c{i}" for i in range(9000)) + "\nx,y" * 90_000),
        "--header",
    ),
    "blank.csv.gz": (lambda p: p.write_bytes(gzip.compress(b"\n" * 2**27, 1)), "unpacked"),
    "blank.zip": (zipped, "unpacked"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_each_is_read_at_the_cost_of_its_content_or_refused_at_once(tmp_path):
    for name, (make, _) in FILES.items():
        make(tmp_path / name)
    command = [sys.executable, "-c", READER, *FILES]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    for line, (name, (_, wanted)) in zip(ran.stdout.splitlines(), FILES.items(), strict=True):
        assert json.loads(line) == wanted if isinstance(wanted, int) else wanted in line, name
