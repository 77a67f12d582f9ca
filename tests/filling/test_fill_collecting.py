import logging
from types import SimpleNamespace

from mctg.core.grid import Grid
from mctg.data.corpus import Corpus
from mctg.data.similarity import new_phrases
from mctg.filling.cells import Cell, Verdict
from mctg.filling.selection import collect
from mctg.filling.writers import Response
from tests.api import made_up

TABLE = Corpus.build(Grid({"mood": ("glad", "sad")}), ["A fine day."], [("glad",)])


class Clocked:
    """A writer that trains for an hour, and then takes a second for each text."""

    surplus, first_yield, now, knows_more = 1, 0.8, 0, False

    def __init__(self, verdict=lambda text: Verdict(1), texts=None):
        self.answers, self.verdict, self.texts = {}, verdict, texts

    def texts_per_request(self, cell):
        return 1

    def prepare(self, cells):
        self.now = max(self.now, 3600)

    def answer(self, asks, cells):
        self.now += len(asks)
        for ask in asks:
            self.answers[ask] = Response(self.texts[ask[1] :][:1] if self.texts else [word(ask[1])])

    def verdicts(self, candidates):
        return [self.verdict(text) for text, _ in candidates]


def word(turn):
    return made_up(turn, 1)[0]


def test_the_time_left_does_not_count_training(monkeypatch, caplog):
    writer = Clocked()
    monkeypatch.setattr("mctg.core.progress.time", SimpleNamespace(monotonic=lambda: writer.now))
    with caplog.at_level(logging.INFO, "mctg"):
        collect({("sad",): Cell.short_of(0, 126, 10)}, writer, TABLE)
    assert caplog.messages[:2] == [
        "  sad: 96/126 good candidates",
        "  96/126 in all, about 0:00:31 left",
    ]


def collected(verdict_of_turn, tries):
    """A cell that needs ten rows. Its n-th candidate gets `verdict_of_turn(n)`."""
    turns, cell = {word(turn): turn for turn in range(1000)}, Cell.short_of(0, 10, tries)

    def verdict(text):
        trust = verdict_of_turn(turns[text])
        return Verdict(0, fault=trust) if isinstance(trust, str) else Verdict(trust)

    collect({("sad",): cell}, Clocked(verdict), TABLE)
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


def test_a_local_writers_rows_are_chosen_by_sense_and_by_the_tables_wording():
    texts = ["Zebras vote on quartz by moonlight.", "A fine harvest.", "Such a fine day out."]

    def chosen(knows_more, senses=(None,) * 3):
        writer = Clocked(lambda text: Verdict(1, sense=senses[texts.index(text)]), texts)
        writer.surplus, writer.knows_more, cell = 3, knows_more, Cell.short_of(0, 1, 10)
        collect({("glad",): cell}, writer, TABLE)
        return {*cell.passed[:2]}

    assert chosen(True) == chosen(False, (2, 1, -1)) == {*texts[:2]}
    assert chosen(False) == chosen(False, (0, 2, 1)) == {*texts[1:]}
