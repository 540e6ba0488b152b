import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pbrl.studies.allocation import SIDES, Role, add_quality_checks, allocate_trials
from pbrl.studies.sampling import sample_stratified, select_easiest


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 40), st.integers(0, 10**6))
def test_minimum_participants_fill_quota_with_balanced_sides(pair_count, quota, trial_count, seed):
    rng, side_counts = np.random.default_rng(seed), np.zeros((pair_count, 2), int)
    trial_count = min(trial_count, pair_count)
    for _ in range(math.ceil(pair_count * quota / trial_count)):
        trials = allocate_trials(np.arange(pair_count), side_counts, np.zeros(pair_count, int), quota, trial_count, rng)
        assert len({trial.pair_id for trial in trials}) == len(trials)
        for trial in trials:
            side_counts[trial.pair_id, SIDES.index(trial.first_shown_on)] += 1
    assert (side_counts.sum(axis=1) == quota).all()
    assert np.abs(side_counts[:, 0] - side_counts[:, 1]).max() <= 1
    assert not allocate_trials(np.arange(pair_count), side_counts, np.zeros(pair_count, int), quota, trial_count, rng)


def test_participants_get_distinct_orders_and_balanced_sides():
    rng, zero_counts = np.random.default_rng(0), np.zeros((20, 2), int)
    trials_by_participant = [
        allocate_trials(np.arange(20), zero_counts, zero_counts[:, 0], 3, 20, rng) for _ in range(5)
    ]
    assert len({tuple(trial.pair_id for trial in trials) for trials in trials_by_participant}) == 5
    assert {sum(trial.first_shown_on == "left" for trial in trials) for trials in trials_by_participant} == {10}


@given(st.integers(1, 30), st.integers(0, 6), st.integers(0, 10**6))
def test_practice_is_first_and_repeats_swap_sides(count, repeat_count, seed):
    rng, zero_counts = np.random.default_rng(seed), np.zeros((count, 2), int)
    main_trials = allocate_trials(np.arange(count), zero_counts, zero_counts[:, 0], 1, count, rng)
    trials = add_quality_checks(main_trials, [100, 101], [200, 201, 202], repeat_count, rng)
    assert [trial.role for trial in trials[:2]] == [Role.PRACTICE] * 2
    assert len(trials) == 5 + count + min(repeat_count, count)
    for index, trial in enumerate(trials):
        if trial.role == Role.REPEAT:
            (original,) = [other for other in trials[:index] if other.pair_id == trial.pair_id]
            assert original.first_shown_on != trial.first_shown_on


def test_stratified_sample_covers_rare_strata():
    rng = np.random.default_rng(0)
    gaps = rng.normal(size=3000)
    distances = gaps + rng.normal(size=3000)
    chosen = sample_stratified(3000, 90, [gaps, distances], rng)
    terciles = [np.digitize(values[chosen], np.quantile(values, [1 / 3, 2 / 3])) for values in (gaps, distances)]
    assert np.bincount(3 * terciles[0] + terciles[1]).tolist() == [10] * 9
    assert select_easiest(np.array([5.0, 9, 1, 7]), 2, excluded=np.array([1])).tolist() == [3, 0]
