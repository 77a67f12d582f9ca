import logging
from types import SimpleNamespace

from mctg.core.grid import Grid
from mctg.core.hashing import digest
from mctg.data.corpus import Corpus
from mctg.filling.cells import Cell
from mctg.filling.collecting import collect
from mctg.filling.journal import Answer, Journal

TABLE = Corpus.build(Grid({"mood": ("glad", "sad")}), ["A fine day."], [("glad",)])


class Clocked:
    """A writer that trains for an hour, and then takes a second for each text."""

    surplus, texts_an_ask, now = 1, 1, 0

    def prepare(self):
        self.now = max(self.now, 3600)

    def answer(self, asks, journal):
        self.now += len(asks)
        journal.record({ask: Answer([digest(ask)]) for ask in asks})


def test_the_time_left_does_not_count_training(monkeypatch, caplog):
    writer, checks = Clocked(), SimpleNamespace(faults=lambda texts: [None] * len(texts))
    monkeypatch.setattr("mctg.core.progress.time", SimpleNamespace(monotonic=lambda: writer.now))
    with caplog.at_level(logging.INFO, "mctg"):
        collect({("sad",): Cell.short_of(0, 126, 10)}, writer, checks, TABLE, Journal(None))
    assert caplog.messages[:2] == [
        "  sad: 96/126 good candidates",
        "  96/126 in all, about 0:00:30 left",
    ]
