import json
import math

import pytest
import torch

import mctg
from mctg.data.similarity import find_copies
from mctg.scoring.measures import MAIN_CELLS, ScoredText, dist3, measure, summarise
from mctg.scoring.perplexity import likelihoods
from tests.helpers import REAL_DATA, needs_real_data, read_lines

TEN = "a b c d e f g h i j"


def test_the_measures_of_a_worked_example():
    asked = {"x": "1", "y": "1"}
    found = measure(
        [
            ScoredText(TEN, asked, asked, 10 * math.log(20), 10, False, True),
            ScoredText(TEN, asked, {"x": "1", "y": "0"}, 10 * math.log(80), 10, False, False),
            ScoredText(
                "too short", asked, {"x": "0", "y": "0"}, 20 * math.log(10), 20, False, False
            ),
            ScoredText(TEN, asked, asked, 0, 0, True, False),
        ]
    )
    assert found == {
        "texts": 4,
        "failed_texts": 0,
        "accuracy": 0.625,
        "joint_accuracy": 0.5,
        "per_aspect": {"x": 0.75, "y": 0.5},
        "perplexity": 50,
        "perplexity_skipped": 2,
        "corpus_perplexity": 20,
        "dist3": 0.3333,
        "mean_words": 8,
        "copy_rate": 0.25,
        "natural": None,
        "duplicate_rate": None,
        "usable": None,
    }


def test_dist3_takes_a_seeded_sample_and_no_trigram_spans_texts():
    texts = [f"w{i % 7} b c d" for i in range(50)]
    assert dist3(["a b", "c d"]) is None
    assert dist3(texts, 10) == dist3(texts[::-1], 10) > dist3(texts)


def test_a_copy_is_a_whole_text_or_a_long_start_of_one():
    long = " ".join(map(str, range(40)))
    assert find_copies(["GOOD  food", "good", long[:70], ""], ["good food", long]) == [
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("accuracy", "perplexity", "published"),
    [
        (
            (79.93, 79.72, 76.66, 78.43, 67.70),
            (56.37, 62.05, 64.40, 57.97, 61.11),
            (76.49, 60.38, 8.76),
        ),
        (
            (57.51, 56.62, 49.21, 57.13, 49.75),
            (18.03, 18.29, 18.49, 18.27, 18.22),
            (54.04, 18.26, 13.00),
        ),
    ],
)
def test_the_papers_rows_reproduce(accuracy, perplexity, published):
    found = summarise(dict(zip(MAIN_CELLS, accuracy)), dict(zip(MAIN_CELLS, perplexity)))
    assert (
        round(found["A_avg"], 2),
        round(found["P_avg"], 2),
        round(100 * found["G_avg"], 2),
    ) == published


def test_no_average_hides_a_missing_cell():
    assert summarise(dict.fromkeys(MAIN_CELLS[:-1], 0.5), {}) == dict.fromkeys(
        ["A_avg", "P_avg", "G_avg"]
    )


def test_likelihood_does_not_depend_on_the_batch_and_long_texts_are_scored_whole(backbone):
    texts = ["Short.", "", "A somewhat longer text than that one.", "word " * 600]
    together = likelihoods(backbone, texts)
    for text, found in zip(texts, together):
        assert likelihoods(backbone, [text])[0] == pytest.approx(found, rel=1e-5)
    ids = torch.tensor([[0, *backbone.encode(texts[:1])[0]]])
    assert together[0][0] / together[0][1] == pytest.approx(
        backbone.model(input_ids=ids, labels=ids).loss.item()
    )
    assert together[3][1] > backbone.context


@needs_real_data
@pytest.mark.real_models
def test_perplexity_matches_the_authors_script():
    records = read_lines(REAL_DATA / "generated" / "cases_Yelp.jsonl")[:100]
    assert mctg.score(records, perplexity_model="openai-community/gpt2")["perplexity"] == 95.91


@needs_real_data
@pytest.mark.parametrize(
    ("name", "skipped"), [("Fyelp", 10), ("Amazon", 0), ("Yelp", 32), ("Mixture", 138)]
)
def test_the_skip_rule_matches_the_authors_files(name, skipped):
    with (REAL_DATA / "generated" / f"cases_{name}.jsonl").open() as file:
        texts = [ScoredText(json.loads(line)["text"], {}, {}, 1, 1, False) for line in file]
    assert measure(texts)["perplexity_skipped"] == skipped
