"""Find again the data sets that a run or a bundle was made with."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from mctg.benchmark.data_entry import DataEntry
from mctg.bundles.packing import LOCAL
from mctg.core.errors import MctgError
from mctg.data.dataset import Dataset
from mctg.data.named.catalogue import catalogue


def run_data(manifest: Mapping[str, Any], given: Sequence[Any]) -> dict[str, Dataset]:
    """By name. Each of `given` stands in for the data set whose rows it has."""
    if manifest["datasets"].keys() - manifest["setups"].keys():
        raise MctgError(
            "An earlier release made this run, and did not record how to score more texts. Run its "
            "`mctg bench` command again; nothing is retrained."
        )
    found = data_at_hand(manifest, given)
    for name in manifest["datasets"].keys() - found.keys():
        path = str(manifest["setups"][name]["data"].get("path", name)).removeprefix(LOCAL)
        raise MctgError(
            f"Scoring texts needs the very rows of {path} that they were written from, and those "
            "are not here or have changed. Name a copy with --data."
        )
    return found


def data_at_hand(manifest: Mapping[str, Any], given: Sequence[Any]) -> dict[str, Dataset]:
    found = {}
    for name, about in manifest["datasets"].items():
        stored = dict(manifest["setups"].get(name, {}).get("data", {}))
        path = stored.pop("path", "")
        entry = DataEntry.parse({"path": path, **stored}, "data")
        # A name is fetched only if nothing given will do, and a failure to fetch it is reported.
        for source in [*given, *([] if path.startswith(LOCAL) or not path else [path])]:
            public = catalogue().get(source) if source is path else None
            with suppress(*(() if public else (MctgError,))):
                dataset = source if isinstance(source, Dataset) else entry.load(public or source)
                if dataset.generator_text.digest == about["digest"]:
                    found[name] = dataset
                    break
    return found
