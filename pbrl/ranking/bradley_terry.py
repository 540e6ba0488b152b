"""The Bradley-Terry model with Davidson's ties and a reliability weight for each teacher.

For scores a and b and a teacher's weight w, the odds of "first", "second" and "tie" are exp(w (a - b) / 2),
exp(w (b - a) / 2) and 2 nu. Scores have a normal prior whose variance is estimated too, so that an item that never
loses gets a finite score.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg

from pbrl.arrays import Floats, Integers

MAX_DENSE_ITEMS = 1000
"""Above this, variances come from a local approximation instead of the inverse Hessian."""
_MAX_ITERATIONS, _TOLERANCE, _MAX_STEP = 200, 1e-4, 2.0
# The prior variance of the scores is estimated as if this many further items had this variance.
_HYPERPRIOR_ITEM_COUNT, _HYPERPRIOR_VARIANCE = 3, 9.0
_TEACHER_PRIOR_PRECISION = 4.0


class Comparisons(NamedTuple):
    """One entry for each label. There are no skips, and no item is compared with itself."""

    first: Integers
    second: Integers
    votes: Floats
    """+1 if the first item won, -1 if the second did, and 0 for a tie."""
    teachers: Integers


@dataclass(frozen=True)
class BradleyTerryFit:
    scores: Floats
    """Logits with mean 0, for a teacher of weight 1."""
    variances: Floats
    covariance: Floats | None
    """Of the centered scores, or None above `MAX_DENSE_ITEMS`."""
    teacher_weights: Floats
    """Their mean over labels is 1. A teacher who answers at random has a weight near 0."""
    tie_odds: float
    prior_variance: float
    components: Integers
    """The connected component of each item. Only scores in one component can be compared."""
    label_gradients: Floats
    """The derivative of each label's log-likelihood by the score of its first item."""


def compute_outcome_probabilities(gaps: Floats, tie_odds: float) -> tuple[Floats, Floats, Floats]:
    """Return the probabilities of first, second and tie for weighted score differences `gaps`."""
    odds = np.exp(np.clip(gaps, -80, 80) / 2)
    total = odds + 1 / odds + 2 * tie_odds
    return odds / total, 1 / odds / total, 2 * tie_odds / total


def compute_information(gaps: Floats, tie_odds: float) -> Floats:
    """Return the Fisher information of one label about its score difference."""
    first, second, _ = compute_outcome_probabilities(gaps, tie_odds)
    return (first + second - (first - second) ** 2) / 4


