import numpy as np
import pytest

from pbrl.data.label_table import compute_errors
from pbrl.stats.agreement import compute_cohen_kappa
from pbrl.stats.curves import compute_error_curve
from pbrl.stats.intervals import estimate_proportion


def test_cohen_kappa_is_nan_for_single_category():
    observed, kappas = compute_cohen_kappa(np.array([[[20, 5], [10, 15]], [[7, 0], [0, 0]]]))
    assert observed == pytest.approx([0.7, 1])
    assert kappas == pytest.approx([0.4, np.nan], nan_ok=True)


@pytest.mark.parametrize(("min_bin_size", "expected"), [(2, [(1.5, 0), (3.5, 1)]), (3, [])])
def test_error_curve_ignores_nan_and_needs_two_bins(min_bin_size, expected):
    values, errors = np.array([4, np.nan, 1, 3, 2]), np.array([1.0, 1, 0, 1, 0])
    curve = compute_error_curve(values, lambda mask: estimate_proportion(errors[mask]), 10, min_bin_size)
    assert [(point.feature, point.error.value) for point in curve] == expected


def test_errors_are_nan_unless_vote_and_reference_are_decisive():
    errors = compute_errors(np.array([1, -1, 0, np.nan, 1, 1]), np.array([0.3, 0.3, 1, 1, 0, np.nan]))
    np.testing.assert_array_equal(errors, [0, 1] + 4 * [np.nan])
