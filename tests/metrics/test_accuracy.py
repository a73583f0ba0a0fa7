import numpy as np
import pytest

from edgekit.metrics.accuracy import Tolerance, judge

ROUNDING, FLOOR = Tolerance(), Tolerance(30)
VALUES = np.random.default_rng(0).standard_normal((4, 1000)).astype(np.float32)


def test_sqnr_is_the_ratio_of_powers():
    assert judge(VALUES, VALUES * 1.01, FLOOR).sqnr_db == 40.0


@pytest.mark.parametrize(("error", "holds"), [(1e-5, (True, True)), (1e-2, (False, True)), (0.1, (False, False))])
def test_fp32_is_held_to_rounding_and_the_rest_to_the_floor(error, holds):
    assert tuple(not judge(VALUES, VALUES * (1 + error), tolerance).fault for tolerance in (ROUNDING, FLOOR)) == holds


def test_one_wrong_value_fails_fp32():
    got = VALUES.copy()
    got[2, 7] += 0.1
    assert "off by up to 0.1" in judge(VALUES, got, ROUNDING).fault


@pytest.mark.parametrize("tolerance", [ROUNDING, FLOOR])
def test_masks_set_no_scale_and_special_values_must_match(tolerance):
    masked = np.array([[1, 2, -3.4e38, np.nan, np.inf]], np.float32)
    assert not judge(masked, masked.copy(), tolerance).fault
    for index, wrong in enumerate([np.nan, 5, -np.inf, 0, -np.inf]):
        got = masked.copy()
        got[0, index] = wrong
        assert judge(masked, got, tolerance).fault


@pytest.mark.parametrize("tolerance", [ROUNDING, FLOOR])
def test_a_mild_mask_hides_nothing(tolerance):
    expected = np.where(VALUES > 0, VALUES, -1e4)
    assert not judge(expected, expected.copy(), tolerance).fault
    assert judge(expected, np.where(VALUES > 0, 0, expected), tolerance).fault


def test_a_small_mask_is_not_lost_in_its_background():
    mask = VALUES > 2.8
    assert 0 < mask.mean() < 0.01
    assert "other than False" in judge(mask, np.zeros_like(mask), FLOOR).fault


def test_integers_must_agree():
    labels = np.arange(50)[None]
    assert judge(labels, labels, FLOOR).agreement == 1
    assert "98.00%" in judge(labels, labels.clip(max=48), FLOOR).fault