def fit_bradley_terry(comparisons: Comparisons, item_count: int) -> BradleyTerryFit:
    """Return the posterior mode of the scores and its Laplace approximation."""
    first, second, votes, teachers = comparisons
    graph, label_counts, tie_count = (
        _ComparisonGraph(first, second, item_count),
        np.bincount(teachers),
        np.sum(votes == 0),
    )
    scores, teacher_weights = np.zeros(item_count), np.ones(len(label_counts))
    tie_odds, prior_variance = tie_count / (len(votes) - tie_count + 1), _HYPERPRIOR_VARIANCE
    for _ in range(_MAX_ITERATIONS):
        weights, gaps = teacher_weights[teachers], scores[first] - scores[second]
        wins, losses, ties = compute_outcome_probabilities(weights * gaps, tie_odds)
        residuals, information = (votes - wins + losses) / 2, (1 - ties - (wins - losses) ** 2) / 4
        hessian = graph.build_laplacian(weights**2 * information, 1 / prior_variance)
        gradient = graph.sum_by_item(weights * residuals) - scores / prior_variance
        step = cg(hessian, gradient, rtol=1e-3, M=sparse.diags_array(1 / hessian.diagonal()))[0]
        step *= _MAX_STEP / np.abs(step).max(initial=_MAX_STEP)
        scores = scores + step
        variances = _approximate_variances(hessian)
        # The updates below use the probabilities before the step, to first order, which saves a pass over the labels.
        gap_steps = weights * (step[first] - step[second])
        changes = [np.abs(step).max(initial=0), -np.log(prior_variance)]
        prior_variance = _estimate_prior_variance(scores, variances, prior_variance)
        changes[-1] += np.log(prior_variance)
        if tie_count:
            expected_ties = ties * np.exp(-(wins - losses) / 2 * gap_steps)
            log_odds_step = (tie_count - expected_ties.sum()) / (ties @ (1 - ties) + 1)
            tie_odds *= np.exp(np.clip(log_odds_step, -1, 1))
            changes.append(log_odds_step)
        if np.count_nonzero(label_counts) > 1:
            gaps, gap_variances = scores[first] - scores[second], variances[first] + variances[second]
            # The variance term stops a teacher from earning weight by agreeing with scores that only they determined.
            slopes = (residuals - information * gap_steps) * gaps - information * weights * gap_variances
            curvatures = np.bincount(teachers, information * (gaps**2 + gap_variances)) + _TEACHER_PRIOR_PRECISION
            gradients = np.bincount(teachers, slopes) + _TEACHER_PRIOR_PRECISION * (1 - teacher_weights)
            updated = np.maximum(teacher_weights + np.clip(gradients / curvatures, -0.5, 0.5), 0)
            updated *= len(votes) / (updated @ label_counts)
            changes.append(np.abs(updated - teacher_weights).max())
            teacher_weights = updated
        if np.abs(changes).max() < _TOLERANCE:
            break

    covariance = None
    if item_count <= MAX_DENSE_ITEMS:
        # The Schur complement allows for the uncertainty of the tie odds.
        coupling = graph.sum_by_item(weights * ties * (wins - losses) / 2)
        covariance = np.linalg.inv(hessian.toarray() - np.outer(coupling, coupling) / (ties @ (1 - ties) + 1))
        covariance -= covariance.mean(axis=0) + covariance.mean(axis=1)[:, None] - covariance.mean()
        variances = np.maximum(covariance.diagonal(), 0)
    components = connected_components(hessian, directed=False)[1]
    return BradleyTerryFit(
        scores - scores.mean(),
        variances,
        covariance,
        teacher_weights,
        tie_odds,
        prior_variance,
        components,
        weights * residuals,
    )


class _ComparisonGraph:
    """The distinct pairs of items, as a sparsity pattern that every iteration reuses."""

    def __init__(self, first: Integers, second: Integers, item_count: int) -> None:
        self._first, self._second, self._item_count = first, second, item_count
        keys, self._edges = np.unique(
            np.minimum(first, second) * item_count + np.maximum(first, second), return_inverse=True
        )
        self._rows, self._columns = np.divmod(keys, item_count)
        diagonal = np.arange(item_count)
        coordinates = np.r_[self._rows, self._columns, diagonal], np.r_[self._columns, self._rows, diagonal]
        self._pattern = sparse.csr_array((np.arange(len(coordinates[0])), coordinates))

    def sum_by_item(self, values: Floats) -> Floats:
        """Add each label's value to its first item, and subtract it from its second."""
        return np.bincount(self._first, values, self._item_count) - np.bincount(self._second, values, self._item_count)

    def build_laplacian(self, label_weights: Floats, ridge: float) -> sparse.csr_array:
        weights = np.bincount(self._edges, label_weights)
        degrees = sum(np.bincount(ends, weights, self._item_count) for ends in (self._rows, self._columns))
        entries = np.concatenate([-weights, -weights, degrees + ridge])
        return sparse.csr_array((entries[self._pattern.data], self._pattern.indices, self._pattern.indptr))


def _approximate_variances(hessian: sparse.csr_array) -> Floats:
    """Return the diagonal of the inverse, with each item's neighbours taken as independent of each other."""
    diagonal = hessian.diagonal()
    return 1 / (2 * diagonal - hessian.power(2) @ (1 / diagonal)).clip(diagonal / 4)


def _estimate_prior_variance(scores: Floats, variances: Floats, prior_variance: float) -> float:
    """Return MacKay's fixed-point update, in which an item counts as far as the labels determine its score."""
    determined_count = np.sum(1 - np.minimum(variances / prior_variance, 1))
    return float(
        (scores @ scores + _HYPERPRIOR_ITEM_COUNT * _HYPERPRIOR_VARIANCE) / (determined_count + _HYPERPRIOR_ITEM_COUNT)
    )
