"""The noise-aware learner's estimates for each teacher and each label."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Floats, Integers
from pbrl.noise.curves import ProbabilityCurve

MIN_LABELS = 30
"""With fewer decisive labels, no noise is estimated and every label has weight 1."""


@dataclass(frozen=True)
class TeacherNoiseEstimate:
    label_count: int
    """The number of decisive labels. A tie cannot be flipped, so it always has weight 1."""
    error_rate: float
    curve: ProbabilityCurve


@dataclass(frozen=True)
class NoiseEstimates:
    label_ids: Integers
    error_probabilities: Floats
    weights: Floats
    """Training weights in [-1, 1]: 1 uses the label as given, 0 ignores it and -1 reverses it."""
    teachers: Mapping[int, TeacherNoiseEstimate]
    """By teacher id."""

    def predict_flip_probabilities(self, covariates: Mapping[str, Floats], pair_count: int) -> Floats:
        """Return the flip probability of unlabelled pairs, averaged over teachers and weighted by label count."""
        total_count = sum(teacher.label_count for teacher in self.teachers.values())
        weighted_probabilities = (
            teacher.label_count / total_count * teacher.curve.predict_probabilities(covariates, pair_count)
            for teacher in self.teachers.values()
        )
        return sum(weighted_probabilities, np.zeros(pair_count))
