import pytest

from case_studies.common.segmentation_scores import covering, f1


def test_covering_weighs_each_marked_stretch_by_its_length():
    assert covering([[4]], [4], 10) == 1
    assert covering([[4]], [5], 10) == pytest.approx(0.4 * 4 / 5 + 0.6 * 5 / 6)
    assert covering([[4], []], [], 10) == pytest.approx((0.4**2 + 0.6**2 + 1) / 2)


def test_a_change_matches_one_mark_within_the_margin():
    assert f1([[20]], [25]) == 1
    assert f1([[20]], [26]) == 0.5
    assert f1([[20, 22]], [21]) == pytest.approx(0.8)


def test_precision_counts_anyones_mark_and_recall_is_averaged():
    assert f1([[20], [50]], [20, 50]) == 1
    assert f1([[20], [50]], [20]) == pytest.approx(2 * 0.75 / 1.75)
