"""A Bayesian linear reward model that gives a leave-one-out prediction for each label."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import log_ndtr, ndtr

from pbrl.arrays import Floats

_PRIOR_GAP_STD = 10.0
"""The prior standard deviation of w · x. At ten times the probit's own noise, most pairs have a clear winner."""
_ITERATION_COUNT = 6
_DAMPING = 0.7


class BayesianRewardModel:
    """Probit regression with label flips: P(label) = e + (1 - 2e) Φ(w · x), with w ~ N(0, I).

    e is the flip probability, and x is the preferred segment's embedding minus the other's. Expectation propagation
    keeps one Gaussian site per label. Removing a site gives the cavity distribution, a calibrated prediction that
    does not depend on that label.
    """

    def __init__(self, differences: Floats) -> None:
        """`differences` holds x, with shape (labels, embedding_dim)."""
        self._scale = _PRIOR_GAP_STD / (np.sqrt(np.mean(np.sum(differences**2, axis=1))) + 1e-12)
        self._inputs = (differences * self._scale).astype(np.float32)
        # The sites' natural parameters: the precision, and the precision times the mean.
        self._site_precisions, self._site_shifts = np.zeros((2, len(differences)), np.float32)
        self._cavity_variances = np.sum(self._inputs**2, axis=1, dtype=float)
        self.cavity_means = np.zeros(len(differences))
        """The leave-one-out mean of w · x for each label."""

    def run_expectation_propagation(self, flip_probabilities: Floats) -> Floats:
        """Continue updating the sites, and return the leave-one-out log-odds that each label is correct."""
        reliability = 1 - 2 * flip_probabilities
        for _ in range(_ITERATION_COUNT):
            means, variances = self.cavity_means, self._cavity_variances
            std = np.sqrt(1 + variances)
            z = means / std
            density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
            slope = reliability * density / ((flip_probabilities + reliability * ndtr(z)) * std)
            # A label that is probably flipped would get a negative precision. Clipped, it shifts only the mean.
            curvature = np.maximum(0, slope * (slope + z / std))
            precisions = curvature / (1 - curvature * variances)
            self._site_precisions += _DAMPING * (precisions - self._site_precisions)
            self._site_shifts += _DAMPING * (slope + precisions * (slope * variances + means) - self._site_shifts)
            self._update_cavities()
        z = self.cavity_means / np.sqrt(1 + self._cavity_variances)
        return log_ndtr(z) - log_ndtr(-z)

    def predict_returns(self, embeddings: Floats) -> Floats:
        """Return the posterior mean return of each embedding, given all labels."""
        posterior_precision = _compute_gram_matrix(self._inputs, self._site_precisions, ridge=1.0)
        weights = np.linalg.solve(posterior_precision, self._site_shifts @ self._inputs)
        return (embeddings @ (self._scale * weights).astype(embeddings.dtype)).astype(float)

    def _update_cavities(self) -> None:
        whitened = whiten_rows(self._inputs, self._site_precisions, ridge=1.0)
        variances = np.einsum("ld,ld->l", whitened, whitened).astype(float)
        means = whitened @ (self._site_shifts @ whitened)
        precision_ratios = np.maximum(1 - self._site_precisions * variances, 1e-6)
        self.cavity_means = (means - variances * self._site_shifts) / precision_ratios
        self._cavity_variances = variances / precision_ratios


def whiten_rows(rows: Floats, weights: Floats, ridge: float) -> Floats:
    """Return Z such that Z Zᵀ = X (Xᵀ diag(weights) X + ridge I)⁻¹ Xᵀ, where X is `rows`."""
    factor = cholesky(_compute_gram_matrix(rows, weights, ridge), lower=True).astype(rows.dtype)
    return solve_triangular(factor, rows.T, lower=True, check_finite=False).T


def _compute_gram_matrix(rows: Floats, weights: Floats, ridge: float) -> Floats:
    return ((rows.T * weights) @ rows).astype(float) + ridge * np.eye(rows.shape[1])
