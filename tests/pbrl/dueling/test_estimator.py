import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pbrl.dueling.algorithms.estimator import WeightEstimator

DESIGN_RIDGE = 2.5


def simulate_duels(weights, count, seed=0):
    """Return feature differences, with repeats and unequal scales, and the outcomes of their duels."""
    rng = np.random.default_rng(seed)
    differences = rng.integers(-2, 3, size=(count, len(weights))) * np.geomspace(1, 0.2, len(weights))
    return differences, (rng.random(count) < expit(differences @ weights)).astype(float)


def make_estimator(differences, wins, ridge=0.5, bound=100.0) -> WeightEstimator:
    estimator = WeightEstimator(differences.shape[1], ridge, DESIGN_RIDGE, bound)
    for difference, first_wins in zip(differences, wins, strict=True):
        estimator.add_duel(difference, first_wins)
    return estimator


@pytest.mark.parametrize(("scale", "ridge"), [(1, 0.5), (1, 20.0), (50, 0.01)])
def test_fit_matches_scikit_learn(scale, ridge):
    differences, wins = simulate_duels(scale * np.array([1.0, -0.5, 2.0]), 300)
    expected = LogisticRegression(alpha=ridge, fit_intercept=False, tol=1e-12, max_iter=10_000).fit(differences, wins)
    assert make_estimator(differences, wins, ridge).estimate_weights() == pytest.approx(expected.coef_[0], rel=1e-4)


def test_separable_direction_does_not_affect_others():
    mixed, separable = [3.0, 0.0], [1.0, 200.0]
    differences = np.array([mixed] * 4 + [separable])
    probabilities = expit(differences @ make_estimator(differences, [1, 0, 0, 0, 1], ridge=1e-6).fit_weights())
    assert probabilities == pytest.approx([0.25] * 4 + [1], abs=1e-5)


def test_tie_counts_as_half_win_and_duel_can_be_removed():
    differences, wins = simulate_duels(np.array([1.0, -1.0]), 50)
    tied, split = make_estimator(differences, wins), make_estimator(differences, wins)
    extra = np.array([3.0, 1.0])
    for first_wins in (0.5, 0.5, 1.0):
        tied.add_duel(extra, first_wins)
    tied.add_duel(extra, 1.0, count=-1)
    for first_wins in (0.0, 1.0):
        split.add_duel(extra, first_wins)
    assert tied.estimate_weights() == pytest.approx(split.estimate_weights())
    assert tied.estimate_weights() != pytest.approx(make_estimator(differences, wins).estimate_weights())


@pytest.mark.parametrize("seed", range(3))
def test_projection_matches_grid_search(seed):
    differences, wins = simulate_duels(np.array([2.0, -6.0]), 200, seed)
    design = DESIGN_RIDGE * np.eye(2) + differences.T @ differences

    def compute_objective(weights):
        # At the maximum-likelihood weights, g equals the sum of the differences of the duels that the first won.
        residuals = expit(weights @ differences.T) @ differences + 0.5 * weights - wins @ differences
        return np.einsum("ni,ij,nj->n", residuals, np.linalg.inv(design), residuals)

    angles = np.linspace(0, 2 * np.pi, 720)
    grid = np.concatenate([radius * np.c_[np.cos(angles), np.sin(angles)] for radius in np.linspace(0.1, 1, 10)])
    estimator = make_estimator(differences, wins, bound=1.0)
    projected, fit = estimator.estimate_weights(), estimator.fit_weights()
    assert np.linalg.norm(projected) <= 1 + 1e-9 < np.linalg.norm(fit)
    assert compute_objective(projected[None]) <= compute_objective(grid).min() * (1 + 1e-5)
    assert compute_objective(projected[None]) < compute_objective(fit[None] / np.linalg.norm(fit))
