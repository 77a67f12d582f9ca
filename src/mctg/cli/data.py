"""The commands `data`, `inspect` and `split`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mctg
from mctg.cli.options import (
    Data,
    DataFlags,
    Json,
    Options,
    Overwrite,
    SplitFlags,
    SuiteName,
    parse_options,
)
from mctg.cli.output import cell_name, print_json, print_table, say
from mctg.core.config import merge_overrides
from mctg.core.errors import MctgError
from mctg.core.grid import match_name
from mctg.core.storage import cache_folder
from mctg.data.named.catalogue import catalogue
from mctg.reporting.table import ReportTable

_LISTED = 12
_DRAWN_CELLS = 1000
_MOST_ACROSS = 12

_LISTED_CELLS = 8
_RANKED = ("acd", "few-shot")  # The other protocols do not seek a divergence.


def data(
    names: Annotated[list[str] | None, Argument(help="Fetch and build these now.")] = None,
    *,
    as_json: Json = False,
) -> None:
    """List the data sets that can be named, with their aspects, sizes, credits and terms."""
    chosen = [match_name("data set", name, catalogue()) for name in names or ()]
    folders = {name: str(catalogue()[name].folder()) for name in chosen}
    found = [one for one in mctg.list_data() if one["name"] in (chosen or [one["name"]])]
    if as_json:
        print_json({"data": found, "folders": folders})
        return
    for one in found:
        aspects = ", ".join(f"{aspect} ({count})" for aspect, count in one["aspects"].items())
        judged = f", and {one['judge_rows']:,} for the judge" if "judge_rows" in one else ""
        say(f"{one['name']}\n  {one['summary']}\n  Aspects: {aspects}")
        say(f"  Rows: {one['rows']:,}{judged}\n  Credit: {one['credit']}. Terms: {one['terms']}.\n")
    for name, folder in folders.items():
        say(f"{name} is in {folder}.")
    if not folders:
        say(f"Each is fetched from its source when first named, and kept in {cache_folder()}.")


def inspect(
    data: Data,
    *,
    thin: Annotated[int | None, Option(help="A cell is thin below this many rows.")] = None,
    as_json: Json = False,
    reading: DataFlags,
) -> None:
    """Show a data set's grid of combinations, and its problems."""
    found = mctg.inspect(reading.load(data), thin=thin)
    if as_json:
        print_json(found)
        return
    aspects = ", ".join(found["aspects"])
    say(f"{found['rows']:,} rows. Text: {found['text_column']}. Aspects: {aspects}.")
    if found["generated_rows"]:
        say(f"{found['generated_rows']:,} of them are model-written, and are never tested on.")
    if found["judge_rows"]:
        say(f"Another {found['judge_rows']:,} rows are for the judge.")
    if len(found["cells"]) <= _DRAWN_CELLS:
        print_table(_grid(found))
    say()
    fine = "Every combination has text"
    fine += ", but see the notes above." if found["doubts"] else ", and no problem was found."
    say("\n".join(_problems(found)) or fine)


def _grid(found: Mapping[str, Any]) -> ReportTable:
    """The last aspect that fits runs across, and the others down."""
    aspects, thin = found["aspects"], set(map(cell_name, found["thin"]))
    across = next((a for a in reversed(aspects) if len(aspects[a]) <= _MOST_ACROSS), None)
    down, counts = [aspect for aspect in aspects if aspect != across], defaultdict(list)
    for cell in found["cells"]:
        count = f"thin {cell['count']}" if cell_name(cell["attributes"]) in thin else cell["count"]
        counts[tuple(cell["attributes"][aspect] for aspect in down)].append(str(count or "empty"))
    title = f"Rows in each cell, with {across} across" if across else "Rows in each cell"
    header = [*down, *(aspects[across] if across else ["rows"])]
    return ReportTable(
        title, header, [[*labels, *row] for labels, row in counts.items()], len(down)
    )


def _some(items: Sequence[str]) -> str:
    more = f", and {len(items) - _LISTED:,} more (see --json)" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more


