"""How each table is made from the files of its public source."""

import csv
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mctg.core.hashing import digest
from mctg.data.corpus import canonical

Row = dict[str, str]
Files = Mapping[str, Path]
"""By file name."""

TEXT, GROUP = "text", "group"

_YELP_COLUMNS = {
    "sentiment": ("Negative", "Positive"),
    "pronoun": ("plural", "singular"),
    "tense": ("Present", "Past"),
}
_TOPICS = {
    "books": "Books",
    "apparel": "Clothing",
    "music": "Music",
    "electronics": "Electronics",
    "dvd": "Movies",
    "sports_outdoors": "Sports",
}
_PRICES = {"less than £20": "cheap", "£20-25": "moderate", "more than £30": "high"}
_RATINGS = {"1 out of 5": "low", "3 out of 5": "average", "5 out of 5": "high"}
_INTENTS = (
    "weather/find",
    "BookRestaurant",
    "PlayMusic",
    "SearchScreeningEvent",
    "alarm/cancel_alarm",
    "alarm/set_alarm",
    "AddToPlaylist",
    "SearchCreativeWork",
)


def yelp(files: Files) -> Iterator[Row]:
    for part in ("dev", "test"):
        texts, labels = _csv(files[f"{part}.csv"]), _csv(files[f"y_{part}.csv"])
        for row, flags in zip(texts, labels, strict=True):
            if flags["Neutral"] == "0" and len(row["text"].split()) >= 5:
                yield {TEXT: row["text"]} | {
                    aspect: first if flags[first.capitalize()] == "1" else second
                    for aspect, (first, second) in _YELP_COLUMNS.items()
                }


def amazon(files: Files) -> Iterator[Row]:
    for name, path in files.items():
        topic, lines = _TOPICS[name.partition(".")[0]], path.read_text("utf-8", errors="replace")
        # A few reviews have bytes that are not UTF-8, and are left out.
        for label, text in re.findall(r"^([01])\t([^\n\ufffd]*)$", lines, re.MULTILINE):
            yield {TEXT: text, "sentiment": ("Negative", "Positive")[int(label)], "topic": topic}


def e2e(files: Files) -> Iterator[Row]:
    for row in (row for path in files.values() for row in _csv(path)):
        slots = defaultdict(str, re.findall(r"(\w[\w ]*)\[(.*?)\]", row["mr"]))
        price, rating = slots["priceRange"], slots["customer rating"]
        labels = {
            "area": slots["area"],
            "familyFriendly": slots["familyFriendly"],
            "price": _PRICES.get(price, price),
            "rating": _RATINGS.get(rating, rating),
        }
        if all(labels.values()):
            yield {TEXT: row["ref"], **labels, GROUP: digest(row["mr"])}


def cebab(files: Files) -> Iterator[Row]:
    with zipfile.ZipFile(files["CEBaB-v1.1.zip"]) as archive:
        parts = [archive.read(f"CEBaB-v1.1/{n}.json") for n in ("train_inclusive", "dev", "test")]
    for row in (row for part in parts for row in json.loads(part)):
        labels = {a: row[f"{a}_aspect_majority"] for a in ("food", "service", "ambiance")}
        if labels["food"] != "unknown" and not {"", "no majority"} & set(labels.values()):
            yield {TEXT: row["description"], **labels, GROUP: row["original_id"]}


def xsid(files: Files) -> Iterator[Row]:
    for name, path in files.items():
        for block in path.read_text("utf-8").split("\n\n"):
            notes = dict(re.findall(r"^# ([\w-]+) = (.*)", block, re.MULTILINE))
            if notes.get("intent") in _INTENTS:
                labels = {"language": name.partition(".")[0], "intent": notes["intent"]}
                english = canonical(notes.get("text-en", notes["text"]))
                yield {TEXT: notes["text"], **labels, GROUP: digest(english)}


def sampled(rows: Iterable[Row], per_cell: int | None) -> list[Row]:
    """The distinct texts, in the order of their digests, which no library's version can change."""
    distinct: dict[str, Row] = {}
    for row in rows:
        distinct.setdefault(canonical(row[TEXT]), row | {TEXT: " ".join(row[TEXT].split())})
    cells = defaultdict(list)
    for text in sorted(filter(None, distinct), key=digest):
        labels = tuple(value for name, value in distinct[text].items() if name not in (TEXT, GROUP))
        cells[labels].append(distinct[text])
    return [row for labels in sorted(cells) for row in cells[labels][:per_cell]]


def _csv(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
