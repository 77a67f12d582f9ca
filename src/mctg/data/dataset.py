"""`mctg.load`: a data set, with the part kept for the judge and any splits that it brings."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid, match_name
from mctg.core.progress import log
from mctg.data.cells import MissingCell
from mctg.data.columns import (
    PART,
    Columns,
    choose_columns,
    row_texts,
    unsaved_formulas,
    written_rows,
)
from mctg.data.corpus import Corpus, canonical
from mctg.data.export import Export
from mctg.data.formats.json import parse_lines
from mctg.data.formats.source import FileOptions, Source
from mctg.data.labels import doubtful_words, list_among, spellings
from mctg.data.named.catalogue import GENERATOR_FILE, JUDGE_FILE, SPLIT_FILE, catalogue, named
from mctg.data.reader import COMPRESSIONS, SAMPLE, is_layout, parts_of, read_part, read_table
from mctg.data.table import Table

JUDGE_SHARE = 0.4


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
    doubts: Sequence[str] = ()
    """The notes that only the user can settle."""
    source: Any = field(default=None, repr=False, compare=False)
    file_options: FileOptions = field(default_factory=FileOptions, repr=False)
    parted_texts: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def arguments(self) -> dict[str, Any] | None:
        """The `path` and the other arguments with which `load` gives it again, unless it is only in
        memory. A named data set has its name for a path."""
        if self.path is None and self.name != SAMPLE:
            return None
        public = catalogue().get(self.name)
        by_name = self.path is None or (public is not None and public.path == self.path)
        return {"path": self.name if by_name else str(self.path), **self.roles()} | {
            name: value for name, value in asdict(self.file_options).items() if value is not None
        }

    def roles(self) -> dict[str, Any]:
        roles = {
            "text": list(self.columns.texts) if self.columns.more_texts else self.columns.text,
            "aspects": list(self.columns.aspects),
            "group": self.columns.group,
            "describe": self.grid.to_json()["descriptions"],
        }
        return {name: value for name, value in roles.items() if value}

    def export(self) -> Export:
        """The table's own rows, read again as they are."""
        table = read_table(self.source, self.file_options, exact=True)
        return Export.of(table, self.columns.texts, self.columns.aspects)

    @property
    def parted(self) -> Corpus:
        """The corpus, in which the texts of several columns can be parted again."""
        return replace(self.corpus, texts=self.parted_texts) if self.parted_texts else self.corpus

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
            return self.corpus.share_out(JUDGE_SHARE)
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
            f"{self.name}: {count} of the {total} texts in {JUDGE_FILE} are also in "
            f"{GENERATOR_FILE}. They are kept out of the judge's text, so that it never trains on "
            "what a generator trained on."
        )


def load(
    data: Any,
    *,
    text: str | Sequence[str] | None = None,
    aspects: Sequence[str] = (),
    group: str | None = None,
    describe: Mapping[str, Mapping[str, str]] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: int | None = None,
    missing: Sequence[str] | None = None,
) -> Dataset:
    """Read labelled text from a table file, a folder or zip in the paper's layout, a frame, a
    name that `mctg.list_data` gives, or `"sample"`, the model-written corpus that ships with mctg.

    `text`, `aspects` and `group` name columns where they cannot be told. Several `text`
    columns are read as one text, with a blank line between them. `describe` gives
    obscure labels words, as in `{"topic": {"opener": "hotels"}}`. `sheet` names a sheet or a
    split, `header` is the number of the header's row, or 0 if there is none, and `missing` lists
    words that stand for a missing value, such as `NA`.
    """
    options = file_options(sheet, encoding, delimiter, header, missing)
    if public := named(data):
        data, aspects = public.folder(), aspects or list(public.aspects)
        group = group or public.group
        own = {a: words for a, words in public.describe.items() if a in aspects}
        describe = own | dict(describe or {})
    in_file = isinstance(data, str | os.PathLike)
    path = Path(data).expanduser().resolve() if in_file and data != SAMPLE else None
    parts = parts_of(path) if path and is_layout(path) else {}
    tables = [read_table(data, options)]
    tables += [read_table(data, options, part=JUDGE_FILE)] if JUDGE_FILE in parts else []
    texts, aspects = ([one] if isinstance(one, str) else one or () for one in (text, aspects))
    columns = choose_columns(tables[0], texts, aspects, group)
    has_splits = SPLIT_FILE in parts and (not public or columns.aspects == tuple(public.aspects))
    notes = [note for table in tables for note in table.notes]
    corpora, skipped = _corpora(tables, columns, describe or {}, notes)
    parted = corpora[0].texts if columns.more_texts else ()
    if parted:
        corpora = [replace(c, texts=tuple(map(_in_paragraphs, c.texts))) for c in corpora]
    if columns.ignored:
        notes.append(
            f"Took {' and '.join(map(repr, columns.texts))} as the text and "
            f"{_some(columns.aspects)} as aspects; ignored {_some(columns.ignored)}. Change that "
            "with --text, --aspect, --group."
        )
    if skipped:
        notes.append(
            f"Skipped {skipped} row(s) that lack a text or a label.{_markers(tables[0], columns)}"
        )
    doubts = _doubts(tables[0], columns, options)
    for note in [*notes, *doubts]:
        log.warning(note)
    return Dataset(
        _name(path) if path else SAMPLE if in_file else "table",
        corpora[0],
        columns,
        path,
        corpora[1] if len(corpora) > 1 else None,
        _split_records(path) if path and has_splits else [],
        skipped,
        [*notes, *doubts],
        doubts,
        Path(data).expanduser().absolute() if path else data,
        options,
        parted,
    )


