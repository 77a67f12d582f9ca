"""The words of a text."""

import re


def words(text: str) -> list[str]:
    """Without their case and punctuation."""
    return re.findall(r"\w+", text.casefold())
