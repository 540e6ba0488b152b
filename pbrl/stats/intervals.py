"""Confidence intervals."""

from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Floats, Integers

Z_95 = 1.959964


@dataclass(frozen=True)
class IntervalEstimate:
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ProportionEstimate(IntervalEstimate):
    """A proportion of `count` trials, with its 95% confidence interval."""

    count: int


def compute_wilson_interval(proportion: float, effective_sample_size: float) -> tuple[float, float]:
    """Return the bounds of the 95% Wilson score interval."""
    shrinkage = Z_95**2 / effective_sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    variance = (proportion * (1 - proportion) + shrinkage / 4) / effective_sample_size
    half_width = Z_95 * variance**0.5 / (1 + shrinkage)
    return min(proportion, max(0.0, center - half_width)), max(proportion, min(1.0, center + half_width))


def estimate_proportion(successes: Floats, trial_counts: Integers | None = None) -> ProportionEstimate:
    """Return the overall proportion, with a Wilson interval corrected for the design effect of clustering.

    Both arrays have one entry per cluster. If `trial_counts` is None, each cluster is one trial.
    """
    trial_counts = np.ones(len(successes), int) if trial_counts is None else trial_counts
    count = int(trial_counts.sum())
    proportion = float(successes.sum() / count)
    if 0 < proportion < 1:
        design_effect = np.sum((successes - proportion * trial_counts) ** 2) / (count * proportion * (1 - proportion))
        effective_sample_size = count / max(1.0, float(design_effect))
    else:
        effective_sample_size = len(trial_counts)
    return ProportionEstimate(proportion, *compute_wilson_interval(proportion, effective_sample_size), count)
