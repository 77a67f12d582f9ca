"""E-mail addresses, and phone, card and account numbers. Names and street addresses are not found.

A number is known by its length and not by a country's rules, so that none is missed. Taking an
order number for one does no harm.
"""

import random
import re
from collections.abc import Iterator

from mctg.core.hashing import derive_seed

_LETTERS = r"0-9A-Za-z_\u00c0-\u052f"  # In later scripts, no space may part it from its sentence.
_AT = "[@\uff20]"
_ADDRESS = rf"[{_LETTERS}][{_LETTERS}'.%+-]{{0,63}}{_AT}[{_LETTERS}-]+(?:\.[{_LETTERS}-]+)+"
_GAP = r"[ \u00a0\u2010-\u2015./-]"
_NUMBER = rf"(?<!\d)(?<!\d[,:])\d(?:(?:\)?{_GAP}?\(?| [/-] )\d){{6,}}(?![,:]?\d)"
_NO_IDENTIFIER = (
    r"(?<![\d./-])(?:(?:19|20)\d\d[./-][01]?\d[./-][0-3]?\d|[0-3]?\d[./-][0-3]?\d[./-](?:19|20)\d\d"
    r"|(?:19|20)\d\d ?[\u2013/-] ?(?:19|20)\d\d|\d{1,3}(?:[ .]\d00)?(?:[ .]000)+)(?![./-]?\d)"
)
"""Dates, spans of years and round sums."""
_FOUND = re.compile(f"(?P<address>{_ADDRESS})|{_NO_IDENTIFIER}|(?P<number>{_NUMBER})")

_LAST_DIGITS = 7  # They are the same with and without a country's or an area's code.
_LONGEST_PHONE = 12
_NAMES = ("alex", "sam", "kim", "robin", "noor", "luca", "mika", "jo", "ari", "toni")


def identifiers(text: str) -> Iterator[str]:
    """Each in a form that does not depend on how it is written."""
    for found in _FOUND.finditer(text):
        if address := found["address"]:
            yield re.sub(_AT, "@", address.casefold())
        elif number := found["number"]:
            yield "".join(str(int(digit)) for digit in re.findall(r"\d", number)[-_LAST_DIGITS:])


def masked(text: str) -> str:
    """With an invented identifier of the same form in place of each. It is drawn from the rest of
    the text, so it gives nothing of the real one away."""
    rng = random.Random(derive_seed(_FOUND.sub("", text)))

    def invented(found: re.Match[str]) -> str:
        if found["address"]:
            return f"{rng.choice(_NAMES)}{rng.randrange(10, 10_000)}@example.com"
        if not (number := found["number"]):
            return found[0]
        digits = rng.choices("0123456789", k=len(re.findall(r"\d", number)))
        if len(digits) <= _LONGEST_PHONE:
            digits[-7:-4] = "555"
        else:
            digits[0] = "0"  # No card's number starts so.
        return re.sub(r"\d", lambda _: digits.pop(0), number)

    return _FOUND.sub(invented, text)
