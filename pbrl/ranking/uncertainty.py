"""Intervals and win probabilities of a Bradley-Terry fit."""

import numpy as np
from scipy import sparse, special

from pbrl.arrays import Floats, Integers
from pbrl.ranking.bradley_terry import BradleyTerryFit, Comparisons, compute_outcome_probabilities
from pbrl.stats.intervals import Z_95


def compute_half_widths(fit: BradleyTerryFit) -> Floats:
    """Return half the width of each score's 95% interval."""
    return Z_95 * np.sqrt(fit.variances)


def compute_clustered_half_widths(fit: BradleyTerryFit, comparisons: Comparisons, clusters: Integers) -> Floats:
    """Return half-widths for items that are sampled through clusters, as a policy is through its episodes.

    `clusters` (labels, 2) holds the cluster of each side. Labels that share a cluster are correlated, so more labels
    of the same few episodes say little more about the policy. This is the dyadic cluster-robust variance.
    """
    if fit.covariance is None:
        return compute_half_widths(fit)
    label_count, item_count = len(comparisons.votes), len(fit.scores)
    rows, items = np.tile(np.arange(label_count), 2), np.r_[comparisons.first, comparisons.second]
    gradients = sparse.csr_array(
        (np.r_[fit.label_gradients, -fit.label_gradients], (rows, items)), (label_count, item_count)
    )
    cluster_sums = sparse.csr_array((np.ones(2 * label_count), (clusters.T.ravel(), rows))) @ gradients
    gradient_covariance = (cluster_sums.T @ cluster_sums - gradients.T @ gradients).toarray()
    variances = np.einsum("ij,ji->i", fit.covariance, gradient_covariance @ fit.covariance)
    cluster_counts = np.bincount(np.unique(np.c_[items, clusters.T.ravel()], axis=0)[:, 0], minlength=item_count)
    degrees_of_freedom = np.maximum(cluster_counts - 1, 1)
    variances = np.maximum(variances * cluster_counts / degrees_of_freedom, fit.variances)
    return special.stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variances)


def compute_win_probabilities(fit: BradleyTerryFit, items: Integers) -> Floats:
    """Return the probability that the row's item is preferred to the column's, with a tie as half a win.

    It is NaN for items in different components.
    """
    scores, components = fit.scores[items], fit.components[items]
    wins, _, ties = compute_outcome_probabilities(scores[:, None] - scores, fit.tie_odds)
    return np.where(components[:, None] == components, wins + ties / 2, np.nan)
