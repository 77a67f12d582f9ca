import pytest
import torch

from mctg.core.config import Config
from mctg.core.grid import Grid
from mctg.core.jobs import JobStore
from mctg.data.corpus import Corpus
from mctg.filling.checks import Checks
from mctg.filling.duplicates import Duplicates
from mctg.filling.setup import resolve_setup
from mctg.lm.models import ModelRef
from mctg.training.classifier import Classifier
from tests.api import made_up

GRID = Grid({"place": ("cafe", "hotel"), "mood": ("glad", "sad")})
THINGS = ("coffee", "cake", "tea", "soup", "toast", "juice")
TABLE = Corpus.build(
    GRID,
    [f"The {thing} at this cafe was {word}." for word in ("lovely", "awful") for thing in THINGS]
    + ["A fine hotel."],
    [("cafe", "glad")] * 6 + [("cafe", "sad")] * 6 + [("hotel", "glad")],
)
NEW = "Bedbugs kept us up until four."


class SureOfSadCafe:
    def logits(self, texts):
        return [torch.tensor([row] * len(texts)) for row in ([9.0, 0.0], [0.0, 2.0])]


@pytest.fixture
def checks(models, tmp_path):
    options = {"backbone": models["gpt2"], "judge.model": models["bert"], "natural.enabled": False}
    return Checks(TABLE, resolve_setup("ctrl", None, options, 0, "cpu", False), JobStore(tmp_path))


def verdicts(checks, candidates):
    checks.classifier = SureOfSadCafe()
    return [verdict.fault or verdict.trust for verdict in checks.verdicts(candidates)]


def test_a_local_writers_row_is_trusted_as_far_as_its_least_sure_known_label(checks):
    cells = [("hotel", "sad"), ("cafe", "glad"), ("cafe", "sad"), ("train", "sad"), ("cafe", "odd")]
    sad, cafe = (pytest.approx(torch.tensor(odds).sigmoid().item()) for odds in (2.0, 9.0))
    found = verdicts(checks, [(NEW, cell) for cell in cells])
    assert found == ["mislabelled", "mislabelled", sad, sad, cafe]


def test_a_small_tables_classifier_gets_enough_updates(checks, monkeypatch):
    fit, epochs = Classifier.fit, []

    def briefly(corpus, ref, settings, *rest):
        epochs.append(settings.epochs)
        return fit(corpus, ref, settings.model_copy(update={"epochs": 1}), *rest)

    monkeypatch.setattr(Classifier, "fit", briefly)
    checks.verdicts([(NEW, ("cafe", "sad"))])
    assert epochs == [200] and Config.load("small").judge.epochs < 200


def repeats(table, texts, cell=("cafe", "glad"), lenient=False):
    duplicates, found = Duplicates(table, lenient), []
    for text in texts:
        found.append(duplicates.repeats(text, cell))
        duplicates.extend([(text, cell)])
    return found


@pytest.mark.parametrize("lenient", [False, True])
def test_near_duplicates_are_found_in_any_script(lenient):
    known = ["The soup was cold and the waiter was rude.", "这家酒店的房间很干净服务也很周到"]
    texts = [
        "the soup was cold, and the waiter was so rude!",
        "这家酒店的房间很干净服务也很周到啊",
        "The bread was warm.",
        "The bread was warm!",
        "ü",
    ]
    table = Corpus.build(GRID, known, [("cafe", "glad")] * 2)
    assert repeats(table, texts, lenient=lenient) == [True, True, False, True, False]


@pytest.mark.parametrize("lenient", [False, True])
def test_a_shared_template_makes_no_duplicate_and_hides_none(lenient):
    template = " ".join(made_up("template", 20))
    texts = [f"{own} {template}" for own in made_up(0, 30)]
    table = Corpus.build(GRID, texts[:10], [("cafe", "glad")] * 10)
    found = repeats(table, [*texts[10:], f"So {texts[0]}"], lenient=lenient)
    assert found == [False] * 20 + [True]


def test_a_chat_model_may_change_a_rows_label_by_a_word():
    text, cell = "A fine old hotel.", ("hotel", "sad")
    table = Corpus.build(GRID, ["A fine old hotel, no."], [("hotel", "glad")])
    assert [repeats(table, [text], cell, lenient)[0] for lenient in (False, True)] == [True, False]


@pytest.mark.parametrize(
    ("vnni", "method", "preset", "options", "precision"),
    [
        (True, None, None, {}, "int8"),
        (True, "fluent", None, {"strength": 2}, "int8"),
        (False, None, None, {}, "float32"),
        (True, "compose", None, {}, "float32"),
        (True, None, "modern", {}, "float32"),
        (True, None, None, {"backbone": "another"}, "float32"),
        (True, None, None, {"generation.precision": "float32"}, "float32"),
        (True, None, None, {"fluent.generation.precision": "float32"}, "float32"),
    ],
)
def test_the_default_writer_decodes_in_int8_where_that_is_quick_and_close(
    models, monkeypatch, vnni, method, preset, options, precision
):
    tiny = ModelRef.resolve(models["llama"])
    monkeypatch.setattr(ModelRef, "resolve", lambda *_: tiny)
    monkeypatch.setattr("mctg.filling.setup.HAS_VNNI", vnni)
    setup = resolve_setup(method, preset, options, 0, "cpu", False)
    assert setup.recipe.generation.precision == precision
