"""Noise estimation on labels with known flips."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbrl.data import features
from pbrl.data.preferences import PreferenceDataset
from pbrl.episodes import SegmentBatch
from pbrl.noise import multistart
from pbrl.noise.covariates import MIN_SESSION_SIZE, assign_sessions
from pbrl.noise.curves import CovariateTerm
from pbrl.noise.estimation import estimate_label_noise
from pbrl.noise.expectation_propagation import BayesianRewardModel
from pbrl.stats.ranks import compute_mid_ranks


def make_dataset(count=600, seed=0, rationality=np.inf):
    """Return labels from a nonlinear reward, and the true return gaps."""
    rng = np.random.default_rng(seed)
    steps = (rng.normal(size=(2 * count, 1, 6)) + 0.3 * rng.normal(size=(2 * count, 4, 6))).astype(np.float32)
    segments, segment_indices = SegmentBatch(steps[..., :4], steps[..., 4:]), np.arange(2 * count).reshape(-1, 2)
    returns = (steps[..., 0] - np.abs(steps[..., 1])).sum(axis=1)
    gaps, (first, second) = returns[::2] - returns[1::2], (segments[indices] for indices in segment_indices.T)
    pair_features = {
        "distance": features.compute_distance(first, second),
        "magnitude": features.compute_magnitude(first, second),
    }
    targets = (gaps + rng.logistic(size=count) / rationality > 0).astype(float)
    return replace(PreferenceDataset.from_arrays(segments, segment_indices, targets), features=pair_features), gaps


def flip_labels(preferences, mask):
    return replace(preferences, targets=np.where(mask, 1 - preferences.targets, preferences.targets))


def list_covariates(estimates, teacher_id=0):
    return [term.cue for term in estimates.teachers[teacher_id].curve.drivers]


@pytest.mark.parametrize("covariate", ["distance", "magnitude", "mean of observation 3", "response_ms"])
def test_flips_are_attributed_to_covariate_and_reversed(covariate):
    labels, _ = make_dataset()
    labels = replace(labels, features={**labels.features, "response_ms": np.random.default_rng(1).random(600)})
    covariates = {
        **labels.features,
        **features.compute_dimension_features(*(labels.segments[indices] for indices in labels.segment_indices.T)),
    }
    is_flipped = compute_mid_ranks(covariates[covariate]) > 0.7
    estimates = estimate_label_noise(flip_labels(labels, is_flipped), reverse_people=False)
    assert list_covariates(estimates) == [covariate]
    assert estimates.teachers[0].error_rate == pytest.approx(0.3, abs=0.03)
    assert np.mean((estimates.weights < 0) == is_flipped) > 0.97
    assert np.mean((estimates.predict_flip_probabilities(covariates, 600) > 0.5) == is_flipped) > 0.97


def test_uniform_noise_gives_constant_rate_and_downweights_flips():
    is_flipped = np.random.default_rng(1).random(600) < 0.25
    estimates = estimate_label_noise(flip_labels(make_dataset()[0], is_flipped), reverse_people=False)
    assert list_covariates(estimates) == []
    assert estimates.teachers[0].error_rate == pytest.approx(0.25, abs=0.06)
    assert estimates.weights[is_flipped].mean() < 0 < 0.7 < estimates.weights[~is_flipped].mean()


@pytest.mark.parametrize("count", [10, 100, 300])
@pytest.mark.parametrize("rationality", [np.inf, 1.0])
def test_correct_labels_are_not_reversed(count, rationality):
    for seed in range(3):
        labels, gaps = make_dataset(count, seed, rationality)
        weights = estimate_label_noise(labels, reverse_people=False).weights[(gaps > 0) == labels.targets]
        assert np.mean(weights < 0) <= (0.01 if count > 100 else 0)
        assert weights.mean() > 0.85


def test_drifting_threshold_is_detected_within_sessions():
    labels, _ = make_dataset()
    sessions = np.repeat(np.arange(12), 50)
    is_flipped = np.concatenate([compute_mid_ranks(part) < 0.3 for part in np.split(labels.features["distance"], 12)])
    drifting = {"distance": labels.features["distance"] * 2.0**sessions}
    labels = replace(flip_labels(labels, is_flipped), features=drifting, asked_steps=sessions * 1000.0)
    assert np.mean((estimate_label_noise(labels, reverse_people=False).weights < 0) == is_flipped) > 0.97


def test_human_labels_are_reversed_only_if_enabled():
    labels, _ = make_dataset()
    teachers = np.repeat([7, 8, 9], [350, 200, 50])
    is_flipped = (teachers == 9) | ((teachers == 8) & (np.random.default_rng(1).random(600) < 0.25))
    labels = replace(flip_labels(labels, is_flipped), teacher_ids=teachers, is_human=teachers == 9)
    without_reversal, with_reversal = (estimate_label_noise(labels, reverse_people) for reverse_people in (False, True))
    assert [teacher.error_rate for teacher in with_reversal.teachers.values()] == pytest.approx([0, 0.25, 1], abs=0.12)
    assert without_reversal.weights[teachers == 9].min() == 0
    assert np.mean(with_reversal.weights[teachers == 9] < 0) > 0.7


def test_ties_and_self_pairs_are_not_reversed():
    labels, _ = make_dataset(200)
    assert (estimate_label_noise(replace(labels, targets=np.full(200, 0.5)), False).weights == 1).all()
    self_pairs = replace(labels, segment_indices=np.zeros_like(labels.segment_indices), features={})
    assert (estimate_label_noise(self_pairs, False).weights >= 0).all()


def test_subsampled_search_scores_all_labels(monkeypatch):
    monkeypatch.setattr(multistart, "_MAX_SEARCH_LABELS", 500)
    labels, _ = make_dataset(900)
    is_flipped = compute_mid_ranks(labels.features["magnitude"]) > 0.7
    assert np.mean((estimate_label_noise(flip_labels(labels, is_flipped), False).weights < 0) == is_flipped) > 0.97


def test_reward_model_predictions_are_leave_one_out():
    differences = np.random.default_rng(0).normal(size=(100, 200))  # Any labels could be fitted exactly.
    assert 0.3 < np.mean(BayesianRewardModel(differences).run_expectation_propagation(np.full(100, 0.01)) > 0) < 0.7


@given(st.lists(st.integers(0, 30), min_size=1, max_size=150))
def test_sessions_group_equal_steps_and_have_minimum_size(steps):
    sessions = assign_sessions(np.array(steps, float))
    assert len(set(zip(steps, sessions.tolist(), strict=True))) == len(set(steps))
    assert np.bincount(sessions).min() >= min(MIN_SESSION_SIZE, len(steps))


@given(st.lists(st.integers(0, 5), min_size=1, max_size=50))
def test_stored_term_reproduces_fitted_ranks(values):
    values = np.repeat(values, 100).astype(float)
    term = CovariateTerm(cue="", weight=1, quantiles=tuple(np.quantile(values, np.linspace(0, 1, 101))))
    assert term.compute_ranks(values) == pytest.approx(compute_mid_ranks(values) - 0.5, abs=0.011)
