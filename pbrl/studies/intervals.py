"""Confidence intervals for labels that are correlated both within a pair and within a teacher."""

from collections.abc import Iterator

import numpy as np
import scipy  # Submodules are imported on first use, which keeps startup fast.

from pbrl.arrays import Booleans, Floats, Integers
from pbrl.stats.intervals import Z_95, IntervalEstimate, ProportionEstimate, compute_wilson_interval

RESAMPLE_COUNT = 400

# Assumptions for planning a study. The correlations are intraclass correlations of errors.
ASSUMED_ERROR_RATE, ASSUMED_PAIR_CORRELATION, ASSUMED_TEACHER_CORRELATION = 0.2, 0.3, 0.03


def estimate_two_way_proportion(
    outcomes: Booleans, pair_indices: Integers, teacher_indices: Integers
) -> ProportionEstimate | None:
    """Return the mean of `outcomes` with a Wilson interval clustered by pair and by teacher, or None if it is empty.

    Treating the labels as independent would make the interval too narrow. The design effects add as in the two-way
    variance of Cameron, Gelbach and Miller. With one teacher, the interval is for that teacher, not for a population.
    """
    if not len(outcomes):
        return None
    proportion = float(outcomes.mean())
    if proportion in (0, 1):
        effective_sample_size = len(np.unique(pair_indices))
    else:
        effects = [_compute_design_effect(outcomes - proportion, ids) for ids in (pair_indices, teacher_indices)]
        effective_sample_size = _compute_effective_sample_size(len(outcomes), *effects)
    return ProportionEstimate(proportion, *compute_wilson_interval(proportion, effective_sample_size), len(outcomes))


def _compute_effective_sample_size(label_count: int, pair_effect: float, teacher_effect: float) -> int:
    return max(1, round(label_count / (pair_effect + teacher_effect - 1)))


def _compute_design_effect(residuals: Floats, cluster_ids: Integers) -> float:
    sums = np.bincount(np.unique(cluster_ids, return_inverse=True)[1], residuals)
    if len(sums) < 2:
        return 1.0
    design_effect = np.sum(sums**2) / np.sum(residuals**2) * len(sums) / (len(sums) - 1)
    return max(1.0, float(design_effect * _compute_t_correction(len(sums))))


def _compute_t_correction(cluster_count: int) -> float:
    """Return (t / z)², which allows for the uncertainty of a variance estimated from `cluster_count` >= 2 clusters."""
    return float(scipy.special.stdtrit(cluster_count - 1, 0.975) / Z_95) ** 2


def estimate_half_widths(pair_count: int, labels_per_pair: int, participant_count: int) -> tuple[float, float]:
    """Return the expected half-widths of an error rate's interval: for the participants, and for a single teacher."""
    label_count = pair_count * labels_per_pair
    pair_effect, teacher_effect = 1 + (labels_per_pair - 1) * ASSUMED_PAIR_CORRELATION, 1.0
    if participant_count > 1:
        teacher_effect += (label_count / participant_count - 1) * ASSUMED_TEACHER_CORRELATION
        teacher_effect *= _compute_t_correction(participant_count)
    sample_sizes = _compute_effective_sample_size(label_count, pair_effect, teacher_effect), max(1, pair_count)
    intervals = (compute_wilson_interval(ASSUMED_ERROR_RATE, size) for size in sample_sizes)
    for_participants, for_single_teacher = ((high - low) / 2 for low, high in intervals)
    return for_participants, for_single_teacher


def generate_bootstrap_weights(pair_count: int, teacher_count: int) -> Iterator[tuple[Floats, Floats]]:
    """Yield (pair weights, teacher weights): first all ones, then each resample of Owen and Eckles' bootstrap."""
    yield np.ones(pair_count), np.ones(teacher_count)
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLE_COUNT):
        yield rng.exponential(size=pair_count), rng.exponential(size=teacher_count)


def compute_bootstrap_interval(values: Floats) -> IntervalEstimate | None:
    """Return the percentile interval of `values`, ordered as in `generate_bootstrap_weights`. None if any is NaN."""
    if not np.isfinite(values).all():
        return None
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return IntervalEstimate(float(values[0]), float(min(low, values[0])), float(max(high, values[0])))
