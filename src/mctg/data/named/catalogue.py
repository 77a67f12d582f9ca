"""The named data sets: what catalogue.toml says of each, and its folder in the cache."""

import hashlib
import os
import shutil
import tomllib
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from mctg.core.errors import MctgError
from mctg.core.storage import atomic, cache_folder, json_lines, remove, write_text
from mctg.data.named import recipes
from mctg.data.named.download import DRIVE, MIRROR, RemoteFile

GENERATOR_FILE, JUDGE_FILE, SPLIT_FILE = "gen.jsonl", "cls.jsonl", "unseen.jsonl"
"""The paper's layout."""
PAPER = "paper"

_PAPER_DATA = RemoteFile(
    "tqzhong/CG4MCTG/data_compmctg.zip", None, f"{DRIVE}1qUI7u2F9gYweinAtz3bGB7B7hpkSAOby"
)
_PAPER_JUDGES = RemoteFile(
    "Tianqi-Zhong/Classifiers_For_CompMCTG/classifiers.zip",
    None,
    "https://huggingface.co/Tianqi-Zhong/Classifiers_For_CompMCTG/resolve/main/classifiers.zip",
)


class NamedData(BaseModel):
    name: str
    summary: str
    aspects: dict[str, int]
    """With the number of attributes of each."""
    rows: int
    credit: str
    terms: str
    describe: dict[str, dict[str, str]] = {}
    group: str | None = None

    @property
    def path(self) -> Path:
        return cache_folder() / "data" / self.name

    def folder(self) -> Path:
        """Its files in the paper's layout, which are fetched or built unless they are there."""
        raise NotImplementedError


class Rebuilt(NamedData):
    source: str
    files: dict[str, str]
    """The SHA-256 of each, by its name under `source`."""
    per_cell: int | None = None
    sha256: str
    """Of the built table."""
    splits: dict[str, list[list[str]]] = {}
    """The unseen sides of each mode's official splits."""

    def folder(self) -> Path:
        contents = {SPLIT_FILE: self._split_file()} if self.splits else {}
        if _sha256(self.path / GENERATOR_FILE) != self.sha256:
            contents[GENERATOR_FILE] = table = self.table()
            if hashlib.sha256(table.encode()).hexdigest() != self.sha256:
                raise MctgError(
                    f"The table {self.name} came out differently from everyone else's, though its "
                    "source files are right. Please report that, with your version of Python."
                )
        for name, text in contents.items():
            if _sha256(self.path / name) != hashlib.sha256(text.encode()).hexdigest():
                write_text(self.path / name, text)
        return self.path

    def table(self) -> str:
        files = {n: RemoteFile(f"{self.source}/{n}", sha).fetch() for n, sha in self.files.items()}
        return json_lines(recipes.sampled(getattr(recipes, self.name)(files), self.per_cell))

    def _split_file(self) -> str:
        return json_lines(
            {"unseen_combs": [dict(zip(self.aspects, c.split())) for c in unseen], "mode": mode}
            for mode, sides in self.splits.items()
            for unseen in sides
        )


class Published(NamedData):
    """One of the paper's own. Its archive has no known checksum, so its rows are counted."""

    original: str
    """Its folder in the authors' archives."""
    judge_rows: int

    def folder(self) -> Path:
        return _unpacked(_PAPER_DATA, self.original, self.path, self._fault)

    def judge_folder(self) -> Path:
        def fault(folder: Path) -> str:
            absent = [a for a in self.aspects if not (folder / a / "config.json").is_file()]
            return f"{self.original} has no classifier of {absent[0]}" if absent else ""

        target = cache_folder() / "judges" / self.name
        return _unpacked(_PAPER_JUDGES, self.original, target, fault)

    def _fault(self, folder: Path) -> str:
        for name, rows in ((GENERATOR_FILE, self.rows), (JUDGE_FILE, self.judge_rows)):
            lines = (folder / name).read_bytes().splitlines() if (folder / name).is_file() else []
            if (found := sum(map(bool, map(bytes.strip, lines)))) != rows:
                return f"{self.original}/{name} has {found:,} rows, where the paper has {rows:,}"
        return "" if (folder / SPLIT_FILE).is_file() else f"{self.original} has no {SPLIT_FILE}"


@cache
def catalogue() -> Mapping[str, NamedData]:
    entries = tomllib.loads((resources.files(__package__) / "catalogue.toml").read_text("utf-8"))
    return {
        name: (Published if "original" in entry else Rebuilt)(name=name, **entry)
        for name, entry in entries.items()
    }


def named(data: Any) -> NamedData | None:
    """The data set that `data` names, unless a file or folder has that name."""
    if isinstance(data, str | os.PathLike) and not Path(data).exists():
        return catalogue().get(os.fspath(data).lower())
    return data if isinstance(data, NamedData) else None


def judge_path(judge: str | os.PathLike[str], datasets: Sequence[str] = ()) -> Path:
    """A judge's folder. `paper-yelp` names the authors' classifiers of that data set, and `paper`
    a folder that has theirs for each of `datasets`."""
    if isinstance(found := named(judge), Published):
        return found.judge_folder()
    if os.fspath(judge) != PAPER or Path(judge).exists():
        return Path(judge).resolve()
    theirs = {name: one for name, one in catalogue().items() if isinstance(one, Published)}
    if not datasets or not theirs.keys() >= set(datasets):
        raise MctgError(
            f"The paper's classifiers are for {', '.join(theirs)}. For other texts, give one of "
            "those names as the judge."
        )
    for name in datasets:
        theirs[name].judge_folder()
    return cache_folder() / "judges"


def list_data() -> list[dict[str, Any]]:
    """The data sets that can be named, with their aspects, sizes, credits and terms."""
    shown = {"name", "summary", "aspects", "rows", "judge_rows", "credit", "terms"}
    return [
        one.model_dump(include=shown) | {"cached": (one.path / GENERATOR_FILE).is_file()}
        for one in catalogue().values()
    ]


def _sha256(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _unpacked(remote: RemoteFile, name: str, target: Path, fault: Callable[[Path], str]) -> Path:
    """`target`, with the content of the archive's folder `name`, in which `fault` finds none."""
    if not fault(target):
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / ".lock"):
        if not fault(target):
            return target
        archive = remote.fetch()
        remove(target)
        with atomic(target) as scratch:
            try:
                _extract(archive, name, scratch)
                cause = fault(scratch)
            except zipfile.BadZipFile as error:
                cause = f"it cannot be unpacked ({error})"
            if cause:
                archive.unlink()
                raise MctgError(
                    f"{archive.name} is not what the paper's authors published: {cause}. Try "
                    f"again, or set {MIRROR} to a folder that has {remote.place}."
                )
    return target


def _extract(archive: Path, name: str, target: Path) -> None:
    with zipfile.ZipFile(archive) as file:
        for member, inner in _within(name, file.namelist()):
            (target / inner).parent.mkdir(parents=True, exist_ok=True)
            with file.open(member) as packed, (target / inner).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)


def _within(folder: str, members: Iterable[str]) -> Iterable[tuple[str, Path]]:
    """Hidden files are left out, as is any path that could lead elsewhere."""
    for member in members:
        parts = PurePosixPath(member).parts
        plain = not any(part.startswith(".") or {*part} & {*"\\:"} for part in parts)
        if plain and folder in parts[:-1] and not member.endswith("/"):
            yield member, Path(*parts[parts.index(folder) + 1 :])
