"""A data set: its labelled text, the part kept for the judge, and any splits it brings."""

import os
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import resources
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid, match_name
from mctg.core.progress import log
from mctg.data.columns import Columns, choose_columns
from mctg.data.corpus import Corpus, canonical
from mctg.data.decoding import decode
from mctg.data.files import (
    FileOptions,
    is_saved_dataset,
    open_zip,
    parse_table,
    read_bytes,
    read_table,
)
from mctg.data.labels import list_among, spellings, written_forms
from mctg.data.records import json_lines
from mctg.data.table import Table, from_records

JUDGE_SHARE = 0.4
_GENERATOR_FILE, _JUDGE_FILE, _SPLIT_FILE = "gen.jsonl", "cls.jsonl", "unseen.jsonl"
_LAYOUT = (_GENERATOR_FILE, _JUDGE_FILE, _SPLIT_FILE)


@dataclass(frozen=True)
class Dataset:
    """What `mctg.load` returns. `corpus` is every row of a table, or a folder's `gen.jsonl`."""

    name: str
    corpus: Corpus
    columns: Columns
    path: Path | None = None
    judge_file: Corpus | None = None
    split_records: Sequence[Any] = field(default=(), repr=False)
    skipped_rows: int = 0
    notes: Sequence[str] = ()
    written_as: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """Each attribute as the table mostly has it, which may be a number."""
    file_options: FileOptions = field(default_factory=FileOptions, repr=False)

    @property
    def grid(self) -> Grid:
        return self.corpus.grid

    @property
    def generator_text(self) -> Corpus:
        """The rows that a benchmarked method may learn from, given a split."""
        return self._parts[0]

    @property
    def judge_text(self) -> Corpus:
        return self._parts[1]

    @cached_property
    def _parts(self) -> tuple[Corpus, Corpus]:
        if self.judge_file is None:
            return self.corpus.divide(JUDGE_SHARE)
        known, texts = set(map(canonical, self.corpus.texts)), self.judge_file.texts
        apart = (row for row, text in enumerate(texts) if canonical(text) not in known)
        return self.corpus, self.judge_file.take(apart)

    def only(self, combinations: Collection[Combination]) -> "Dataset":
        """As if its files had no other rows, and no splits. Groups, and the division into generator
        and judge text, are made afresh, so that no other text has a say in them."""
        corpus = self.corpus.only(combinations).regrouped()
        judge_file = self.judge_file and self.judge_file.only(combinations).regrouped()
        return replace(self, corpus=corpus, judge_file=judge_file, split_records=())

    def overlap_warning(self) -> str | None:
        """What to say if the judge's file repeats texts of the generator's."""
        if self.judge_file is None or len(self.judge_file) == len(self.judge_text):
            return None
        count, total = len(self.judge_file) - len(self.judge_text), len(self.judge_file)
        return (
            f"{self.name}: {count} of the {total} texts in {_JUDGE_FILE} are also in "
            f"{_GENERATOR_FILE}. They are kept out of the judge's text, so that it never trains on "
            "what a generator trained on."
        )


def load(
    data: Any,
    *,
    text: str | None = None,
    aspects: Sequence[str] = (),
    group: str | None = None,
    describe: Mapping[str, Mapping[str, str]] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: int | None = None,
) -> Dataset:
    """Read labelled text from a table file, a folder or zip in the paper's layout, a frame, or
    `"sample"`, the model-written corpus that ships with mctg.

    `text`, `aspects` and `group` name columns where they cannot be told. `describe` gives
    obscure labels words, as in `{"topic": {"opener": "hotels"}}`. `sheet` names a sheet or a
    split, and `header` is the number of the header's row, or 0 if there is none.
    """
    options = FileOptions(sheet, encoding, delimiter, header)
    path = None
    splits: list[Any] = []
    if not isinstance(data, str | os.PathLike):
        name, tables = "table", [read_table(data, options)]
    elif data == "sample":
        name, tables = "sample", [_sample()]
    else:
        path = Path(data).expanduser().resolve()
        name = path.name if path.is_dir() else path.stem
        tables, splits = _read_path(Path(data).expanduser(), options)
    columns = choose_columns(
        tables[0], text, [aspects] if isinstance(aspects, str) else aspects, group
    )
    notes = [note for table in tables for note in table.notes]
    corpora, skipped = _corpora(tables, columns, describe or {}, notes)
    if columns.ignored:
        notes.append(
            f"Took {columns.text!r} as the text and {', '.join(columns.aspects)} as aspects; "
            f"ignored {', '.join(columns.ignored)}. Change that with --text, --aspect, --group."
        )
    if skipped:
        notes.append(f"Skipped {skipped} row(s) that lack a text or a label.")
    for note in notes:
        log.warning(note)
    grid = corpora[0].grid
    written = {a: written_forms(tables[0].columns[a], names) for a, names in grid.aspects.items()}
    judge_file = corpora[1] if len(corpora) > 1 else None
    return Dataset(
        name, corpora[0], columns, path, judge_file, splits, skipped, notes, written, options
    )


