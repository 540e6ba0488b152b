import numpy as np
import pytest
from scipy import stats

from pbrl.stats.hypothesis_tests import adjust_p_values, compute_welch_test


def test_welch_test_matches_scipy():
    sample_a, sample_b = np.array([1.0, 4.0, 2.5, 3.0]), np.array([5.0, 9.0, 6.5])
    expected = stats.ttest_ind(sample_a, sample_b, equal_var=False)
    result = compute_welch_test(
        ([sample_a.mean()], [sample_a.std(ddof=1)], [4]), ([sample_b.mean()], [sample_b.std(ddof=1)], [3]), 0.9
    )
    assert np.concatenate(result) == pytest.approx(
        [sample_a.mean() - sample_b.mean(), *expected.confidence_interval(0.9), expected.pvalue]
    )


def test_welch_test_is_nan_for_one_observation_or_zero_variance():
    difference, low, high, p_value = compute_welch_test(
        ([3, 3, 3], [np.nan, 0, 0], [1, 1, 5]), ([1, 1, 1], [1, 1, 0], [5, 5, 5]), 0.95
    )
    assert difference.tolist() == [2, 2, 2]
    assert np.isnan([low, high, p_value]).all()


def test_adjust_p_values_ignores_nan():
    assert adjust_p_values([0.01, np.nan, 0.04]) == pytest.approx([0.02, np.nan, 0.04], nan_ok=True)
    assert np.isnan(adjust_p_values([np.nan])).all()
    assert adjust_p_values([]).size == 0
