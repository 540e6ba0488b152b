"""Sampling of a study's pairs from a pair set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pbrl.arrays import Floats, Integers
from pbrl.stats.ranks import assign_quantile_bins

_BINS_PER_FEATURE = 3


def sample_stratified(row_count: int, count: int, features: Sequence[Floats], rng: np.random.Generator) -> Integers:
    """Return `count` sorted indices below `row_count`, as evenly as possible over the features' joint terciles."""
    strata = np.zeros(row_count, int)
    for values in features:
        strata = strata * _BINS_PER_FEATURE + assign_quantile_bins(values, _BINS_PER_FEATURE)
    shuffled = rng.permutation(row_count)
    index_in_stratum = pd.Series(shuffled).groupby(strata[shuffled]).cumcount().to_numpy()
    return np.sort(shuffled[np.argsort(index_in_stratum, kind="stable")[:count]])


def select_easiest(return_gaps: Floats, count: int, excluded: Integers) -> Integers:
    """Return the indices of the `count` largest `return_gaps`, largest first, other than those in `excluded`."""
    order = np.argsort(-return_gaps, kind="stable")
    return order[~np.isin(order, excluded)][:count]
