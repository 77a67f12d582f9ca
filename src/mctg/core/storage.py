"""Atomic writes, and manifests that know their format version."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"

PathLike = str | os.PathLike[str]


class DamagedFileError(MctgError):
    """A stored file is cut short or is not what it should be."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is truncated or damaged. Restore it from a copy or make it again."
        )
        self.path = path

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.path,)


def check_writable(path: Path) -> None:
    """Refuse now a path that could not be made after long work."""
    parent = next(p for p in path.absolute().parents if p.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise MctgError(f"Cannot write {path}: {parent} is not a writable folder. Change --out.")


def check_new_file(path: Path, overwrite: bool = False) -> None:
    if path.is_dir():
        raise MctgError(f"{path} is a folder. Give --out the name of a file.")
    if path.exists() and not overwrite:
        raise MctgError(f"{path} already exists. Choose another name, or pass --overwrite.")
    check_writable(path)


def check_new_folder(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise MctgError(f"{path} already exists. Name a new or empty folder.")
    if path.exists() and path.samefile(Path.cwd()):
        raise MctgError(f"{path} is the working folder. Name a new folder inside it.")
    check_writable(path)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` only once it is whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        for written in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if written.is_file():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
        if scratch.is_dir() and path.is_dir():
            path.rmdir()
        scratch.replace(path)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def json_lines(records: Iterable[Mapping[str, Any]]) -> str:
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    # Many readers take these three for line ends, and JSON does not escape them by itself.
    return lines.translate({c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)})


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Read a JSON-lines file that mctg wrote."""
    try:
        with path.open(encoding="utf-8") as file:
            return [json.loads(line) for line in file]
    except (ValueError, FileNotFoundError) as error:
        raise DamagedFileError(path) from error


def write_manifest(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    stamped = {"format_version": FORMAT_VERSION, "kind": kind, **content}
    write_text(folder / MANIFEST, json.dumps(stamped, indent=1, ensure_ascii=False) + "\n")


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise MctgError(f"{folder} is not a {kind} folder: it has no {MANIFEST}. Check the path.")
    try:
        manifest: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        version = manifest["format_version"]
        if version > FORMAT_VERSION:
            raise MctgError(
                f"{path} has format version {version}, newer than this mctg reads "
                f"({FORMAT_VERSION}). Upgrade mctg."
            )
        if manifest["kind"] != kind:
            raise MctgError(f"{folder} holds a {manifest['kind']}, not a {kind}. Check the path.")
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(path) from error
    return manifest
