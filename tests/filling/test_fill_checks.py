import pytest
import torch

from mctg.core.config import Config
from mctg.core.grid import Grid
from mctg.core.jobs import JobStore
from mctg.data.corpus import Corpus
from mctg.filling.checks import Checks
from mctg.filling.plan import FillPlan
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
        return [torch.tensor([row] * len(texts)) for row in ([9.0, 0.0], [0.0, 2.0])]


@pytest.fixture
def checks(models, tmp_path):
    options = {"backbone": models["gpt2"], "judge.model": models["bert"], "natural.enabled": False}
    plan = FillPlan.resolve("ctrl", None, options, 0, "cpu", False)
    return lambda lenient: Checks(TABLE, plan, JobStore(tmp_path), lenient)


def verdicts(checks, candidates):
    checks.classifier = SureOfSadCafe()
    return checks.verdicts(candidates)


def test_a_chat_models_row_is_vetoed_only_if_it_is_like_the_other_cells_rows(checks):
    asked = [
        (LIKE_A_ROW, ("hotel", "sad")),
        (NEW, ("hotel", "sad")),
        (LIKE_A_ROW, ("cafe", "glad")),
    ]
    assert verdicts(checks(True), asked) == ["mislabelled", 1, 1]


def test_a_local_writers_row_is_trusted_as_far_as_its_least_sure_known_label(checks):
    cells = [("hotel", "sad"), ("cafe", "glad"), ("cafe", "sad"), ("train", "sad"), ("cafe", "odd")]
    sad, cafe = (pytest.approx(torch.tensor(odds).sigmoid().item()) for odds in (2.0, 9.0))
    found = verdicts(checks(False), [(NEW, cell) for cell in cells])
    assert found == ["mislabelled", "mislabelled", sad, sad, cafe]


def test_a_small_tables_classifier_gets_enough_updates(checks, monkeypatch):
    fit, epochs = Classifier.fit, []

    def briefly(corpus, ref, settings, *rest):
        epochs.append(settings.epochs)
        return fit(corpus, ref, settings.model_copy(update={"epochs": 1}), *rest)

    monkeypatch.setattr(Classifier, "fit", briefly)
    checks(False).verdicts([(NEW, ("cafe", "sad"))])
    assert epochs == [200] and Config.load("small").judge.epochs < 200
