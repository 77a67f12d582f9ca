"""JSON, Arrow and frames: layouts, nested objects, lists and missing values."""

import json

import datasets
import numpy as np
import pandas
import pyarrow
import pyarrow.json
import pyarrow.parquet
import pytest

import mctg
from tests.data.tables import HEADER, RECORDS, ROWS, content, csv_file
from tests.helpers import write_lines


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table", "values"])
@pytest.mark.parametrize("index", [range(12), list("abcdefghijkl")], ids=["numbers", "letters"])
def test_every_layout_of_pandas_is_read(tmp_path, orient, index):
    frame, file = pandas.DataFrame(ROWS, index, ["said", *HEADER[1:]]), tmp_path / "t.json"
    for indent in (0, 2):
        frame.to_json(file, orient=orient, indent=indent)
        assert content(mctg.load(file, header=0 if orient == "values" else None)) == ROWS


@pytest.mark.parametrize("lines", [False, True])
def test_json_may_have_lines_of_any_length(tmp_path, lines):
    records = [record | {"raw": "], {" * 20_000 + str(i)} for i, record in enumerate(RECORDS)]
    text = "\r".join(map(json.dumps, records)) if lines else json.dumps(records)
    (tmp_path / "t.json").write_text(text, newline="")
    assert content(mctg.load(tmp_path / "t.json")) == ROWS


@pytest.mark.parametrize(
    "spoil",
    [lambda t: t[:-1], lambda t: t[:200], lambda t: t + "x", lambda t: t.replace("},", "}", 1)],
)
def test_a_faulty_list_is_never_read_in_part(tmp_path, spoil):
    (tmp_path / "t.json").write_text(spoil(json.dumps(RECORDS, indent=1)))
    with pytest.raises(mctg.MctgError, match=r"Line \d+ .* not JSON"):
        mctg.load(tmp_path / "t.json")


def test_the_fields_of_an_object_are_columns(tmp_path):
    records = [
        {"text": text, "tags": {"feeling": a, "line": b}, "origin": {"id": i, "app": i % 2}}
        for i, (text, a, b) in enumerate(ROWS)
    ]
    records.append({"text": "Nobody tagged this.", "tags": None, "origin": None})
    lines = write_lines(tmp_path / "t.jsonl", records)
    pyarrow.parquet.write_table(pyarrow.json.read_json(lines), tmp_path / "t.parquet")
    for data in (lines, tmp_path / "t.parquet", pandas.DataFrame(records)):
        dataset = mctg.load(data)
        assert (content(dataset), dataset.columns.ignored) == (ROWS, ["id", "app"])


def test_label_studios_full_export_names_the_one_to_use():
    with pytest.raises(mctg.MctgError, match="JSON-MIN"):
        mctg.load([{"id": 1, "data": {"text": "Late."}, "annotations": [{"result": []}]}])


@pytest.mark.parametrize("listed", [str.split, lambda text: [{"role": "user", "content": text}]])
@pytest.mark.parametrize("text", [None, "turns"])
def test_a_text_column_of_lists_is_refused_by_name(tmp_path, listed, text):
    rows = [[listed(row[0]), row[1]] for row in ROWS]
    frame = pandas.DataFrame(rows, columns=["turns", "feeling"])
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (frame, tmp_path / "t.parquet", csv_file(tmp_path, [frame.columns, *rows])):
        with pytest.raises(mctg.MctgError, match=r"'turns' .* holds lists"):
            mctg.load(data, text=text)


def test_the_order_of_a_list_of_labels_does_not_count():
    tags = ["late|full", "full|late", ["late", "full"], "late"]
    dataset = mctg.load([{"text": row[0], "tags": tags[i % 4]} for i, row in enumerate(ROWS)])
    assert sorted(dataset.corpus.counts.values()) == [3, 9]
    assert "'tags' holds lists" in dataset.notes[0]


@pytest.mark.parametrize("gap", [pandas.NA, pandas.NaT, np.float32("nan"), None], ids=repr)
def test_every_kind_of_gap_is_missing(gap):
    dataset = mctg.load([*RECORDS, RECORDS[0] | {"feeling": gap}])
    assert (content(dataset), dataset.skipped_rows) == (ROWS, 1)


def test_nullable_columns_keep_their_types():
    frame = pandas.DataFrame({"text": "Late.", "n": [1, 2, 1, None], "ok": [True, False] * 2})
    export = mctg.load(frame.convert_dtypes()).export()
    [row] = export.rows([{"text": "New.", "n": "2", "ok": "false"}])
    assert repr(row) == repr({"text": "New.", "n": 2, "ok": False, "generated": True})


def test_parquet_may_hold_bytes_and_nanoseconds(tmp_path):
    table = pyarrow.Table.from_pylist([r | {"text": r["text"].encode()} for r in RECORDS])
    table = table.append_column("at", pyarrow.array(range(12), pyarrow.timestamp("ns")))
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert content(mctg.load(tmp_path / "t.parquet")) == ROWS


@pytest.fixture(scope="module")
def coded():
    names = datasets.ClassLabel(names=["cross", "calm"])
    records = [record | {"feeling": names.str2int(record["feeling"])} for record in RECORDS]
    records.append(RECORDS[0] | {"feeling": -1})
    return datasets.Dataset.from_list(records).cast_column("feeling", names)


def test_class_labels_have_their_names(tmp_path, coded):
    coded.to_parquet(tmp_path / "t.parquet")
    coded.save_to_disk(tmp_path / "saved", num_shards=2)
    for data in (coded, tmp_path / "t.parquet", tmp_path / "saved"):
        dataset = mctg.load(data)
        assert (content(dataset), dataset.skipped_rows) == (ROWS, 1)


def test_of_several_splits_one_is_named_or_asked_for(tmp_path, coded):
    splits = datasets.DatasetDict(test=coded.select(range(4, 8)), train=coded)
    splits.save_to_disk(tmp_path / "saved")
    for data in (splits, tmp_path / "saved"):
        assert "'train', and left out test" in mctg.load(data).notes[0]
        assert content(mctg.load(data, sheet="test")) == ROWS[4:8]
    with pytest.raises(mctg.MctgError, match=r"a, b.*--sheet"):
        mctg.load(datasets.DatasetDict(a=coded, b=coded))
