"""Digests and seeds that are the same in every process and on every machine."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path


def digest(*parts: object) -> str:
    """A short name for JSON-like content."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A seed that depends on `parts` alone, so that no draw depends on earlier draws."""
    return int(digest(*parts), 16) >> 1


def digest_files(paths: Iterable[Path]) -> str:
    """A short name for the names and bytes of some files."""
    contents = []
    for path in sorted(paths):
        with path.open("rb") as file:
            contents.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
    return digest(contents)
