from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from pbrl.data.windows import list_windows, resample_window, sample_balanced_pairs
from pbrl.episodes import Segment
from pbrl.errors import InputError


@given(st.integers(1, 300), st.integers(1, 100))
def test_windows_are_disjoint_and_end_with_the_episode(step_count, window_steps):
    windows = list_windows(step_count, window_steps)
    assert len(windows) == max(1, step_count // window_steps)
    assert {len(window) for window in windows} == {min(window_steps, step_count)}
    assert windows[0].start >= 0 and windows[-1].stop == step_count
    assert all(earlier.stop <= later.start for earlier, later in pairwise(windows))


@given(st.integers(0, 20), st.integers(1, 80), st.integers(2, 50))
def test_resampling_keeps_the_return_and_both_ends(start, length, count):
    steps = np.arange(100, dtype=np.float32)
    segment = resample_window(Segment(steps[:, None], steps[:, None], steps), range(start, start + length), count)
    assert (len(segment), len(segment.rewards), segment.start) == (count, count, start)
    assert segment.true_return == steps[start : start + length].sum()
    assert segment.observations[[0, -1], 0].tolist() == [start, start + length - 1]


@given(st.lists(st.integers(2, 12), min_size=1, max_size=4), st.integers(0, 100))
def test_all_pairs_within_strata_are_sampled_once(sizes, seed):
    rng = np.random.default_rng(seed)
    strata = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    count = sum(size * (size - 1) // 2 for size in sizes)
    pairs = sample_balanced_pairs(strata, count, rng)
    assert len({frozenset(pair) for pair in pairs.tolist() if pair[0] != pair[1]}) == count
    assert (strata[pairs[:, 0]] == strata[pairs[:, 1]]).all()
    with pytest.raises(InputError, match=f"the maximum is {count}"):
        sample_balanced_pairs(strata, count + 1, rng)


def test_one_pair_per_item_connects_all_items():
    pairs = sample_balanced_pairs(np.zeros(100, int), 100, np.random.default_rng(0))
    assert np.bincount(pairs[:50].ravel()).tolist() == [1] * 100
    graph = sparse.coo_array((np.ones(100), tuple(pairs.T)), (100, 100))
    assert sparse.csgraph.connected_components(graph)[0] == 1
