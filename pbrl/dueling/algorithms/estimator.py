"""Estimation of reward weights from duels: regularized logistic regression, then the paper's projection (Eq. 5)."""

import numpy as np
import scipy  # Submodules are imported on first use, which keeps startup fast.

from pbrl.arrays import Floats
from pbrl.stats.logistic_regression import LogisticProblem


class WeightEstimator:
    """Duels with equal feature differences share a row, so a fit's cost depends only on the distinct differences."""

    def __init__(self, dimension: int, ridge: float, design_ridge: float, weight_bound: float) -> None:
        self._ridge, self._design_ridge, self._weight_bound = ridge, design_ridge, weight_bound
        self._row_by_difference: dict[bytes, int] = {}
        # Each row holds a feature difference, its duel count and the first trajectory's win count.
        self._table = np.zeros((16, dimension + 2))

    def add_duel(self, difference: Floats, first_wins: float, count: int = 1) -> None:
        """Add `count` duels, or remove one if `count` is -1.

        `difference` is the first trajectory's features minus the second's. `first_wins` is 1, 0, or 0.5 for a tie.
        """
        row = self._row_by_difference.setdefault(difference.tobytes(), len(self._row_by_difference))
        if row == len(self._table):
            self._table = np.concatenate([self._table, np.zeros_like(self._table)])
        self._table[row, :-2] = difference
        self._table[row, -2:] += (count, count * first_wins)

    def estimate_weights(self) -> Floats:
        """Return the paper's w^L: the maximum-likelihood weights, projected if their norm exceeds `weight_bound`."""
        weights = self.fit_weights()
        return weights if np.linalg.norm(weights) <= self._weight_bound else self._project_weights(weights)

    def fit_weights(self) -> Floats:
        """Return the regularized maximum-likelihood weights."""
        return self._build_problem().fit_weights()

    def compute_information_matrix(self, weights: Floats) -> Floats:
        """Return the loss's Hessian, scaled so that a duel at even odds adds the outer product of its difference."""
        _, hessian = self._build_problem().compute_moments(weights)
        return 4 * hessian

    def _project_weights(self, weights: Floats) -> Floats:
        """Return the point within `weight_bound` whose moments, the paper's g_t(w), are closest to those of `weights`.

        The objective is not convex, so this is a local minimum.
        """
        problem = self._build_problem()
        gram = self._design_ridge * np.eye(len(weights)) + (problem.design.T * problem.trial_counts) @ problem.design
        inverse_gram = np.linalg.pinv(gram, hermitian=True)
        target, _ = problem.compute_moments(weights)

        def compute_objective(point: Floats, scale: float) -> tuple[float, Floats]:
            moments, hessian = problem.compute_moments(self._weight_bound * point)
            weighted_residual = inverse_gram @ (moments - target) / scale
            return float((moments - target) @ weighted_residual), 2 * self._weight_bound * hessian @ weighted_residual

        # The solver's tolerances are absolute, so normalize the domain to the unit ball and the initial objective to 1.
        start = weights / np.linalg.norm(weights)
        unit_ball = {"type": "ineq", "fun": lambda point: 1 - point @ point, "jac": lambda point: -2 * point}
        scale = compute_objective(start, 1.0)[0] or 1.0
        point = scipy.optimize.minimize(compute_objective, start, (scale,), "SLSQP", jac=True, constraints=unit_ball).x
        point /= max(1.0, np.linalg.norm(point))
        return self._weight_bound * (point if compute_objective(point, scale)[0] <= 1 else start)

    def _build_problem(self) -> LogisticProblem:
        rows = self._table[: len(self._row_by_difference)]
        return LogisticProblem(rows[:, :-2], rows[:, -2], rows[:, -1], self._ridge)