def _in_paragraphs(text: str) -> str:
    return "\n\n".join(filter(None, text.split(PART)))


def file_options(
    sheet: str | None,
    encoding: str | None,
    delimiter: str | None,
    header: int | None,
    missing: Sequence[str] | None,
) -> FileOptions:
    words = (missing,) if isinstance(missing, str) else tuple(missing or ())
    return FileOptions(sheet, encoding, delimiter, header, words or None)


def _name(path: Path) -> str:
    path = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    return path.name if path.is_dir() else path.stem


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:40]) + (f" and {len(names) - 40:,} more" if len(names) > 40 else "")


def _markers(table: Table, columns: Columns) -> str:
    cells = (cell for name in (columns.text, *columns.aspects) for cell in table.columns[name])
    counts = Counter(cell.value for cell in cells if isinstance(cell, MissingCell))
    listed = ", ".join(f"{marker} ({count})" for marker, count in counts.most_common())
    return f" These stand for a missing value: {listed}." if counts else ""


def _doubts(table: Table, columns: Columns, options: FileOptions) -> list[str]:
    doubts = [
        f"Took {word} in the column {aspect!r} as a label. If it stands for a missing value, pass "
        f"--missing '{word}'."
        for aspect in (columns.aspects if options.missing is None else ())
        for word in doubtful_words(table.columns[aspect])
    ]
    if columns.passed_over:
        doubts.append(
            f"The values of {_some(columns.passed_over)} repeat, so they may be labels too. If so, "
            "name every aspect with --aspect."
        )
    formulas = unsaved_formulas(table, columns.ignored)
    return [*doubts, formulas] if formulas else doubts


def as_dataset(
    data: Any, text: str | Sequence[str] | None = None, aspects: Sequence[str] = ()
) -> Dataset:
    if not isinstance(data, Dataset):
        return load(data, text=text, aspects=aspects)
    if text or aspects:
        raise MctgError("This data set is loaded already. Name its columns in mctg.load.")
    return data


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
        names = [match_name(f"column of {table.source}", n, table.columns) for n in columns.texts]
        texts = row_texts(table, names)
        texts = texts if columns.more_texts else [text.strip() for text in texts]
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
        roles = (*columns.texts, columns.group, *columns.aspects)
        written = list(compress(written_rows(table, roles), combinations))
        corpora.append(Corpus.build(grid, texts, tuple(filter(None, combinations)), kept, written))
    return corpora, skipped


def _check_attributes(source: str, found: Mapping[str, tuple[str, ...]], grid: Grid) -> None:
    for aspect, names in found.items():
        if names != grid.aspects[aspect]:
            odd = sorted(set(names) ^ set(grid.aspects[aspect]))
            raise MctgError(
                f"{aspect}={odd[0]} is in only one of {GENERATOR_FILE} and {source}. The two "
                "files need the same attributes."
            )
        if len(names) < 2:
            raise MctgError(
                f"The aspect {aspect!r} has one attribute, {names[0]!r}; it needs two or more. "
                "Leave it out with --aspect."
            )


def _split_records(path: Path) -> list[Any]:
    source = Source(str(path), FileOptions(), exact=False)
    raw = read_part(source, path, SPLIT_FILE)
    return list(parse_lines(source.decode(raw)))