def as_dataset(data: Any) -> Dataset:
    return data if isinstance(data, Dataset) else load(data)


def _corpora(
    tables: Sequence[Table],
    columns: Columns,
    describe: Mapping[str, Mapping[str, str]],
    notes: list[str],
) -> tuple[list[Corpus], int]:
    """A corpus for each table, on the first one's grid, and the count of incomplete rows."""

    def column(table: Table, name: str) -> list[str]:
        return table.columns[match_name(f"column of {table.source}", name, table.columns)]

    spelt = {a: spellings(v for t in tables for v in column(t, a)) for a in columns.aspects}
    notes += [
        f"The column {aspect!r} holds lists, such as {example!r}. Each set of items is one "
        "attribute, in whatever order. To control the items apart, give each a column of its own."
        for aspect in columns.aspects
        if (example := list_among(spelt[aspect]))
    ]
    corpora: list[Corpus] = []
    skipped = 0
    for table in tables:
        texts = [value.strip() for value in column(table, columns.text)]
        labels = zip(*(map(spelt[a].get, column(table, a)) for a in columns.aspects))
        # Rows share the one tuple of their combination.
        cells: dict[Any, Combination] = {}
        combinations = [
            cells.setdefault(cell, cell) if text and all(cell) else ()
            for text, cell in zip(texts, labels)
        ]
        if not cells:
            raise MctgError(f"No row of {table.source} has a text and every label. Check --aspect.")
        skipped += combinations.count(())
        groups = map(str.strip, column(table, columns.group) if columns.group else ())
        texts, kept = list(compress(texts, combinations)), tuple(compress(groups, combinations))
        found = {
            aspect: tuple(sorted({cell[i] for cell in cells}, key=str.casefold))
            for i, aspect in enumerate(columns.aspects)
        }
        grid = corpora[0].grid if corpora else Grid(found).describe(describe)
        _check_attributes(table.source, found, grid)
        corpora.append(Corpus.build(grid, texts, tuple(filter(None, combinations)), kept))
    return corpora, skipped


def _check_attributes(source: str, found: Mapping[str, tuple[str, ...]], grid: Grid) -> None:
    for aspect, names in found.items():
        if names != grid.aspects[aspect]:
            odd = sorted(set(names) ^ set(grid.aspects[aspect]))
            raise MctgError(
                f"{aspect}={odd[0]} is in only one of {_GENERATOR_FILE} and {source}. The two "
                "files need the same attributes."
            )
        if len(names) < 2:
            raise MctgError(
                f"The aspect {aspect!r} has one attribute, {names[0]!r}; it needs two or more. "
                "Leave it out with --aspect."
            )


def _read_path(path: Path, options: FileOptions) -> tuple[list[Table], list[Any]]:
    """The generator's table, then the judge's if there is one; and the split file's records."""
    if path.is_dir() and not is_saved_dataset(path):
        files = {name: read_bytes(path / name) for name in _LAYOUT if (path / name).exists()}
    elif path.suffix.lower() == ".zip" and path.is_file():
        files = _unzip(path)
    else:
        return [read_table(path, options)], []
    if _GENERATOR_FILE not in files:
        raise MctgError(
            f"{path} has no {_GENERATOR_FILE}, so it is not in the paper's layout. Name a folder "
            "that has one, or a table file."
        )
    tables = [parse_table(str(path / n), files.pop(n), options) for n in _LAYOUT[:2] if n in files]
    splits = decode(str(path / _SPLIT_FILE), files.get(_SPLIT_FILE, b""), None, [])
    return tables, list(json_lines(splits))


def _unzip(path: Path) -> dict[str, bytes]:
    with open_zip(str(path), path) as archive:
        members = {PurePosixPath(name): name for name in archive.namelist()}
        folders = [member.parent for member in members if member.name == _GENERATOR_FILE]
        if len(folders) > 1:
            raise MctgError(
                f"{path} holds several data sets: {', '.join(map(str, folders))}. Unpack it and "
                "name their folders."
            )
        wanted = [folder / name for folder in folders for name in _LAYOUT]
        try:
            return {m.name: archive.read(members[m]) for m in wanted if m in members}
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise MctgError(f"Cannot unpack {path}: {error}. Unpack it by hand.") from error


def _sample() -> Table:
    records = []
    for file in sorted((resources.files("mctg.data") / "sample").iterdir(), key=lambda f: f.name):
        if file.name.endswith(".txt"):
            labels = dict(zip(("sentiment", "topic", "tense"), file.name[:-4].split("-")))
            records += [{"text": line, **labels} for line in file.read_text("utf-8").splitlines()]
    return from_records("the sample corpus", records)
