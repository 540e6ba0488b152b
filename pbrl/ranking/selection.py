"""Choosing the next pairs to label, and measuring how settled a ranking is.

`worst_count` names the question: which items are the `worst_count` worst, or if it is 0, the order of all items.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse, special

from pbrl.arrays import Floats, Integers
from pbrl.ranking.bradley_terry import BradleyTerryFit, compute_information

SETTLED_CONFIDENCE = 0.9
_SHORTLIST_SIZE, _SAMPLE_COUNT = 32, 200


def select_pairs(
    fit: BradleyTerryFit,
    count: int,
    worst_count: int,
    strata: Integers,
    used_pairs: Iterable[tuple[int, int]],
    rng: np.random.Generator,
) -> list[tuple[int, int]]:
    """Greedily return up to `count` new pairs, each within one stratum, that most reduce the relevant variance."""
    scores, variances, item_count = fit.scores, fit.variances.copy(), len(fit.scores)
    is_used = sparse.lil_array((item_count, item_count), dtype=bool)
    if len(used := np.array(list(used_pairs), int).reshape(-1, 2)):
        is_used[used.ravel(), used[:, ::-1].ravel()] = True
    is_used.setdiag(True)
    has_partner = np.diff(is_used.tocsr().indptr) < np.bincount(strata)[strata]
    pairs: list[tuple[int, int]] = []
    while len(pairs) < count and has_partner.any():
        # The jitter breaks ties at random, above all before the first label.
        priorities = (
            _compute_relevance(scores, variances, worst_count) * variances**2 * rng.uniform(1, 1.01, item_count)
        )
        shortlist = np.argsort(np.where(has_partner, -priorities, np.inf))[:_SHORTLIST_SIZE]
        gap_variances = variances[shortlist, None] + variances
        # Shrinking the gap by its uncertainty approximates the information averaged over the posterior.
        gaps = (scores[shortlist, None] - scores) / np.sqrt(1 + np.pi / 8 * gap_variances)
        information = compute_information(gaps, fit.tie_odds)
        reductions = information / (1 + information * gap_variances)
        is_allowed = (strata[shortlist, None] == strata) & ~is_used[shortlist].toarray()
        has_partner[shortlist] = is_allowed.any(axis=1)
        gains = np.where(is_allowed, reductions * (priorities[shortlist, None] + priorities), -1)
        row, partner = np.unravel_index(gains.argmax(), gains.shape)
        if is_allowed[row, partner]:
            items = rng.permutation([shortlist[row], partner])
            variances[items] -= reductions[row, partner] * variances[items] ** 2
            is_used[items, items[::-1]] = True
            pairs.append((int(items[0]), int(items[1])))
    return pairs


def estimate_confidence(fit: BradleyTerryFit, worst_count: int) -> float:
    """Return the expected precision of the list of worst items, or the share of pairs in the right order."""
    rng, deviations = np.random.default_rng(0), np.sqrt(fit.variances)
    if worst_count:
        samples = rng.normal(fit.scores, deviations, (_SAMPLE_COUNT, len(fit.scores)))
        sampled_worst = np.argpartition(samples, worst_count - 1)[:, :worst_count]
        return float(np.isin(sampled_worst, np.argsort(fit.scores)[:worst_count]).mean())
    first, second = rng.integers(len(fit.scores), size=(2, 50 * _SAMPLE_COUNT))
    z_scores = np.abs(fit.scores[first] - fit.scores[second]) / np.hypot(deviations[first], deviations[second])
    return float(special.ndtr(z_scores[first != second]).mean())


def _compute_relevance(scores: Floats, variances: Floats, worst_count: int) -> Floats:
    """Return each item's posterior density at the boundary of the worst items, or ones for the whole order."""
    if not 0 < worst_count < len(scores):
        return np.ones(len(scores))
    deviations, (low, high) = np.sqrt(variances), (scores.min() - 20, scores.max() + 20)
    for _ in range(20):  # Bisect for the score below which `worst_count` items are expected.
        boundary = (low + high) / 2
        low, high = (
            (boundary, high) if special.ndtr((boundary - scores) / deviations).sum() < worst_count else (low, boundary)
        )
    return np.exp(-((scores - boundary) ** 2) / (2 * variances)) / deviations + 1e-9
