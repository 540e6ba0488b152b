"""L2-regularized logistic regression, solved by Newton's method."""

from dataclasses import dataclass

import numpy as np
import scipy  # Submodules are imported on first use, which keeps startup fast.

from pbrl.arrays import Floats

_MAX_NEWTON_STEPS = 100


@dataclass(frozen=True)
class LogisticProblem:
    """Binomial data with no implicit intercept. Stored duels resume by replay, so results must stay bit-identical."""

    design: Floats
    """(rows, features)"""
    trial_counts: Floats
    successes: Floats
    """The number of successes in each row, which may be fractional."""
    ridge: float

    def fit_weights(self, early_stop_tolerance: float = -np.inf) -> Floats:
        """Return the weights that minimize the loss.

        Stop before full convergence once the squared Newton decrement is below `early_stop_tolerance`.
        """
        weights: Floats = np.zeros(self.design.shape[1])
        loss = self._compute_loss(weights)
        for _ in range(_MAX_NEWTON_STEPS):
            moments, hessian = self.compute_moments(weights)
            gradient = moments - self.successes @ self.design
            step = np.linalg.lstsq(hessian, gradient)[0]
            if gradient @ step < early_stop_tolerance:
                break
            if gradient @ step < 1e-12 * (1 + loss):
                return weights - step
            while (new_loss := self._compute_loss(weights - step)) > loss:  # A full step can overshoot.
                step /= 2
            weights, loss = weights - step, new_loss
        return weights

    def compute_moments(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the expected feature sum of the successes plus the ridge term, and its Jacobian (the Hessian)."""
        probabilities = scipy.special.expit(self.design @ weights)
        means = self.trial_counts * probabilities
        hessian = (self.design.T * (means * (1 - probabilities))) @ self.design + self.ridge * np.eye(len(weights))
        return means @ self.design + self.ridge * weights, hessian

    def _compute_loss(self, weights: Floats) -> float:
        logits, penalty = self.design @ weights, self.ridge * (weights @ weights) / 2
        return float(self.trial_counts @ np.logaddexp(0, logits) - self.successes @ logits + penalty)


def fit_probabilities(design: Floats, targets: Floats) -> Floats:
    """Return the fitted probabilities of `targets` in [0, 1]. A small ridge keeps the weights finite if separable."""
    problem = LogisticProblem(design, np.ones(len(targets)), targets, ridge=1e-3)
    return scipy.special.expit(design @ problem.fit_weights(early_stop_tolerance=1e-3))
