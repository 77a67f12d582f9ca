"""What the reader of any format hands over: rows as the user has them, not yet a table."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import chardet

from mctg.core.errors import MctgError

MAX_BYTES = 2**30
CELL_BYTES = 16
"""What a cell costs in memory, apart from its text."""

# A packed file may grow a hundredfold, or to this size. Text packs to about a fifth.
_SMALL_BYTES, _MOST_GROWTH = 2**26, 100
_SMALL_CELLS, _MOST_BLANKS = 2**21, 10
_LONE_RETURN = re.compile(r"(?<=\r)(?!\r{0,3}\n)")


@dataclass(frozen=True)
class FileOptions:
    """What a user can say about a file that cannot be told from it."""

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header: int | None = None
    missing: tuple[str, ...] | None = None


@dataclass
class Dialect:
    """How a table was saved, so that an export in its own format is saved in the same way."""

    ending: str = ""
    delimiter: str = ","
    quoted: bool = True
    byte_order_mark: bool | None = None
    """None is for a mark wherever Excel would need one."""
    arrow: Any = None
    """A Parquet file's own table, whose types Python cannot all hold."""


class Row(NamedTuple):
    """A row of a sheet. In delimited text, `values` are tidier than the `exact` cells."""

    number: int
    values: Sequence[Any]
    exact: Sequence[Any]


@dataclass
class Source:
    name: str
    options: FileOptions
    exact: bool
    """Whether the rows are kept as they are, for an export. That doubles the memory."""
    notes: list[str] = field(default_factory=list)
    dialect: Dialect = field(default_factory=Dialect)
    missing: set[str] = field(default_factory=set)
    """The words that this file shows to be missing values."""
    has_header: bool = False
    """Whether its first row is known to be the header."""
    limit: int = MAX_BYTES

    def limit_growth(self, packed_size: int) -> None:
        self.limit = min(self.limit, max(_SMALL_BYTES, _MOST_GROWTH * packed_size))

    def check_unpacked(self, size: int) -> None:
        if size > self.limit:
            raise MctgError(
                f"{self.name}, unpacked, would take over {self.limit / 2**20:,.0f} MiB, which is "
                "the limit for a file of its size. Use a sample of its rows or columns."
            )

    def open_zip(self, raw: bytes) -> zipfile.ZipFile:
        try:
            archive = zipfile.ZipFile(io.BytesIO(raw))
        except zipfile.BadZipFile as error:
            raise MctgError(
                f"{self.name} is truncated or not of its type. Save it again."
            ) from error
        self.limit_growth(len(raw))
        self.check_unpacked(sum(member.file_size for member in archive.infolist()))
        return archive

    def decode(self, raw: bytes) -> "Lines":
        if not (encoding := self.options.encoding):
            found = chardet.detect(raw, max_bytes=len(raw) + 1, prefer_superset=False)
            if not (encoding := found["encoding"]):
                raise MctgError(f"{self.name} is not text. Check its ending, or pass --encoding.")
            if encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
                self.notes.append(
                    f"Read {self.name} as {encoding}. If its letters look wrong, pass --encoding."
                )
        return Lines(self.name, raw, encoding)


@dataclass(frozen=True)
class Lines:
    """A file's lines, with their own line ends. They are decoded afresh in each pass, because a
    string of the whole text would take four bytes a character for the sake of one emoji."""

    source: str
    raw: bytes
    encoding: str

    def __iter__(self) -> Iterator[str]:
        for line in self._read(-1, "\n"):
            yield from filter(None, _LONE_RETURN.split(line)) if "\r" in line else [line]

    def pieces(self) -> Iterator[str]:
        """The lines, with any long one cut into pieces."""
        return self._read(2**16, None)

    def _read(self, longest: int, newline: str | None) -> Iterator[str]:
        buffer, number = io.BytesIO(self.raw), 1
        try:
            stream = io.TextIOWrapper(buffer, self.encoding, newline=newline)
            for piece in iter(partial(stream.readline, longest), ""):
                if "\x00" in piece:
                    raise MctgError(
                        f"Line {number} of {self.source} has a NUL character. Remove it or, if "
                        "the file has many, name its encoding with --encoding."
                    )
                yield piece.removeprefix("\ufeff") if number == 1 else piece
                number += piece.count("\n")
        except UnicodeDecodeError as error:
            at = buffer.tell() - len(error.object) + error.start
            number = self.raw.count(b"\n", 0, at) + 1
            raise MctgError(
                f"Line {number} of {self.source} is not valid {self.encoding}: it has the byte "
                f"0x{self.raw[at]:02X}. Mend it there, or name the file's encoding, as in "
                "--encoding cp1251."
            ) from error
        except (LookupError, UnicodeError) as error:
            raise MctgError(
                f"Cannot read {self.source} as {self.encoding}: {error}. Check --encoding."
            ) from error


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise MctgError(f"There is no file {path}. Check the path.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise MctgError(
            f"{path} holds {size / 2**30:.1f} GiB of data; the limit is {MAX_BYTES / 2**30:g} GiB. "
            "Use a sample of its rows."
        )
    return path.read_bytes()


def is_mostly_blank(cells: int, filled: int) -> bool:
    """Whether a grid of so many cells would cost far more than what is in it."""
    return cells > _SMALL_CELLS + _MOST_BLANKS * filled
