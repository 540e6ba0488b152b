"""LPbRL's selection of candidate policies, and of the pair with the most uncertain score difference.

Distances are between expected `features` (N, d), in the norm of the inverse `design` matrix (d, d). `bonuses` (N,)
account for error in the estimated transitions, and are 0 if the transitions are known.
"""

import numpy as np
import scipy  # Submodules are imported on first use, which keeps startup fast.

from pbrl.arrays import Floats, Integers


def select_candidates(features: Floats, weights: Floats, design: Floats, width: float, bonuses: Floats) -> Integers:
    """Return the indices of the policies that no other outscores by more than the uncertainty of their difference."""
    all_indices = np.arange(len(features))
    # By Cauchy-Schwarz, no score difference exceeds its uncertainty while the weights' design norm is within `width`.
    if np.sqrt(weights @ design @ weights) <= width:
        return all_indices
    scores, points = features @ weights, width * whiten_features(features, design)

    def filter_undominated(indices: Integers, others: Integers) -> Integers:
        margins = (scores - bonuses)[others] - (scores + bonuses)[indices, None]
        return indices[(margins <= scipy.spatial.distance.cdist(points[indices], points[others])).all(axis=1)]

    # The top-scoring policy eliminates most others, which avoids computing the full distance matrix.
    return filter_undominated(filter_undominated(all_indices, scores.argmax(0, keepdims=True)), all_indices)


def select_most_uncertain_pair(features: Floats, design: Floats, width: float, bonuses: Floats) -> Integers:
    """Return the two indices, possibly equal, that maximize the distance plus twice the two bonuses."""
    points, double_bonuses = width * whiten_features(features, design), 2 * bonuses

    def compute_uncertainty(rows: Integers, columns: Integers) -> Floats:
        distances = scipy.spatial.distance.cdist(points[rows], points[columns])
        return distances + double_bonuses[rows, None] + double_bonuses[columns]

    # A pair's uncertainty is at most the sum of its two radii, so a lower bound eliminates all but the outermost.
    radii = np.linalg.norm(points - points.mean(axis=0), axis=1) + double_bonuses
    lower_bound = compute_uncertainty(radii.argmax(0, keepdims=True), np.arange(len(points))).max()
    outermost = np.flatnonzero(radii + radii.max() >= lower_bound * (1 - 1e-9))
    return outermost[list(divmod(compute_uncertainty(outermost, outermost).argmax(), len(outermost)))]


def whiten_features(features: Floats, design: Floats) -> Floats:
    """Return `features` in coordinates where the norm of the inverse `design` matrix is Euclidean."""
    # With features of very unequal scales, rounding can push the smallest eigenvalue to 0 or below.
    eigenvalues, eigenvectors = np.linalg.eigh(design)
    return features @ (eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-15 * eigenvalues[-1])))
