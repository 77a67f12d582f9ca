"""Bytes become text."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import chardet

from mctg.core.errors import MctgError

_DETECTED = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Nearly any bytes are valid Windows-1252, but Western text has no long runs of accents, and none
# of the sequences that UTF-8 has for accents, punctuation and emoji.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff]{5}|[\xc2\xc3][\xa0-\xbf]|[\xc3-\xc5][\x80-\xbf][a-z]|[\xe2\xef\xf0][\x80-\xbf]{2}"
)
_LINE_END = re.compile(r"\r+\n|\r")


@dataclass(frozen=True)
class Lines:
    """A file's lines, with plain line ends. They are decoded afresh in each pass, because a string
    of the whole text would take four bytes a character for the sake of one emoji."""

    source: str
    raw: bytes
    encoding: str

    def __iter__(self) -> Iterator[str]:
        for line in self._read(-1, "\n"):
            yield from io.StringIO(_LINE_END.sub("\n", line)) if "\r" in line else [line]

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


def decode(source: str, raw: bytes, encoding: str | None, notes: list[str]) -> Lines:
    if encoding:
        return Lines(source, raw, encoding)
    found = chardet.detect(
        raw, max_bytes=len(raw) + 1, include_encodings=_DETECTED, no_match_encoding="utf-8"
    )["encoding"]
    if found == "Windows-1252":
        if _NOT_WESTERN.search(raw):
            return Lines(source, raw, "utf-8")  # Its refusal names the first stray byte.
        notes.append(f"Read {source} as {found}; pass --encoding if accents look wrong.")
    return Lines(source, raw, found or "utf-8")
