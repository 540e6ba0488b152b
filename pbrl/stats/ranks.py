"""Normalized ranks and quantile bins."""

import numpy as np

from pbrl.arrays import Floats, Integers


def compute_mid_ranks(scores: Floats) -> Floats:
    """Return mid-ranks in (0, 1). Equal scores have equal ranks."""
    _, group_indices, group_sizes = np.unique(scores, return_inverse=True, return_counts=True)
    return (np.cumsum(group_sizes) - group_sizes / 2)[group_indices] / len(scores)


def compute_randomized_ranks(scores: Floats, rng: np.random.Generator) -> Floats:
    """Return ranks in [0, 1) with ties broken at random. A shared jitter makes each uniform over its 1/N interval."""
    order = np.lexsort((rng.random(len(scores)), scores))
    return (np.argsort(order) + rng.random()) / len(scores)


def assign_quantile_bins(values: Floats, bin_count: int) -> Integers:
    """Return each value's index among `bin_count` equal-frequency bins. Equal values share a bin."""
    return (compute_mid_ranks(values) * bin_count).astype(int)
