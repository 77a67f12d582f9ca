"""From a chat model's reply to the texts in it, and to nothing else that it said."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import json_repair
from pydantic_core import from_json

_BYTES_A_TOKEN = 4

_THOUGHT_ENDS = re.compile(
    r"</think(?:ing)?>|</thought>|\[/THINK\]|<\|channel\|>final<\|message\|>"
)
_THOUGHT_STARTS = re.compile(r"<think(?:ing)?>|<thought>|\[THINK\]|<\|channel\|>analysis")
_THINKS_ALOUD = re.compile(
    r"[^\n]{0,40}?\b(?:the user (?:wants|asks|asked|is asking|needs)|thinking process"
    r"|(?:I|we) (?:need|have|am asked|are asked) to (?:write|generate|produce|come up with) "
    r"[^.]{0,40}\b(?:text|row|example|JSON)s?\b)",
    re.IGNORECASE,
)
_JSON_START = re.compile(r"""\[\s*(?:["'\u201c{]|\[\s*")|\{\s*["']""")
_JSON_END = re.compile(r"""["'\u201d\]}\w],?\s*[\]}](?=[\s`]*$|[ \t`]*\n(?!\s*["'\u201c,\]}{]))""")
_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\["\\/nrt]')
_TEXT_KEYS = ("text", "message", "content", "review", "comment", "sentence", "body")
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
_OF_THE_TASK = r"\b(?:text|row|example|review|sentence|message|label|attribute|one|ticket)s?\b"
_GREETING = re.compile(
    r"(?:sure|certainly|of course|absolutely|okay|ok|great|no problem)\W*$"
    r"|(?:\w+(?: \w+)?[,!.] )?(?:here(?:'s| is| are)|below (?:is|are)|happy to help)"
    rf"\b.*{_OF_THE_TASK}",
    re.IGNORECASE,
)
_CLOSING = re.compile(
    r"\W*(?:(?:please |just )?let me know|(?:I )?hope (?:this|these|that)|feel free|note\W*:"
    rf"|would you like|do you (?:want|need)|if you(?:'d| would)? (?:need|like|want)"
    rf"|(?:these|this|each|all)\b.{{0,20}}{_OF_THE_TASK})",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"\[[^\W\d][\w '/#.,-]{1,40}\](?!\()|\{\{?\s*[^\W\d][\w ]{1,30}\}\}?"
    r"|<(?:[A-Z_]{3,}|\w+[ _][\w ]{1,30}|name|date|company|address)>"
)
_BOLD = re.compile(r"(?<![\w*])\*\*([^*\s][^*]*)\*\*(?![\w*])")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019", "\u00ab\u00bb", "\u300c\u300d", "``")


def tokens_in(text: str) -> int:
    """A rough count, with no tokenizer."""
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_A_TOKEN)


@dataclass(frozen=True)
class Reply:
    text: str
    """Without any reasoning."""
    cut_off: bool = False
    reasoned: bool = False

    @classmethod
    def of(cls, content: str, cut_off: bool = False, reasoned: bool = False) -> "Reply":
        """A template may hold the opening tag, so that a reply has only the closing one or none."""
        text = _THOUGHT_STARTS.split(_THOUGHT_ENDS.split(content)[-1])[0].strip()
        if _THINKS_ALOUD.match(text):
            values = [] if cut_off else _json_blocks(text)
            text = values[-1] if values else ""
        return cls(text, cut_off, reasoned or text != content.strip())


@dataclass(frozen=True)
class Style:
    """What a table's own texts are like, so that the same is no fault in a reply."""

    multiline: bool = False
    bold: bool = False
    placeholders: bool = False

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Style":
        lines, bold = (fmean(mark in text for text in texts or [""]) for mark in ("\n", "**"))
        slots = fmean(bool(_PLACEHOLDER.search(text)) for text in texts or [""])
        return cls(lines > 0.2, bold > 0.05, slots > 0.05)


def texts_in(reply: Reply, style: Style) -> list[str]:
    """JSON is what was asked for. A list, a text on each line and a single text are taken too."""
    if reply.cut_off and not _starts_at_once(reply.text):
        return []
    texts = _from_json(reply.text)
    if texts is None:
        texts = _from_lines(reply.text, style.multiline)
        texts = texts[:-1] if reply.cut_off else texts
    return [clean for text in texts if (clean := _tidied(text, style))]


def records_in(reply: Reply, fields: Sequence[str], style: Style) -> list[list[str]]:
    """The texts of each JSON object that has all these fields."""
    found = json_in(reply) if _starts_at_once(reply.text) or not reply.cut_off else None
    if isinstance(found, dict):
        found = next((inner for inner in found.values() if isinstance(inner, list)), [found])
    items = [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []
    records = []
    for item in items[:-1] if reply.cut_off else items:
        named = {name.casefold(): value for name, value in item.items()}
        given: list[Any] = [named.get(name.casefold()) for name in fields]
        if all(isinstance(part, str) for part in given):
            parts = [_tidied(part, style) for part in given]
            if any(parts) and all(new or not old.strip() for new, old in zip(parts, given)):
                records.append(parts)
    return records


def one_text_in(reply: Reply, style: Style) -> str:
    """The text of a reply that was asked for one. One that is cut off is a stub if reasoning has
    taken its room, and otherwise a long text."""
    if reply.cut_off and reply.reasoned:
        return ""
    found = _from_json(reply.text) if _JSON_START.match(reply.text.strip("`json\n")) else None
    if found is None:
        found = _from_lines(reply.text, multiline=True)
    return _tidied(found[0], style) if found else ""


def json_in(reply: Reply) -> Any:
    """The last JSON value of a reply, repaired, or None."""
    blocks = _json_blocks(reply.text)
    return json_repair.loads(blocks[-1]) if blocks else None


def _starts_at_once(content: str) -> bool:
    """Whether the texts begin after one line at most. More than that may be reasoning."""
    lines = [line for line in content.splitlines() if line.strip() and "```" not in line]
    return bool(_JSON_START.search("\n".join(lines[:2]) + '"')) or any(
        map(_LIST_MARK.match, lines[:2])
    )


def _json_blocks(content: str) -> list[str]:
    """Each stretch of JSON, without the prose around it, which a repair would take for data."""
    blocks = []
    while start := _JSON_START.search(content):
        content = content[start.start() :]
        try:
            end = json.JSONDecoder(strict=False).raw_decode(content)[1]
        except ValueError:
            closing = _JSON_END.search(content)
            end = closing.end() if closing else len(content)
        blocks.append(content[:end])
        content = content[end:]
    return blocks


def _from_json(content: str) -> list[str] | None:
    if not (blocks := _json_blocks(content)):
        return [] if re.fullmatch(r"(```\w*)?[\s\[\]{}`]*|null", content) else None
    # Objects that follow each other are one text each. Of several arrays, the longest counts.
    found = [_whole_strings(block) for block in blocks]
    if all(block.startswith("{") for block in blocks):
        return [text for texts in found for text in texts]
    return max(reversed(found), key=len)


def _whole_strings(block: str) -> list[str]:
    """A repair may split a string at a stray quote, or close one that was cut off. A whole one has
    a delimiter on each side."""
    with suppress(ValueError):
        return _strings(json.loads(block, strict=False))
    if block.startswith(('["', '{"texts"')) and not block.rstrip().endswith(("]", "}")):
        with suppress(ValueError):  # It may be sound up to where it was cut off.
            return _strings(from_json(block, allow_partial=True))
    plain = _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), block)
    around = r"""(?:[\[,:]|^)\s*["'\u201c]\s*%s\s*["'\u201d][ \t]*(?:[,\]}]|$)"""
    texts = _strings(json_repair.loads(block))
    return [text for text in texts if re.search(around % re.escape(text.strip()), plain, re.M)]


def _strings(value: Any) -> list[str]:
    """In an object, the text is under a usual name, or else is its longest string."""
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    if not isinstance(value, dict):
        return [value] if isinstance(value, str) else []
    fields = {name.lower(): inner for name, inner in value.items()}
    if named := next((name for name in _TEXT_KEYS if isinstance(fields.get(name), str)), None):
        return [fields[named]]
    if fields.keys() & {"error", "refusal"}:
        return []
    if all(re.fullmatch(r"\D*\d+", name) for name in fields):
        return _strings(list(fields.values()))
    candidates = [_strings(inner) for name, inner in fields.items() if "reason" not in name]
    return max(candidates, key=lambda texts: sum(map(len, texts)), default=[])


def _from_lines(content: str, multiline: bool) -> list[str]:
    lines = [line for line in content.splitlines() if not line.lstrip().startswith("```")]
    if _REFUSAL.search(content.replace("\u2019", "'")):
        return []
    if fields := _TEXT_FIELD.findall(content):
        return fields
    marked = [line[mark.end() :] for line in lines if (mark := _LIST_MARK.match(line))]
    lines = _without_framing(lines)
    if marked and not (multiline and lines and not _LIST_MARK.match(lines[0])):
        return marked
    if multiline:
        return ["\n".join(lines)]
    # A line that ends with a colon introduces texts, and one with no letter parts them.
    lines = [line for line in lines if not line.rstrip("* ").endswith(":")]
    return [re.sub(r'",$', '"', line.strip()) for line in lines if any(map(str.isalnum, line))]


def _without_framing(lines: Sequence[str]) -> list[str]:
    """Without a greeting before the texts, and without a remark that stands apart after them."""
    parts = re.split(r"\n\s*\n", "\n".join(lines).strip())
    while len(parts) > 1 and _CLOSING.match(parts[-1]):
        parts.pop()
    kept = "\n\n".join(parts).splitlines()
    while len(kept) > 1 and (
        not kept[0].strip("-* ")
        or kept[0].rstrip("* ").endswith(":")
        or _GREETING.match(kept[0].replace("\u2019", "'"))
    ):
        kept.pop(0)
    if len(kept) > 2 and _CLOSING.match(kept[-1]) and re.search("more|other|help", kept[-1]):
        kept.pop()
    return kept


def _tidied(text: str, style: Style) -> str:
    """Empty for a text with a slot left to fill, or with no letter or digit."""
    text = _unquoted((text if style.bold else _BOLD.sub(r"\1", text)).strip())
    unfilled = not style.placeholders and _PLACEHOLDER.search(text)
    return text if any(map(str.isalnum, text)) and not unfilled else ""


def _unquoted(text: str) -> str:
    """Quotes go only if they wrap the whole text, and not in `"Yes," she said, "now."`."""
    inner = text[1:-1]
    for opening, closing in map(tuple, _QUOTES):
        others = re.sub(r"(?<=\w)['\u2019](?=\w)", "", inner)
        if text[:1] == opening and text[-1:] == closing and closing not in others:
            return inner.strip()
    return text
