"""The record of the generators that this user's `mctg` wrote.

A manifest can name code to run and a server to call, and anyone can write one. So the digest of
each such manifest that is saved here is kept in the user's own state folder, where a sender of
folders cannot put it.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from mctg.core.progress import log


def remember(manifest: Mapping[str, Any]) -> None:
    record = _record(manifest)
    try:
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.touch()
    except OSError as error:
        log.warning(f"Cannot record this generator as yours ({error}), so it will need --trust.")


def is_remembered(manifest: Mapping[str, Any]) -> bool:
    return _record(manifest).is_file()


def _record(manifest: Mapping[str, Any]) -> Path:
    name = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
    return platformdirs.user_state_path("mctg", appauthor=False) / "trusted" / name
