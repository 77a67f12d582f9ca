import pytest
import torch

from mctg.core.grid import Grid
from mctg.core.presets import Preset
from mctg.data.corpus import Corpus
from mctg.filling.checks import CheckModels, Checks
from mctg.lm.loading import ModelRef
from mctg.training.classifier import Classifier

GRID = Grid({"place": ("cafe", "hotel"), "mood": ("glad", "sad")})
THINGS = ("coffee", "cake", "tea", "soup", "toast", "juice")
TABLE = Corpus.build(
    GRID,
    [f"The {thing} at this cafe was {word}." for word in ("lovely", "awful") for thing in THINGS]
    + ["A fine hotel."],
    [("cafe", "glad")] * 6 + [("cafe", "sad")] * 6 + [("hotel", "glad")],
)
LIKE_A_ROW, NEW = "The cake at this cafe was awful!", "Bedbugs kept us up until four."


class SureOfSadCafe:
    def logits(self, texts):
        return [torch.tensor([row] * len(texts)) for row in ([9.0, 0.0], [0.0, 9.0])]

    def predict(self, texts):
        return [("cafe", "sad")] * len(texts)


def kept(lenient, candidates):
    checks = Checks(TABLE, None, lenient, 0, "cpu", None)
    checks._classifier = SureOfSadCafe()
    return checks._rightly_labelled(candidates)


def test_a_chat_models_row_is_vetoed_only_if_it_is_like_the_other_cells_rows():
    candidates = [(LIKE_A_ROW, ("hotel", "sad")), (NEW, ("hotel", "sad"))]
    assert kept(True, [*candidates, (LIKE_A_ROW, ("cafe", "sad"))]) == [False, True, True]


def test_a_local_writers_row_needs_the_classifiers_verdict():
    assert kept(False, [(NEW, ("hotel", "sad")), (NEW, ("cafe", "sad"))]) == [False, True]


def test_a_local_writers_row_is_trusted_as_far_as_its_least_sure_known_label():
    checks = Checks(TABLE, None, False, 0, "cpu", None)
    checks._classifier = SureOfSadCafe()
    trust = checks._trust([(NEW, c) for c in [("cafe", "sad"), ("train", "sad"), ("cafe", "glad")]])
    assert trust == pytest.approx([1, 1, 0], abs=0.001)


def test_a_small_tables_classifier_gets_enough_updates(monkeypatch):
    monkeypatch.setattr(Classifier, "fit", lambda corpus, ref, settings, *_: settings)
    models = CheckModels(Preset.load("small").judge, ModelRef("bert", "1"), None, None, 64)
    assert Checks(TABLE, models, False, 0, "cpu", None)._classifier.epochs == 200
