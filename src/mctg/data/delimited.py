"""Text files as people save them: any common encoding, separator and line ending."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter

from mctg.core.errors import MctgError
from mctg.data.table import Table, from_rows

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def guard_formula(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run. Reading takes it off."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and guard_formula(cell[1:]) == cell else cell


def decode(source: str, raw: bytes, encoding: str | None = None) -> tuple[str, list[str]]:
    """The file's text with plain line ends, and a note if its encoding was a guess."""
    guess = encoding or _guess_encoding(raw)
    try:
        text = raw.decode(guess)
    except (UnicodeDecodeError, LookupError) as error:
        raise MctgError(
            f"Cannot read {source} as {guess}: {error}. Save it as UTF-8, or name its encoding "
            "with --encoding."
        ) from error
    notes = []
    if not encoding and guess == "cp1252":
        # Western text has an accent here and there; long runs of them are another script.
        if re.search(r"[^\x00-\x7f]{5}", text) or re.search("[\xc2\xc3][\xa0-\xbf]|â€", text):
            raise MctgError(
                f"{source} is not valid UTF-8 and does not look like Windows-1252. Save it as "
                "UTF-8, or name its encoding, as in --encoding cp1251."
            )
        notes.append(f"Read {source} as Windows-1252; pass --encoding if accents look wrong.")
    if "\x00" in text:
        raise MctgError(f"{source} is not a text file. Check its ending, or pass --encoding.")
    return re.sub(r"\r+\n|\r", "\n", text.removeprefix("\ufeff")), notes


def _guess_encoding(raw: bytes) -> str:
    for mark, name in _MARKS:
        if raw.startswith(mark):
            return name
    head = raw[:200]
    if 4 * head.count(0) > len(head):
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        raw.decode("utf-8")
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def read_delimited(source: str, text: str, notes: list[str], delimiter: str | None) -> Table:
    if hint := re.match(r'"?sep=(.)"?\n', text):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if delimiter is not None and len(delimiter) != 1:
        raise MctgError(f"--delimiter takes one character or the word tab, not {delimiter!r}.")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = delimiter or max("\t;,|", key=lambda candidate: _regularity(text, candidate))
    # Spaces between a closing quote and the separator are harmless, but strict mode refuses them.
    for strict in (True, False):
        reader = csv.reader(
            io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=True
        )
        rows: list[list[str]] = []
        try:
            for row in reader:
                rows.append(row)
            break
        except csv.Error as error:
            line = text.split("\n")[reader.line_num - 1]
            if delimiter == "\t":  # Many programs write tab-separated files with no quoting.
                rows = [line.split("\t") for line in text.split("\n")]
                break
            if not re.search(rf'" +({re.escape(delimiter)}|$)', line) or not strict:
                raise MctgError(
                    f"Row {len(rows) + 1} of {source} has an unmatched quote ({error}). Close it, "
                    'and write a quote inside a quoted text twice ("").'
                ) from error
    return from_rows(source, ([_unguard(cell) for cell in row] for row in rows), notes)


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this separator cuts to one same width, and that width."""
    reader = csv.reader(io.StringIO(text[:500_000]), delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in itertools.islice(reader, 200) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
