"""A score test of whether an error rate depends on a column, controlling for other columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from pbrl.arrays import Floats
from pbrl.stats.logistic_regression import fit_probabilities
from pbrl.stats.ranks import compute_mid_ranks

MIN_SAMPLE_SIZE = 50

# Every breakpoint of a contrast is a knot, so a column that duplicates a control has no residual.
_KNOTS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_EXTRA_KNOTS = np.array([0.02, 0.12, 0.37, 0.62, 0.87])
_MIN_SAMPLE_SIZE_FOR_EXTRA_KNOTS = 300
# A contrast whose residual has less than this fraction of its variance is collinear with the controls.
_MIN_RESIDUAL_VARIANCE_RATIO = 1e-3
# Weighted Bonferroni correction. The linear trend gets half, because gradual effects need more power than sharp ones.
_BONFERRONI_WEIGHTS = np.array([0.5] + 5 * [0.1])
# For each contrast: the effect's direction if the score is negative, and if it is positive.
_DIRECTIONS = np.array(3 * [("low", "high")] + 2 * [("high", "low")] + [("middle", "extremes")])


@dataclass(frozen=True)
class FeatureEffect:
    z: float
    """The largest absolute z statistic among the contrasts."""
    p_value: float
    """Corrected for the number of contrasts."""
    direction: str
    """The column's values at which errors are more frequent: `low`, `high`, `middle` or `extremes`."""


class ConditionalScoreTest:
    """Tests columns against `error_rates`, which has one independent rate per pair, given the columns `controls`.

    The error rates are regressed on the controls. Contrasts of the tested column are residualized on the controls too,
    and correlated with the error residuals. Nothing is fitted to the tested column, so perfect separation at a
    threshold cannot break the test. Since both sides are residuals, it is robust to slight misfit of either one.
    """

    def __init__(self, error_rates: Floats, controls: Sequence[Floats]) -> None:
        bases = [_build_spline_basis(column, error_rates) for column in controls]
        self._design = np.column_stack([np.ones(len(error_rates)), *bases])
        fitted = fit_probabilities(self._design, error_rates)
        self._residuals = error_rates - fitted
        self._variances = fitted * (1 - fitted) + 1e-6

    def test_column(self, column: Floats) -> FeatureEffect | None:
        """Return the effect of `column`, or None if it has too few values, is constant or duplicates the controls."""
        is_present = ~np.isnan(column)
        if is_present.sum() < MIN_SAMPLE_SIZE:
            return None
        design, variances = self._design[is_present], self._variances[is_present]
        residuals = self._residuals[is_present]
        contrasts = _build_contrasts(compute_mid_ranks(column[is_present]))
        weighted = design.T * variances
        residualized = contrasts - design @ np.linalg.lstsq(weighted @ design, weighted @ contrasts, rcond=1e-12)[0]
        null_variances = variances @ residualized**2
        is_usable = null_variances > _MIN_RESIDUAL_VARIANCE_RATIO * variances.sum() * contrasts.var(axis=0) + 1e-12
        if not is_usable.any():
            return None
        residualized, null_variances = residualized[:, is_usable], null_variances[is_usable]
        scores = residuals @ residualized
        # The score is skewed if errors are rare, so p-values use the larger of its null and empirical variances.
        conservative_z = np.abs(scores) / np.sqrt(np.maximum(null_variances, residuals**2 @ residualized**2))
        z = scores / np.sqrt(null_variances)
        best = int(np.argmax(np.abs(z)))
        direction = _DIRECTIONS[is_usable][best, int(z[best] > 0)]
        p_values = 2 * ndtr(-conservative_z) / (_BONFERRONI_WEIGHTS[is_usable] / _BONFERRONI_WEIGHTS[is_usable].sum())
        return FeatureEffect(float(abs(z[best])), float(min(1, p_values.min())), str(direction))


def _build_contrasts(ranks: Floats) -> Floats:
    """Return six functions of `ranks` that detect most dependences: a trend, hinges at 25% and 5% of each end, a V."""
    hinges = [np.maximum(0, excess) for excess in (ranks - 0.75, ranks - 0.95, 0.25 - ranks, 0.05 - ranks)]
    return np.column_stack([ranks, *hinges, np.abs(ranks - 0.5)])


def _build_spline_basis(column: Floats, error_rates: Floats) -> Floats:
    """Return a linear spline of the column's rank, a step at the errors' change point and a missing-value indicator."""
    is_present = ~np.isnan(column)
    if not is_present.any():
        return np.empty((len(column), 0))
    ranks = np.zeros(len(column))
    ranks[is_present] = compute_mid_ranks(column[is_present])
    knots = np.r_[_KNOTS, _EXTRA_KNOTS] if is_present.sum() >= _MIN_SAMPLE_SIZE_FOR_EXTRA_KNOTS else _KNOTS
    step = ranks > _find_change_point(ranks[is_present], error_rates[is_present])
    return np.column_stack([ranks, np.maximum(0, ranks[:, None] - knots), step, ~is_present])


def _find_change_point(ranks: Floats, error_rates: Floats) -> float:
    """Return the rank that maximizes the standardized cumulative sum of the centered error rates."""
    distinct_ranks, groups, group_sizes = np.unique(ranks, return_inverse=True, return_counts=True)
    cumulative_sums = np.cumsum(np.bincount(groups, error_rates - error_rates.mean()))
    counts_below = np.cumsum(group_sizes)
    statistics = cumulative_sums**2 / np.maximum(1, counts_below * (len(ranks) - counts_below))
    return float(distinct_ranks[np.argmax(statistics)])
