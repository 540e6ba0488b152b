"""Feature-dependent label noise: functions that select which labels of a batch are flipped."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Floats
from pbrl.stats.ranks import compute_mid_ranks

WRONG_PROBABILITY = "wrong_probability"
"""The feature of adversarial noise: the probability that the reward model assigns to the wrong label."""


@dataclass(frozen=True)
class NoiseScorer:
    """The feature on which one kind of noise depends, and the direction of the dependence."""

    feature: str
    sign: int
    """+1 if flips are more likely at large values, and -1 if at small values."""
    formula: Callable[[Floats], Floats] | None = None
    """The paper's flip probability before it is scaled to the noise rate. None if the paper gives none."""

    def compute_score(self, features: Mapping[str, Floats]) -> Floats:
        """Return one score per pair, unchanged if its segments are swapped. Higher scores are flipped more often."""
        return self.sign * features[self.feature]


def _compute_inverse_square(distance: Floats) -> Floats:
    return 1 / np.maximum(distance, 1) ** 2


def _compute_saturation(magnitude: Floats) -> Floats:
    """Return 2 sigmoid(ln(1 + magnitude)) - 1, in simplified form."""
    return magnitude / (magnitude + 2)


NOISE_SCORERS = {
    "distance": NoiseScorer("distance", -1, _compute_inverse_square),
    "vae": NoiseScorer("latent_distance", -1, _compute_inverse_square),
    "magnitude": NoiseScorer("magnitude", +1, _compute_saturation),
    "margin": NoiseScorer("margin", -1),
    "adversarial": NoiseScorer(WRONG_PROBABILITY, +1),
}


def compute_hybrid_score(feature_score: Floats, features: Mapping[str, Floats], alpha: float) -> Floats:
    """Return a weighted mean of the ranks of `feature_score` and of the margin score, whose units are unrelated."""
    margin_score = NOISE_SCORERS["margin"].compute_score(features)
    return alpha * compute_mid_ranks(feature_score) + (1 - alpha) * compute_mid_ranks(margin_score)


def compute_flip_probabilities(weights: Floats, rate: float) -> Floats:
    """Return min(1, c * weights), with c chosen so that the mean is `rate`."""
    weights = np.maximum(weights.astype(np.float64), 1e-12)
    descending = np.sort(weights)[::-1]
    # If the k largest are clipped to 1, the rest must sum to rate * N - k. The solution is the largest such scale.
    scales = (rate * len(weights) - np.arange(len(weights))) / np.cumsum(descending[::-1])[::-1]
    return np.minimum(1, scales.max() * weights)


def compute_bernoulli_weights(scorer: NoiseScorer, features: Mapping[str, Floats]) -> Floats:
    """Return unscaled flip probabilities: `scorer.formula` if it is set, and otherwise the score's squared rank."""
    if scorer.formula:
        return scorer.formula(features[scorer.feature])
    return compute_mid_ranks(scorer.compute_score(features)) ** 2
