"""Encodings and quotes, the flags that settle them, and the memory that reading takes."""

import inspect
import json
import tracemalloc

import pytest
import typer

import mctg
from mctg.cli.main import app
from mctg.data.formats.source import FileOptions
from mctg.data.generated_texts import read_beside
from tests.data.tables import HEADER, RECORDS, ROWS, content, csv_file
from tests.helpers import write_lines

WESTERN = ["Die Größe war schön.", "“MAÇÃ” – it’s 5 €…", "¿Qué tal, señor?"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_common_encodings_need_no_flag(tmp_path, encoding):
    rows = [*ROWS, *([text, "calm", "bus"] for text in WESTERN)]
    dataset = mctg.load(csv_file(tmp_path, [HEADER, *rows], encoding))
    assert content(dataset) == rows
    assert bool(dataset.notes) == (not encoding.startswith("utf-8"))


@pytest.mark.parametrize(
    "text", ['<meta charset="windows-1252"> café', "\x1b[0m\x01\x02" * 9 + "é"]
)
def test_utf8_is_read_whatever_its_texts_hold(tmp_path, text):
    rows = [[text, "calm", "bus"], *ROWS]
    assert content(mctg.load(csv_file(tmp_path, [HEADER, *rows]))) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("text", ["A café.", "Late — again.", "Fine 🚋", "Była ciepła."])
def test_a_stray_byte_in_utf8_is_refused_by_its_line(tmp_path, text, encoding):
    file = csv_file(tmp_path, [HEADER, [text, "calm", "bus"], *ROWS * 30], encoding)
    file.write_bytes(file.read_bytes() + b"It\x92s late.,cross,bus\n")
    with pytest.raises(mctg.MctgError, match=r"Line 363 .*0x92.*--encoding"):
        mctg.load(file, encoding="utf-8")


LEGACY = {
    "cp1250": ["Autobus spóźnił się dziś o pół godziny.", "Kierowca był miły, a wóz świeżo umyty."],
    "iso8859-2": ["Řidič byl příjemný a vůz čistý.", "Tramvaj přijela pozdě a všichni čekali."],
    "cp1254": ["Otobüs bugün çok geç geldi, şoför kızgındı.", "Koltuklar yumuşak değildi."],
    "cp1251": ["Автобус сегодня сильно опоздал.", "Водитель был очень вежлив."],
    "gbk": ["这趟车很准时，司机也很客气。", "我们等了半个小时才上车。"],
    "shift_jis": ["バスが三十分も遅れた。", "運転手はとても親切でした。"],
    "iso2022_jp": ["バスが三十分も遅れた。", "運転手はとても親切でした。"],
}


@pytest.mark.parametrize("encoding", LEGACY)
def test_another_encoding_is_found_and_named(tmp_path, encoding):
    rows = [[f"{LEGACY[encoding][i % 2]} {i}", *row[1:]] for i, row in enumerate(ROWS)]
    file = csv_file(tmp_path, [HEADER, *rows], encoding)
    dataset = mctg.load(file)
    assert content(dataset) == rows and "--encoding" in dataset.notes[0]
    assert not mctg.load(file, encoding=encoding).notes


def test_a_nul_is_refused_by_its_line(tmp_path):
    with pytest.raises(mctg.MctgError, match=r"Line 14 .* NUL"):
        mctg.load(csv_file(tmp_path, [HEADER, *ROWS, ["Cut\x00 off.", "calm", "bus"]]))


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (1, 2, 0)])
def test_stray_quotes_fuse_no_rows(tmp_path, order):
    rows = [list(row) for row in ROWS]
    rows[2][0], rows[7][0] = '"On time, they say', 'The gap was 9"'
    for name, separator in (("t.tsv", "\t"), ("t.csv", ";")):
        lines = (separator.join(row[i] for i in order) + "\n" for row in [HEADER, *rows])
        (tmp_path / name).write_text("".join(lines))
    assert content(mctg.load(tmp_path / "t.tsv")) == rows
    with pytest.raises(mctg.MctgError, match=r"Row 4 .* quotes around 6 lines"):
        mctg.load(tmp_path / "t.csv")


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_quoted_text_may_hold_lines_and_separators(tmp_path, delimiter):
    rows = [*ROWS, ['Slow, loud, "late"\nand\tthen, at last, home', "calm", "bus"]]
    assert content(mctg.load(csv_file(tmp_path, [HEADER, *rows], delimiter=delimiter))) == rows


def test_every_command_that_reads_a_table_takes_the_same_flags():
    flags = {
        name: {flag for parameter in command.params for flag in parameter.opts}
        for name, command in typer.main.get_command(app).commands.items()
    }
    for name in flags.keys() - {"demo", "data", "methods", "generate", "report", "verify", "serve"}:
        assert {"--sheet", "--encoding", "--delimiter", "--header"} <= flags[name], name
        # The columns of a rating sheet are fixed.
        assert name == "rate" or {"--text", "--aspect", "--group", "--describe"} <= flags[name]
    arguments = inspect.signature(mctg.load).parameters.keys() - {"data"}
    assert arguments <= inspect.signature(mctg.score).parameters.keys()


def test_score_reads_with_the_flags_and_leaves_a_readable_reference_alone(cli, models, tmp_path):
    file = csv_file(tmp_path, [["这趟车很准时。", "calm"]] * 2, "gbk", delimiter="^")
    flags = ["--encoding", "gbk", "--delimiter", "^", "--header", 0, "--text", "column 1"]
    ran = cli("score", file, *flags, "--perplexity-model", models["gpt2"], "--json")
    assert (ran.json["texts"], ran.json["mean_words"]) == (2, 6)
    options = FileOptions(encoding="gbk", header=0)
    other = csv_file(tmp_path, [["text"], ["Un café."]])
    assert read_beside(other, None, options)[0] == ["Un café."]


@pytest.mark.parametrize("ending", ["csv", "jsonl", "json"])
def test_reading_takes_under_five_times_the_files_size(tmp_path, ending):
    texts = [f"{ROWS[0][0] * 6} {i}" for i in range(2000)] + ["Fine 🚋"]
    records = [RECORDS[i % 12] | {"text": text} for i, text in enumerate(texts)]
    csv_file(tmp_path, [HEADER, *(record.values() for record in records)])
    write_lines(tmp_path / "t.jsonl", records)
    (tmp_path / "t.json").write_bytes(json.dumps(records, ensure_ascii=False, indent=1).encode())
    file = tmp_path / f"t.{ending}"
    tracemalloc.start()
    try:
        # Detecting the encoding takes a buffer of a fixed size, which is larger than this file.
        assert mctg.load(file, encoding="utf-8").corpus.texts == tuple(texts)
        assert tracemalloc.get_traced_memory()[1] < 5 * file.stat().st_size
    finally:
        tracemalloc.stop()
