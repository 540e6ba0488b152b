"""Candidate and pair selection against a brute-force implementation of the paper's definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbrl.dueling.algorithms.candidates import select_candidates, select_most_uncertain_pair


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 40),
    width=st.sampled_from([0.0, 0.3, 1.0, 3.0, 30.0]),
    bonus=st.sampled_from([0.0, 0.2, 5.0]),
)
def test_selection_matches_brute_force(seed, count, width, bonus):
    rng = np.random.default_rng(seed)
    features, weights, history = rng.normal(size=(count, 3)), rng.normal(size=3), rng.normal(size=(4, 3))
    design, bonuses = np.eye(3) + history.T @ history, bonus * rng.random(count)
    differences = features[:, None] - features
    distances = width * np.sqrt(np.einsum("ijk,kl,ijl->ij", differences, np.linalg.inv(design), differences))
    bonus_sums = bonuses[:, None] + bonuses

    expected = np.flatnonzero((differences @ weights + distances + bonus_sums >= 0).all(axis=1))
    assert select_candidates(features, weights, design, width, bonuses).tolist() == expected.tolist()
    first, second = select_most_uncertain_pair(features, design, width, bonuses)
    assert (distances + 2 * bonus_sums)[first, second] == pytest.approx((distances + 2 * bonus_sums).max())
