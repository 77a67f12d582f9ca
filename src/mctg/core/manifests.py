"""Manifests: checked against their schema, and proof against a tool that reorders JSON keys."""

import json
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mctg.core.errors import MctgError
from mctg.core.hashing import digest_files
from mctg.core.schemas import MANIFESTS, Manifest, first_fault
from mctg.core.storage import FORMAT_VERSION, MANIFEST, DamagedFileError, write_text


def write_manifest(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    stamped = json.loads(json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **content}))
    if patterns := MANIFESTS[kind].ordered:
        stamped["key_order"] = {
            place: list(found)
            for place, found in _objects(stamped)
            if any(fnmatchcase(place, pattern) for pattern in patterns)
        }
    write_text(folder / MANIFEST, json.dumps(stamped, indent=1, ensure_ascii=False) + "\n")


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise MctgError(f"{folder} is not a {kind} folder: it has no {MANIFEST}. Check the path.")
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        stamp = Manifest.model_validate(manifest)
        if stamp.format_version > FORMAT_VERSION:
            raise MctgError(
                f"{path} has format version {stamp.format_version}, newer than this mctg reads "
                f"({FORMAT_VERSION}). Upgrade mctg."
            )
        if stamp.kind != kind:
            raise MctgError(
                f"{folder} holds a {stamp.kind}, not a {kind}, says the field kind of its "
                f"{MANIFEST}. Check the path."
            )
        MANIFESTS[kind].model_validate(manifest)
    except ValidationError as error:
        raise DamagedFileError(path, first_fault(error)) from error
    except ValueError as error:
        raise DamagedFileError(path) from error
    for place, found in list(_objects(manifest)):
        order = stamp.key_order.get(place, [])
        if place in stamp.key_order and sorted(order) != sorted(found):
            raise DamagedFileError(path, f"the field {place} has other keys than key_order lists")
        for key in order:
            found[key] = found.pop(key)
    return manifest


def lost_aspect_order(manifest: Mapping[str, Any]) -> bool:
    """Format version 1 has only the order of its keys to go by. It was written with
    `format_version` first and `kind` second, which gives away a tool that has sorted them."""
    reordered = list(manifest)[:2] != ["format_version", "kind"]
    listed = "aspects" in manifest.get("key_order", {})
    return reordered and not listed and len(manifest["aspects"]) > 1


def order_unknown(folder: Path, manifest: Mapping[str, Any]) -> MctgError:
    example = json.dumps({"aspects": list(manifest["aspects"])}, ensure_ascii=False)
    return MctgError(
        f"The keys of {folder / MANIFEST} have been reordered, so the order of its field aspects "
        f'is not known. Restore the file, or add "key_order": {example} to it, with the aspects '
        "in the order that they had in training."
    )


def digests_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The digest of each of these files that the folder has."""
    return {name: digest_files([folder / name]) for name in names if (folder / name).is_file()}


def check_digests(folder: Path, recorded: Mapping[str, str], names: Iterable[str] = ()) -> None:
    """Refuse a recorded file that has changed, and any of `names` that was not recorded."""
    found = digests_of(folder, {*recorded, *names})
    for name in sorted({*recorded, *found}):
        if name not in found:
            raise DamagedFileError(folder / name, "it is missing")
        if found[name] != recorded.get(name):
            raise DamagedFileError(
                folder / name,
                f"it does not match its digest in {MANIFEST}, so it was cut short, altered or "
                "taken from another folder",
            )


def _objects(value: Any, place: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Every object within `value`, with its path, escaped as in a JSON pointer."""
    if isinstance(value, dict):
        yield place.removesuffix("/"), value
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            step = str(key).replace("~", "~0").replace("/", "~1")
            yield from _objects(inner, f"{place}{step}/")
