"""Atomic writes, and the checks that come before them."""

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from mctg.core.errors import MctgError

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
CACHE = "MCTG_CACHE"
_SPARE = re.compile(r"lost\+found|\..*\.(partial|checkpoints-[\w-]+)")

PathLike = str | os.PathLike[str]


class DamagedFileError(MctgError):
    """A stored file is cut short or is not what it should be."""

    def __init__(self, path: Path, cause: str = "") -> None:
        state = f"damaged: {cause}" if cause else "truncated or damaged"
        self.path, self.cause, self.fault = path, cause, f"{path} is {state}"
        super().__init__(f"{self.fault}. Restore it from a copy or make it again.")

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self.cause)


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


@contextmanager
def claimed(path: Path | None, overwrite: bool = False) -> Iterator[None]:
    """Hold a new file's name for as long as it takes to make, so that no other command gets it."""
    if path is None:
        yield
        return
    check_new_file(path, overwrite)
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise MctgError(
            f"Another mctg command is writing {path}. Wait for it, or give --out another name."
        ) from None
    try:
        check_new_file(path, overwrite)
        yield
    finally:
        with suppress(OSError):  # Windows does not delete an open file.
            Path(lock.lock_file).unlink()
        lock.release()


def check_ending(path: Path, endings: Collection[str]) -> None:
    if path.suffix.lower() not in endings:
        listed = ", ".join(filter(None, endings))
        raise MctgError(f"Cannot tell a format from {path}. End it with {listed}.")


def check_new_folder(path: Path) -> None:
    if in_use(path):
        raise MctgError(f"{path} already exists. Name a new or empty folder.")
    check_writable(path / MANIFEST)


def in_use(path: Path) -> bool:
    """Whether anything is there but an empty folder. A new volume's `lost+found` does not count,
    nor does what an interrupted command left."""
    if not path.is_dir():
        return path.exists()
    return any(not _SPARE.fullmatch(entry.name) for entry in path.iterdir())


def unfinished_for(out: Path, key: str) -> Path:
    """Where the work that is to fill the folder `out` is kept until it is whole."""
    return _scratch_folder(out) / f".{out.name}.checkpoints-{key}"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` only once it is whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch_folder(path) / f".{path.name}.{uuid.uuid4().hex[:8]}.partial"
    try:
        yield scratch
        for written in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if written.is_file():
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
        if scratch.is_dir() and path.is_dir():
            _move_entries(scratch, path)
        else:
            _replace(scratch, path)
    finally:
        remove(scratch)


def _scratch_folder(path: Path) -> Path:
    """A folder that exists may be a mounted volume, whose parent is on another file system."""
    return path if path.is_dir() else path.parent


def _move_entries(scratch: Path, folder: Path) -> None:
    """The manifest goes last, since it is what marks a folder as whole."""
    if in_use(folder):
        raise FileExistsError(errno.EEXIST, "The folder is no longer empty", str(folder))
    for entry in sorted(scratch.iterdir(), key=lambda entry: entry.name == MANIFEST):
        entry.replace(folder / entry.name)


def _replace(scratch: Path, path: Path) -> None:
    try:
        scratch.replace(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        shutil.copyfile(scratch, path)  # A file that is itself mounted can only be written to.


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


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE) or platformdirs.user_cache_dir("mctg")).expanduser().resolve()
