"""Selection of the simulated noise that best predicts a teacher's errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Floats
from pbrl.audit.verdict import DependenceVerdict, VerdictReason
from pbrl.data.label_table import FEATURE_PREFIX
from pbrl.noise import injection
from pbrl.stats.curves import RETURN_GAP
from pbrl.stats.logistic_regression import fit_probabilities
from pbrl.stats.pair_errors import PairErrors
from pbrl.stats.ranks import compute_mid_ranks

_HYBRID_KINDS = ("distance", "vae", "magnitude")


@dataclass(frozen=True)
class NoiseMatch:
    kind: str
    flips: str | None
    """The flip mode, `rank` or `bernoulli`. None for kinds that have no mode."""
    explained: float
    """The fraction of the errors' variance that this noise explains: 0 for uniform noise, and at most 1."""


def find_closest_noise(pairs: PairErrors, verdict: DependenceVerdict) -> NoiseMatch | None:
    """Return the noise with the best Brier score at the teacher's error rate, or None if `verdict` is inconclusive."""
    if verdict.reason is VerdictReason.NO_ERRORS:
        return NoiseMatch("oracle", None, 1.0)
    if verdict.feature_dependent is None:
        return None
    matches = [
        NoiseMatch(kind, mode, float(1 - np.mean((pairs.error_rates - probabilities) ** 2) / pairs.error_rates.var()))
        for kind, mode, probabilities in _generate_candidates(pairs, verdict)
    ]
    return max([NoiseMatch("uniform", None, 0.0), *matches], key=lambda match: match.explained)


def _generate_candidates(pairs: PairErrors, verdict: DependenceVerdict) -> Iterator[tuple[str, str | None, Floats]]:
    """Yield (kind, flip mode, flip probability per pair) for each noise that `verdict` supports."""
    rate = float(pairs.error_rates.mean())
    features = {
        name.removeprefix(FEATURE_PREFIX): np.nan_to_num(values, nan=float(np.nanmedian(values)))
        for name, values in pairs.columns.items()
    }
    significant_features = {name.removeprefix(FEATURE_PREFIX) for name in verdict.drivers}
    if verdict.close_calls:
        gaps = features[RETURN_GAP]
        yield "stochastic", None, fit_probabilities(gaps[:, None] / gaps.mean(), pairs.error_rates)

    def generate_modes(kind: str, score: Floats, weights: Floats) -> Iterator[tuple[str, str, Floats]]:
        yield kind, "rank", (compute_mid_ranks(score) >= 1 - rate).astype(float)
        yield kind, "bernoulli", injection.compute_flip_probabilities(weights, rate)

    for kind, scorer in injection.NOISE_SCORERS.items():
        if scorer.feature not in significant_features:
            continue
        score = scorer.compute_score(features)
        yield from generate_modes(kind, score, injection.compute_bernoulli_weights(scorer, features))
        if kind in _HYBRID_KINDS and "margin" in features:
            hybrid = injection.compute_hybrid_score(score, features, alpha=0.5)
            yield from generate_modes(f"{kind}-hybrid", hybrid, compute_mid_ranks(hybrid) ** 2)