def _problems(found: Mapping[str, Any]) -> list[str]:
    undetermined = dict.fromkeys(map(cell_name, found["undetermined"]))
    lists = {
        "Empty, but determined by the filled cells, so `mctg fill` can write them": [
            name for name in map(cell_name, found["missing"]) if name not in undetermined
        ],
        "Empty, and not determined by the filled cells": list(undetermined),
        "The fewest cells to collect that would determine them": list(
            map(cell_name, found["worth_collecting"])
        ),
        "Confounded aspects, whose effects the rows cannot tell apart": [
            " with ".join(pair)
            for pair in found["confounded"]
            if pair not in found["nested"] and pair[::-1] not in found["nested"]
        ],
        "Nested aspects, whose other pairings `mctg fill` leaves empty": [
            f"each {inner} has one {outer}" for inner, outer in found["nested"]
        ],
        "Thin": list(map(cell_name, found["thin"])),
        f"{found['duplicates']} row(s) repeat a text": [
            f"{r['text'][:40]!r} ({r['count']} times)" for r in found["repeated_texts"]
        ],
        "Texts with conflicting labels": [
            f"{c['text'][:40]!r} ({' or '.join(map(cell_name, c['labels']))})"
            for c in found["conflicts"]
        ],
        "Likely misspelt": [
            f"{m['aspect']}={m['attribute']} ({m['count']} row(s); {m['likely']}?)"
            for m in found["misspelt"]
        ],
    }
    return [f"{title}: {_some(items)}." for title, items in lists.items() if items]


def split(
    data: Annotated[
        str | None, Argument(help="A data set, or a run's CONFIG.toml; or give --shape.")
    ] = None,
    *,
    suite: SuiteName = None,
    shape: Annotated[str | None, Option(help="A full grid, such as 2x2x5x2.")] = None,
    protocol: Annotated[
        str | None, Option(help="original, hold-out, acd (the default) or few-shot.")
    ] = None,
    count: Annotated[int | None, Option("--count", "--max-splits", help="How many splits.")] = None,
    seed: Annotated[int | None, Option(help="The same as --split-seed.")] = None,
    out: Annotated[Path | None, Option(help="Write them as an unseen.jsonl.")] = None,
    overwrite: Overwrite = False,
    export: Annotated[
        Path | None, Option(help="Write each one's seen rows and requests here.")
    ] = None,
    preset: Annotated[str | None, Option(help="The run's preset (small).")] = None,
    option: Options = None,
    as_json: Json = False,
    reading: DataFlags,
    splitting: SplitFlags,
) -> None:
    """Divide combinations into seen and unseen: up to 5,000, or 1,500 for the ACD search."""
    if suite:
        fixing = protocol, count, seed, preset, shape, *splitting.given().values()
        if not data or reading != DataFlags() or any(flag is not None for flag in fixing):
            raise MctgError(
                "A suite fixes its splits. Name one of its data sets, and nothing else."
            )
        run = _of_suite(suite, data, export is not None)
    elif data and data.endswith(".toml"):
        run = _of_config(data, protocol)
    else:
        run = {"data": None if data is None else reading.load(data)}
    flags = {"protocol": protocol, "count": count, "preset": preset, "split_seed": seed}
    run |= {name: value for name, value in flags.items() if value is not None} | splitting.given()
    run["options"] = merge_overrides(run.get("options"), parse_options(option))
    splits = mctg.splits(**run, shape=shape, out=out, overwrite=overwrite, export=export)
    if as_json:
        print_json({"splits": [split.to_json() for split in splits]})
        return
    for split in splits:
        best = split.optimal and split.protocol in _RANKED
        say(f"{split.name}  divergence {split.divergence:.4f}{', optimal' if best else ''}")
        for side, combinations in split.sides().items():
            names = ", ".join("/".join(combination) for combination in combinations[:_LISTED_CELLS])
            more = " ..." if len(combinations) > _LISTED_CELLS else ""
            say(f"  {len(combinations)} {side}: {names}{more}")


def _of_suite(name: str, data: str, exports: bool) -> dict[str, Any]:
    from mctg.suites.suite import Suite

    suite = Suite.find(name)
    [(dataset, protocol)], generation = suite.parts([data]), suite.config().section("generation")
    options = {"generation": generation} if exports else {}
    return {"data": dataset, "protocol": protocol, "options": options}


def _of_config(path: str, protocol: str | None) -> dict[str, Any]:
    """The arguments of `mctg.splits` that give a run's splits and requests."""
    if "suite" in (config := mctg.read_config(path)):
        raise MctgError(f"{path} runs a suite. Name one of its data sets, with --suite.")
    protocols = [protocol] if protocol else config.get("protocols") or ["acd"]
    if len(config["data"]) > 1 or len(protocols) > 1:
        raise MctgError(
            f"{path} has several data sets or protocols, and `split` takes one. Choose a protocol "
            "with --protocol, and give each data set a config of its own."
        )
    own = ["preset", *(field.name for field in fields(SplitFlags))]
    return {name: config[name] for name in own if name in config} | {
        "data": config["data"][0],
        "protocol": protocols[0],
        "count": config.get("max_splits"),
        "options": {"generation": merge_overrides(config.get("options")).get("generation")},
    }
