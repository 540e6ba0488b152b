"""Estimation of each teacher's noise model, and of each label's training weight under that model."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from pbrl.arrays import Floats, Integers
from pbrl.data.features import compute_dimension_features
from pbrl.data.preferences import PreferenceDataset
from pbrl.noise.covariates import Covariates
from pbrl.noise.estimates import MIN_LABELS, NoiseEstimates, TeacherNoiseEstimate
from pbrl.noise.multistart import TeacherData, fit_multistart
from pbrl.noise.random_features import NORMALIZATION_SEGMENT_COUNT, RandomFeatureEncoder

MIN_LABELS_TO_REVERSE = 150
REVERSAL_THRESHOLD = 0.9
"""The error probability above which a label may be reversed. From 0.5 up to this, it is ignored."""


def estimate_label_noise(preferences: PreferenceDataset, reverse_people: bool) -> NoiseEstimates:
    """Fit a noise model per teacher and weight each label. Human labels are reversed only if `reverse_people`."""
    error_probabilities, is_decisive = np.zeros(len(preferences)), preferences.targets != 0.5
    estimates: dict[int, TeacherNoiseEstimate] = {}
    teacher_ids = np.unique(preferences.teacher_ids[is_decisive]).tolist()
    rows_by_teacher = [np.flatnonzero(is_decisive & (preferences.teacher_ids == teacher)) for teacher in teacher_ids]
    if is_decisive.sum() >= MIN_LABELS:
        with threadpool_limits(1):  # The matrices are small, and the result must not depend on the core count.
            teachers = _build_teacher_data(preferences, rows_by_teacher)
            fit = fit_multistart(teachers)
        for index, rows in enumerate([] if fit.is_inverted else rows_by_teacher):
            flip_probabilities = fit.flip_probabilities[index]
            error_probabilities[rows] = expit(logit(flip_probabilities) - fit.log_odds[index])
            curve = teachers[index].covariates.to_curve(fit.noise_models[index])
            estimates[teacher_ids[index]] = TeacherNoiseEstimate(len(rows), float(flip_probabilities.mean()), curve)
    is_reversible = (error_probabilities > REVERSAL_THRESHOLD) & (reverse_people | ~preferences.is_human)
    is_reversible &= is_decisive.sum() >= MIN_LABELS_TO_REVERSE
    weights = np.where((error_probabilities < 0.5) | is_reversible, 1 - 2 * error_probabilities, 0)
    return NoiseEstimates(preferences.label_ids, error_probabilities, weights, estimates)


def _build_teacher_data(preferences: PreferenceDataset, rows_by_teacher: Sequence[Integers]) -> list[TeacherData]:
    differences, time_means = _compute_embedding_differences(preferences), preferences.segments.average_over_steps()
    penalized = compute_dimension_features(*(time_means[indices] for indices in preferences.segment_indices.T))
    penalized["unlikeness"] = np.linalg.norm(differences, axis=1)  # The stored name of the embedding distance.
    main, asked_steps = preferences.features, preferences.asked_steps
    return [
        TeacherData(differences[rows], Covariates.from_features(rows, main, penalized, asked_steps))
        for rows in rows_by_teacher
    ]


def _compute_embedding_differences(preferences: PreferenceDataset) -> Floats:
    """Return the preferred segment's embedding minus the other's, with shape (labels, embedding_dim)."""
    inputs = preferences.segments.concatenate_inputs().astype(np.float32, copy=False)
    encoder = RandomFeatureEncoder(np.concatenate(inputs[:: 1 + len(inputs) // NORMALIZATION_SEGMENT_COUNT]))
    first, second = np.array([encoder.encode_segment(segment) for segment in inputs])[preferences.segment_indices.T]
    return (first - second) * np.where(preferences.targets == 1, 1, -1)[:, None].astype(np.float32)
