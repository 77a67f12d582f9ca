import pytest

from mctg.scoring.agreement import cohen, krippendorff


def test_alpha_is_that_of_the_textbook_example_with_missing_answers():
    raters = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    units = [[answer for answer in unit if answer != "."] for unit in zip(*raters)]
    assert krippendorff(units).corrected == pytest.approx(0.743, abs=5e-4)


def test_kappa_takes_each_sides_own_habits_for_chance():
    found = cohen([("y", "y")] * 20 + [("y", "n")] * 5 + [("n", "y")] * 10 + [("n", "n")] * 15)
    assert (found.share, found.corrected) == pytest.approx((0.7, 0.4))


def test_there_is_no_coefficient_without_pairs_or_without_variation():
    assert (krippendorff([["y"], ["n"]]), cohen([])) == (None, None)
    for found in (krippendorff([["y", "y"]] * 3), cohen([("y", "y")] * 3)):
        assert (found.share, found.corrected) == (1, None)
