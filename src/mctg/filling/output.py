"""Write a fill's rows and its note, after whatever stays of an earlier fill."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mctg.bundles.packing import SECRET
from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.data.dataset import Dataset
from mctg.data.export import Export, Flat
from mctg.filling.cells import Cells
from mctg.filling.filled_file import Candidate, FillNote, Target
from mctg.filling.top_up import EarlierFill


def check_not_input(out: Path, dataset: Dataset) -> None:
    source = dataset.path
    inputs = [] if source is None else source.glob("*.jsonl") if source.is_dir() else [source]
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise MctgError(f"{out} is the input, which is never changed. Give --out another name.")


def new_rows(export: Export, cells: Cells) -> list[Flat]:
    return export.rows(
        [
            export.parts(text) | dict(zip(export.aspects, combination))
            for combination, cell in cells.items()
            for text in cell.texts
        ]
    )


def dropped(grid: Grid, cells: Cells) -> list[Candidate]:
    return [
        Candidate(text=text, attributes=grid.named(combination), reason=verdict.reason)
        for combination, cell in cells.items()
        for text, verdict in cell.dropped
    ]


def write_rows(
    out: Path,
    dataset: Dataset,
    grid: Grid,
    cells: Cells,
    targets: Mapping[Combination, int],
    flags: Sequence[str],
    earlier: EarlierFill | None,
) -> None:
    """The rows go last, since a later command counts them."""
    export = dataset.export()

    def candidates(spare: bool) -> Iterator[Candidate]:
        for combination, cell in cells.items():
            for text in cell.spares if spare else cell.texts:
                verdict, named = cell.verdicts[text], grid.named(combination)
                if spare or verdict.reason:
                    doubt = round(1 - verdict.trust, 3)
                    yield Candidate(text=text, attributes=named, reason=verdict.reason, doubt=doubt)

    asked = (earlier.requests() if earlier else {}) | {c: x.next_request for c, x in cells.items()}
    own = [
        Target(
            attributes=grid.named(cell),
            rows=rows,
            had=dataset.corpus.counts[cell],
            requests=asked.get(cell, 0),
        )
        for cell, rows in targets.items()
    ]
    reading = asdict(dataset.file_options) | {"group": dataset.columns.group}
    note = FillNote(
        data=FillNote.relative(dataset.path, out),
        reading={name: value for name, value in reading.items() if value is not None},
        text=export.text,
        more_texts=list(export.more_texts),
        aspects=list(export.aspects),
        marker=export.marker,
        spares=list(candidates(spare=True)),
        doubtful=list(candidates(spare=False)),
        dropped=dropped(grid, cells),
        targets=own,
        flags=list(flags),
    )
    rows = new_rows(export, cells)
    if earlier:
        earlier.decisions.save()
        note, rows = _after(earlier, note, cells), [*export.rows(earlier.rows(export)), *rows]
    note.write(out)
    export.write(out, rows)


def _after(earlier: EarlierFill, note: FillNote, cells: Cells) -> FillNote:
    """A cell that was filled again has had its spares, and has a new target."""
    old, planned = earlier.note, {earlier.cell(note.labels(t.attributes)) for t in note.targets}

    def cell(one: Candidate | Target) -> Combination:
        return earlier.cell(old.labels(one.attributes))

    merged = {
        "spares": [
            *(spare for spare in earlier.spares() if cell(spare) not in cells),
            *note.spares,
        ],
        "doubtful": [*old.doubtful, *note.doubtful],
        "dropped": [*old.dropped, *note.dropped],
        "targets": [
            *(target for target in old.targets if cell(target) not in planned),
            *note.targets,
        ],
    }
    return note.model_copy(update=merged)


def as_flags(dataset: Dataset, options: Mapping[str, Any], **arguments: Any) -> list[str]:
    """The words of a command that fills this table in the same way. They hold no secret."""
    reading = asdict(dataset.file_options) | dataset.roles()
    described = dataset.grid.descriptions.items()
    reading["describe"] = [f"{a}={n}:{words}" for a, own in described for n, words in own.items()]
    reading["aspect"] = reading.pop("aspects")
    flags = []
    for name, value in (reading | arguments).items():
        for one in value if isinstance(value, list | tuple) else [value]:
            if one is not None and one is not False and one != "":
                flags.append(f"--{name.replace('_', '-')}" + ("" if one is True else f"={one}"))
    return [*flags, *(f"--option={one}" for one in _settings(options))]


def _settings(options: Mapping[str, Any], table: str = "") -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _settings(value, f"{table}{name}.")
        elif not SECRET.search(name):
            plain = not isinstance(value, list | tuple | bool)
            yield f"{table}{name}={value if plain else json.dumps(value)}"
