"""Stored JSON: stamped with its kind and version, upgraded and checked when it is read, and proof
against a tool that reorders its keys."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from mctg.core.errors import MctgError
from mctg.core.hashing import digest_files
from mctg.core.migrations import upgraded
from mctg.core.schemas import MANIFESTS, Stamp, first_fault
from mctg.core.storage import FORMAT_VERSION, MANIFEST, DamagedFileError, write_text


def write_manifest(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    content = json.loads(json.dumps(content))
    if patterns := MANIFESTS[kind].ordered:
        ordered = (o for o in _objects(content) if any(fnmatchcase(o[0], p) for p in patterns))
        content = {**content, "key_order": {place: list(found) for place, found in ordered}}
    write_stored(folder / MANIFEST, kind, content)


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise MctgError(f"{folder} is not a {kind} folder: it has no {MANIFEST}. Check the path.")
    return read_stored(folder / MANIFEST, kind, MANIFESTS[kind])


def write_stored(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    stamped = {"format_version": FORMAT_VERSION, "kind": kind, **content}
    write_text(path, json.dumps(stamped, indent=1, ensure_ascii=False) + "\n")


def read_stored(path: Path, kind: str, schema: type[BaseModel]) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        stamp = Stamp.model_validate(stored)
        if stamp.format_version > FORMAT_VERSION:
            raise MctgError(
                f"{path} has format version {stamp.format_version}, newer than this mctg reads "
                f"({FORMAT_VERSION}). Upgrade mctg."
            )
        if stamp.kind != kind:
            raise MctgError(
                f"{path} holds a {stamp.kind}, not a {kind}, as the field kind in it says. "
                "Check the path."
            )
        with suppress(LookupError, TypeError, AttributeError):  # The schema names what is wrong.
            stored = upgraded(stored, path)
        schema.model_validate(stored)
    except ValidationError as error:
        raise DamagedFileError(path, first_fault(error)) from error
    except ValueError as error:
        raise DamagedFileError(path) from error
    for place, found in list(_objects(stored)):
        order = stamp.key_order.get(place, [])
        if place in stamp.key_order and sorted(order) != sorted(found):
            raise DamagedFileError(path, f"the field {place} has other keys than key_order lists")
        for key in order:
            found[key] = found.pop(key)
    return stored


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
