"""From a chat model's reply to the texts in it."""

import re
from typing import Any

from pydantic_core import from_json

from mctg.chat.client import Reply

_JSON_START = re.compile(r'\[\s*["{]|\{\s*"')
_TEXT_FIELD = re.compile(r'"text"\s*:\s*(".*")')
_LIST_MARK = re.compile(r"\s*(?:\(?\d{1,3}[.):]|[-*\N{BULLET}])\s+")
_REFUSAL = re.compile(
    r"\bas an? (?:AI|language model)\b|^[^.!?]{0,40}?(?:[.!] )?\bI"
    r"(?: can ?not| can't| won't| will not| must decline|(?:'m| am) (?:unable|not able) to)"
    r" (?:(?:help|assist)(?: you)?"
    r"(?: with (?:that|this|your request)|[.!]| in | to | (?:writ|creat|generat)\w+)"
    r"|comply|fulfil|generate|produce|create|provide|write|do that|continue with)",
    re.IGNORECASE,
)
_BOLD = re.compile(r"(?<![\w*])\*\*([^*\s][^*]*)\*\*(?![\w*])")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019", "\u00ab\u00bb", "\u300c\u300d", "``")


def texts_in(reply: Reply, multiline: bool = False, bold: bool = False) -> list[str]:
    """A JSON array is what was asked for. A list, a text on each line and a single text are taken
    too. Where texts are `multiline`, unmarked lines are one text. Markdown's `bold` is taken
    out unless the table has it too."""
    texts = _from_json(reply.text)
    if texts is None:
        texts = _from_lines(reply.text, multiline)
        texts = texts[:-1] if reply.cut_off else texts
    if not bold:
        texts = [_BOLD.sub(r"\1", text) for text in texts]
    return [clean for text in texts if (clean := _unquoted(text.strip()))]


def _from_json(content: str) -> list[str] | None:
    """Of an array that is cut off, this has the strings that are whole."""
    if not (start := _JSON_START.search(content)):
        return [] if re.fullmatch(r"(```\w*)?[\s\[\]{}`]*|null", content) else None
    # Small models leave out the comma at the end of a line.
    array = re.sub(r'"\s*\n\s*"', '","', content[start.start() :])
    try:
        return _strings(from_json(array.encode(errors="replace"), allow_partial=True))
    except ValueError:
        return None


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        inner = [v for v in value.values() if isinstance(v, list)]
        return _strings(inner[0] if inner else value.get("text"))
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []


def _from_lines(content: str, multiline: bool) -> list[str]:
    lines = [line for line in content.splitlines() if not line.lstrip().startswith("```")]
    if _REFUSAL.search(content.replace("\u2019", "'")):
        return []
    if fields := _TEXT_FIELD.findall(content):
        return fields
    if marked := [line[mark.end() :] for line in lines if (mark := _LIST_MARK.match(line))]:
        return marked
    # A line that ends with a colon introduces the texts, and one with no letter frames them.
    lines = [line for line in lines if not line.rstrip("* ").endswith(":")]
    if multiline:
        return ["\n".join(lines)]
    return [re.sub(r'",$', '"', line.strip()) for line in lines if any(map(str.isalnum, line))]


def _unquoted(text: str) -> str:
    """Quotes go only if they wrap the whole text, and not in `"Yes," she said, "now."`."""
    inner = text[1:-1]
    for opening, closing in map(tuple, _QUOTES):
        others = re.sub(r"(?<=\w)['\u2019](?=\w)", "", inner)
        if text[:1] == opening and text[-1:] == closing and closing not in others:
            return inner.strip()
    return text
