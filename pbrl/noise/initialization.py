"""Spectral initialization of a teacher's flip probabilities, which needs no reward model."""

from itertools import combinations

import numpy as np

from pbrl.arrays import Floats
from pbrl.noise.covariates import Covariates
from pbrl.noise.expectation_propagation import whiten_rows

_INITIALIZATION_COUNT = 2
_THRESHOLD_QUANTILES = np.arange(2, 19) / 20
_RIDGE_PER_LABEL = 0.003
_MIN_FLIP_PROBABILITY = 0.1


def compute_spectral_initializations(differences: Floats, covariates: Covariates) -> list[Floats]:
    """Return the best initializations, each a flip probability per label.

    A reward model fitted to labels that are systematically wrong in some region learns those errors, and then cannot
    detect them. But at the correct threshold, the labels on each side agree with each other and disagree with the
    other side. Each covariate and threshold is scored by the top eigenvalue of that 2 x 2 agreement matrix.
    """
    directions = (differences / (np.linalg.norm(differences, axis=1, keepdims=True) + 1e-12)).astype(np.float32)
    whitened = whiten_rows(directions, np.ones(len(directions), np.float32), _RIDGE_PER_LABEL * len(directions))
    whitened = np.ascontiguousarray(whitened)
    main_ranks = covariates.ranks.T[: len(covariates.names) - covariates.penalized_count]
    mixtures = [first + sign * second for first, second in combinations(main_ranks, 2) for sign in (1, -1)]
    squared_norms = np.sum(whitened**2, axis=1)
    splits = [_find_best_split(whitened, squared_norms, covariate) for covariate in [*covariates.ranks.T, *mixtures]]
    return [probabilities for _, probabilities in sorted(splits, key=lambda split: -split[0])[:_INITIALIZATION_COUNT]]


def _find_best_split(whitened: Floats, squared_norms: Floats, covariate: Floats) -> tuple[float, Floats]:
    """Return the top eigenvalue at the best threshold of `covariate`, and the flip probabilities that it implies.

    `squared_norms` holds each label's agreement with itself, which is uninformative and is subtracted.
    """
    order, cuts = np.argsort(covariate), (_THRESHOLD_QUANTILES * len(covariate)).astype(int)
    cumulative_sums = np.cumsum([whitened[rows].sum(axis=0) for rows in np.split(order, cuts)], axis=0)
    side_sums = np.stack([cumulative_sums[:-1], cumulative_sums[-1] - cumulative_sums[:-1]], axis=1)
    norms_below = np.cumsum(squared_norms[order])[cuts - 1]
    self_agreements = np.column_stack([norms_below, squared_norms.sum() - norms_below])[:, None] * np.eye(2)
    agreements = side_sums @ side_sums.mT - self_agreements
    scales = np.sqrt(np.column_stack([cuts, len(covariate) - cuts]))
    eigenvalues, eigenvectors = np.linalg.eigh(agreements / (scales[:, None] * scales[..., None]))
    best = eigenvalues[:, -1].argmax()
    below, above = eigenvectors[best, :, -1] / scales[best]
    reliability = np.where(np.argsort(order) < cuts[best], below, above)
    # The eigenvector's sign is arbitrary, so assume that most labels are correct.
    reliability *= np.sign(reliability.sum()) * (1 - 2 * _MIN_FLIP_PROBABILITY) / np.abs(reliability).max()
    return eigenvalues[best, -1], (1 - reliability) / 2
