import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pbrl.training.pair_sampling import sample_distinct_pairs


@given(st.integers(2, 40), st.floats(0, 1))
def test_sampled_pairs_are_distinct(size, fraction):
    count = int(fraction * size * (size - 1) / 2)
    pairs = sample_distinct_pairs(size, count, np.random.default_rng(0)).tolist()
    assert len({frozenset(pair) for pair in pairs}) == count
    assert all(0 <= min(pair) < max(pair) < size for pair in pairs)
