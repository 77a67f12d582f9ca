"""The user's rows come back as they went in, by the word of readers that are not ours."""

import csv
import datetime
import json
from decimal import Decimal

import datasets
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

import mctg
from mctg.data.export import ENDINGS
from mctg.filling.cells import Cell, Verdict
from mctg.filling.output import write_rows
from tests.helpers import read_with_others, write_lines

NEW = "=late, and then\nlater still"
BASE = [
    {"text": f"The ride to stop {i} took a while.", "mood": "+-"[i % 2], "line": "ab"[i // 2]}
    for i in range(4)
]
AWKWARD = [
    *("+44 20 7946 0000", "-1.5e-05", "@ann", "=1+1", "'=1+1", "\t=1+1", "#N/A", "\\N", "NULL"),
    *("  padded ", "007", "", 'say "hi"', '"', "a\r\nb", "a\rb", "id_x0041_z", "_x000D_", "a, b"),
]
TEXTS = st.sampled_from(AWKWARD) | st.text(
    st.characters(exclude_categories=["Cs", "Cc", "Cn"], include_characters=',;"\t\n '), max_size=12
)
DAYS = st.dates(datetime.date(1901, 1, 1), datetime.date(2200, 1, 1))
MOMENTS = st.builds(
    datetime.datetime.combine, DAYS, st.times().map(lambda t: t.replace(microsecond=0))
)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | NUMBERS | TEXTS | st.just("\ud83d"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("pqr"), inner),
    max_leaves=4,
)
TYPED = [
    (pyarrow.string(), TEXTS),
    (pyarrow.dictionary(pyarrow.int8(), pyarrow.string()), TEXTS),
    (pyarrow.binary(), st.binary(max_size=4)),
    (pyarrow.int8(), st.integers(-128, 127)),
    (pyarrow.uint64(), st.integers(0, 2**64 - 1)),
    (pyarrow.float32(), st.floats(width=32, allow_nan=False)),
    (pyarrow.decimal128(20, 2), st.decimals(-(10**17), 10**17, places=2)),
    (pyarrow.date32(), DAYS),
    (pyarrow.timestamp("ns", "Europe/Warsaw"), st.integers(0, 2**60)),
    (pyarrow.duration("ms"), st.integers(0, 10**9)),
    (pyarrow.list_(pyarrow.string()), st.lists(TEXTS, max_size=2)),
    (pyarrow.struct([("p", pyarrow.int16())]), st.builds(dict, p=st.integers(0, 9))),
    (pyarrow.map_(pyarrow.string(), pyarrow.bool_()), st.just([("k", True)])),
]


def column(values):
    return st.lists(values, min_size=len(BASE), max_size=len(BASE))


def with_columns(columns):
    return [row | {f"c{k}": c[i] for k, c in enumerate(columns)} for i, row in enumerate(BASE)]


def merged(table, ending=None, cell=("-", "a"), text=NEW, through=None, **reading):
    """Write one row as `fill` does, keep it, and return the merged export."""
    dataset = mctg.load(table, **{"text": "text", "aspects": ["mood", "line"]} | reading)
    new = table.with_name(f"new{through or table.suffix}")
    cells = {cell: Cell(0, 1, 1, passed=[text], verdicts={text: Verdict(1)})}
    write_rows(new, dataset, dataset.grid, cells, {}, (), None)
    out = table.with_name(f"all{ending or table.suffix}")
    mctg.review(new, out=out, merged=True, keep_all=True, overwrite=True)
    return out


def real_part(records):
    assert [str(record.pop("generated")) for record in records] == ["False"] * 4 + ["True"]
    return records[:-1]


def save_csv(path, records, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([records[0], *(r.values() for r in records)])
    return path


def save_workbook(path, records):
    book = openpyxl.Workbook()
    for row in [list(records[0]), *(list(record.values()) for record in records)]:
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(path)
    return path


@given(st.lists(column(TEXTS), max_size=3), st.sampled_from(",;\t"), st.sampled_from(ENDINGS))
def test_delimited_text_keeps_every_cell(tmp_path_factory, columns, delimiter, other):
    records, name = with_columns(columns), "t.tsv" if delimiter == "\t" else "t.csv"
    table = save_csv(tmp_path_factory.mktemp("csv") / name, records, delimiter=delimiter)
    found = read_with_others(merged(table, delimiter=delimiter), delimiter=delimiter)
    assert real_part(found) == records
    assert found[-1] == dict.fromkeys(records[0], "") | BASE[1] | {"text": f"\t{NEW}"}
    if other != table.suffix:
        assert real_part(read_with_others(merged(table, other, delimiter=delimiter))) == records


@given(st.lists(column(JSON), max_size=3), st.sampled_from([".json", ".jsonl"]))
def test_json_keeps_every_value_and_type(tmp_path_factory, columns, ending):
    records, table = with_columns(columns), tmp_path_factory.mktemp("json") / f"t{ending}"
    write_lines(table, records) if ending == ".jsonl" else table.write_text(json.dumps(records))
    assert json.dumps(real_part(read_with_others(merged(table)))) == json.dumps(records)
    for other in (".csv", ".xlsx", ".parquet"):
        assert len(real_part(read_with_others(merged(table, other)))) == len(records)


@given(st.data())
def test_parquet_keeps_every_value_and_type(tmp_path_factory, data):
    table, path = pyarrow.Table.from_pylist(BASE), tmp_path_factory.mktemp("parquet") / "t.parquet"
    for k, (kind, values) in enumerate(data.draw(st.lists(st.sampled_from(TYPED), max_size=4))):
        table = table.append_column(
            f"c{k}", pyarrow.array(data.draw(column(st.none() | values)), kind)
        )
    pyarrow.parquet.write_table(table, path)
    before, after = map(pyarrow.parquet.read_table, (path, merged(path)))
    assert after.schema.types == [*before.schema.types, pyarrow.bool_()]
    assert real_part(after.to_pylist()) == before.to_pylist()
    for other in (".csv", ".xlsx", ".json"):
        assert len(real_part(read_with_others(merged(path, other)))) == len(BASE)


CELLS = st.none() | st.booleans() | st.integers(-(10**16), 10**16) | st.floats(-1e300, 1e300)
# openpyxl would write the last of these as it stands, and so spell a carriage return.
CELLS |= MOMENTS | MOMENTS.map(datetime.datetime.time) | TEXTS.filter(lambda t: t != "_x000D_")


@given(st.lists(column(CELLS), max_size=3))
def test_a_workbook_keeps_every_value_and_type(tmp_path_factory, columns):
    table = save_workbook(tmp_path_factory.mktemp("xlsx") / "t.xlsx", with_columns(columns))
    before, after = (
        [[(cell.value, cell.value is None or cell.data_type) for cell in row] for row in page]
        for page in (openpyxl.load_workbook(path).active for path in (table, merged(table)))
    )
    assert repr([row[:-1] for row in after[:-1]]) == repr(before)
    assert after[-1][0] == (NEW, "s")


def test_another_format_keeps_as_much_as_it_can_hold(tmp_path):
    more = {
        "day": datetime.date(2024, 2, 29),
        "price": Decimal("19.90"),
        "tags": ["a", "é"],
        "share": 0.1 + 0.2,
        "phone": "+44 20",
    }
    table = tmp_path / "t.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row | more for row in BASE]), table)
    day, tags = datetime.datetime(2024, 2, 29), '["a", "é"]'
    for ending, values in {
        ".jsonl": ["2024-02-29", 19.9, ["a", "é"], 0.1 + 0.2, "+44 20"],
        ".csv": ["2024-02-29", "19.90", tags, "0.30000000000000004", "+44 20"],
        ".xlsx": [day, 19.9, tags, 0.1 + 0.2, "+44 20"],
    }.items():
        assert real_part(read_with_others(merged(table, ending)))[0] == BASE[0] | dict(
            zip(more, values)
        )


@pytest.mark.parametrize("through", ENDINGS)
def test_new_rows_are_nested_and_typed_as_the_tables_are(tmp_path, through):
    records = [
        {"text": r["text"], "labels": {"mood": i % 2, "line": [r["line"], "c"]}, "tags": ["x"]}
        for i, r in enumerate(BASE)
    ]
    table, cell = write_lines(tmp_path / "t.jsonl", records), ("1", "a|c")
    new = {"text": NEW, "labels": {"mood": 1, "line": ["a", "c"]}, "tags": None}
    for ending in (".jsonl", ".parquet"):
        found = read_with_others(merged(table, ending, cell, through=through))
        assert (real_part(found), found[-1]) == (records, new)
    if through == ".jsonl":
        assert read_with_others(tmp_path / "new.jsonl") == [new | {"generated": True}]


def test_class_labels_keep_their_codes_and_gain_a_new_name(tmp_path):
    coded = datasets.Dataset.from_list(BASE).class_encode_column("mood")
    coded.to_parquet(tmp_path / "t.parquet")
    out = merged(tmp_path / "t.parquet", cell=("~", "a"))
    assert [row["mood"] for row in read_with_others(out)] == [0, 1, 0, 1, 2]
    assert mctg.load(out).corpus.combinations[-1] == ("~", "a")


def test_a_frame_keeps_its_types_and_a_named_index(tmp_path):
    merged(save_csv(tmp_path / "t.csv", BASE))
    frame = pandas.DataFrame(BASE).assign(id=[5, 6, 7, 8], at=pandas.Timestamp("2024-01-02 03:04"))
    mctg.review(
        tmp_path / "new.csv", frame.set_index("id"), out=tmp_path / "a.parquet", merged=True
    )
    assert real_part(read_with_others(tmp_path / "a.parquet")) == frame.to_dict("records")


@pytest.mark.parametrize(("encoding", "marked"), [("utf-8", 0), ("utf-8-sig", 1), ("cp1252", 1)])
def test_the_header_is_spelt_as_it_was(tmp_path, encoding, marked):
    records = [{"": i, **row, " Café  note": "très bien"} for i, row in enumerate(BASE)]
    raw = merged(save_csv(tmp_path / "t.csv", records, encoding)).read_bytes()
    assert raw.decode().startswith(
        "\ufeff" * marked + ',text,mood,line," Café  note",generated\r\n'
    )


def test_a_tab_separated_file_without_quoting_stays_so(tmp_path):
    records = [row | {"note": f'"{i} inch gap'} for i, row in enumerate(BASE)]
    table = save_csv(tmp_path / "t.tsv", records, delimiter="\t", quotechar=None, quoting=3)
    found = read_with_others(merged(table, text='A "new" one'), quoting=csv.QUOTE_NONE)
    assert (real_part(found), found[-1]["text"]) == (records, 'A "new" one')


@pytest.mark.parametrize(("false", "true"), [("FALSE", "TRUE"), ("0", "1"), ("no", "yes")])
def test_the_marker_is_spelt_as_the_table_spells_it(tmp_path, false, true):
    table = save_csv(tmp_path / "t.csv", [row | {"generated": false} for row in BASE])
    assert [row["generated"] for row in read_with_others(merged(table))] == [false] * 4 + [true]


def test_a_text_that_was_merged_in_earlier_is_guarded_only_in_csv(tmp_path):
    earlier = merged(write_lines(tmp_path / "t.jsonl", BASE), ".csv").rename(tmp_path / "e.csv")
    later = merged(earlier, ".jsonl", text="Other.").rename(tmp_path / "e.jsonl")
    assert read_with_others(later)[4]["text"] == NEW
    assert read_with_others(merged(later, ".csv", text="More."))[4]["text"] == f"\t{NEW}"


@pytest.mark.parametrize("text", ["id_x0041_z", "_x0041_x0042_", "_x005F_x0007_", " a\r\nb "])
def test_a_workbook_changes_no_text(tmp_path, text):
    out = merged(write_lines(tmp_path / "t.jsonl", with_columns([[text] * 4])), ".xlsx")
    assert read_with_others(out)[0]["c0"] == text
    assert CalamineWorkbook.from_path(out).get_sheet_by_index(0).to_python()[1][3] == text
    assert read_with_others(merged(out, ".jsonl"))[0]["c0"] == text


@pytest.mark.parametrize("text", ["bell\x07", "end\uffff"])
def test_a_character_that_xml_lacks_is_escaped_and_that_is_said(tmp_path, caplog, text):
    out = merged(write_lines(tmp_path / "t.jsonl", with_columns([[text] * 4])), ".xlsx")
    assert openpyxl.utils.escape.unescape(read_with_others(out)[0]["c0"]) == text
    assert "control character" in caplog.text
    assert read_with_others(merged(out, ".jsonl"))[0]["c0"] == text


def test_a_text_too_long_for_a_workbook_is_refused(tmp_path):
    table = write_lines(tmp_path / "t.jsonl", with_columns([["a", "b" * 32_768, "c", "d"]]))
    with pytest.raises(mctg.MctgError, match=r"Row 3, column 'c0', has 32,768 .*\.csv"):
        merged(table, ".xlsx")
    assert not (tmp_path / "all.xlsx").exists()


def test_a_formula_with_no_value_moves_with_its_row(tmp_path):
    book = openpyxl.Workbook()
    rows = ([*row.values(), f"=LEN(A{i})"] for i, row in enumerate(BASE, 3))
    for row in [["Rides"], [*BASE[0], "size"], *rows]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_with_others(merged(tmp_path / "t.xlsx"))[0]["size"] == "=LEN(A2)"


def test_keys_too_rare_for_columns_are_not_lost(tmp_path):
    records = [BASE[i % 4] | {"seen": {f"k{i}": i}} for i in range(2000)]
    table = write_lines(tmp_path / "t.jsonl", records)
    assert read_with_others(merged(table))[7]["seen"] == {"k7": 7}
    assert read_with_others(merged(table, ".csv"))[7]["seen (JSON)"] == '{"k7": 7}'
    assert read_with_others(merged(table, ".parquet"))[7]["seen"] == '{"k7": 7}'
