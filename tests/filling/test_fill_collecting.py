import logging
from types import SimpleNamespace

from mctg.core.grid import Grid
from mctg.core.hashing import digest
from mctg.data.corpus import Corpus
from mctg.data.similarity import new_phrases
from mctg.filling.cells import Cell
from mctg.filling.selection import collect
from mctg.filling.writers import Response

TABLE = Corpus.build(Grid({"mood": ("glad", "sad")}), ["A fine day."], [("glad",)])


class Clocked:
    """A writer that trains for an hour, and then takes a second for each text."""

    surplus, texts_per_request, now, knows_more = 1, 1, 0, True

    def __init__(self):
        self.answers = {}

    def prepare(self):
        self.now = max(self.now, 3600)

    def answer(self, asks):
        self.now += len(asks)
        self.answers.update({ask: Response([digest(ask)]) for ask in asks})


def test_the_time_left_does_not_count_training(monkeypatch, caplog):
    writer, checks = Clocked(), SimpleNamespace(verdicts=lambda texts: [1.0] * len(texts))
    monkeypatch.setattr("mctg.core.progress.time", SimpleNamespace(monotonic=lambda: writer.now))
    with caplog.at_level(logging.INFO, "mctg"):
        collect({("sad",): Cell.short_of(0, 126, 10)}, writer, checks, TABLE)
    assert caplog.messages[:2] == [
        "  sad: 96/126 good candidates",
        "  96/126 in all, about 0:00:31 left",
    ]


def collected(verdict_of_turn, tries):
    """A cell that needs ten rows. Its n-th candidate gets `verdict_of_turn(n)`."""
    turns = {digest((("sad",), turn)): turn for turn in range(1000)}
    checks = SimpleNamespace(verdicts=lambda found: [verdict_of_turn(turns[t]) for t, _ in found])
    cell = Cell.short_of(0, 10, tries)
    collect({("sad",): cell}, Clocked(), checks, TABLE)
    return cell, [turns[text] for text in cell.texts]


def test_doubtful_candidates_give_way_to_trusted_ones():
    _, turns = collected(lambda turn: 0.5 if turn % 3 else 0.9, tries=80)
    assert len(turns) == 10 and all(turn % 3 == 0 for turn in turns)


def test_the_least_doubtful_fill_a_cell_that_has_too_few_trusted_ones():
    cell, turns = collected(lambda turn: turn / 1000 if turn else 0.9, tries=80)
    assert cell.candidates == 100 and turns == [0, *range(99, 90, -1)]


def test_a_short_cell_goes_on_until_its_tries_are_spent():
    def rarely(turn):
        return "mislabelled" if turn % 30 else 0.5

    assert len(collected(rarely, tries=80)[1]) == 10
    cell, turns = collected(rarely, tries=12)
    assert (cell.candidates, len(turns)) == (120, 4)


def test_new_phrases_are_word_trigrams_that_the_table_lacks():
    texts = ["a FINE day", "A fine day out.", "Fine."]
    assert list(new_phrases(texts, TABLE.texts).values()) == [0, 2, 1]


def test_only_a_local_writer_is_held_to_the_tables_wording():
    texts = ["Zebras vote on quartz by moonlight.", "A fine harvest.", "Such a fine day."]

    def chosen(strays):
        writer, cell = Clocked(), Cell.short_of(0, 1, 10)
        writer.surplus, writer.knows_more = 3, not strays
        writer.answer = lambda asks: writer.answers.update(
            {ask: Response(texts[ask[1] : ask[1] + 1]) for ask in asks}
        )
        checks = SimpleNamespace(verdicts=lambda found: [1.0] * len(found))
        collect({("glad",): cell}, writer, checks, TABLE)
        return cell.texts

    assert chosen(False) == texts[:1] and chosen(True)[0] in texts[1:]
