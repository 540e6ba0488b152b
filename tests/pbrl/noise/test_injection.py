import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbrl.noise import injection


def test_noise_scores_match_expected_values():
    values = np.array([0.5, 2.0, 6.0])
    pair_features = dict.fromkeys(
        ["distance", "latent_distance", "magnitude", "margin", injection.WRONG_PROBABILITY], values
    )
    max_score_indices = {
        kind: int(scorer.compute_score(pair_features).argmax()) for kind, scorer in injection.NOISE_SCORERS.items()
    }
    assert max_score_indices == {"distance": 0, "vae": 0, "magnitude": 2, "margin": 0, "adversarial": 2}
    weights = {
        kind: injection.compute_bernoulli_weights(scorer, pair_features)
        for kind, scorer in injection.NOISE_SCORERS.items()
    }
    assert weights["distance"] == pytest.approx([1, 1 / 4, 1 / 36])
    assert weights["magnitude"] == pytest.approx(2 / (1 + np.exp(-np.log1p(values))) - 1)
    assert weights["margin"] == pytest.approx([25 / 36, 9 / 36, 1 / 36])
    features = {"margin": np.array([-900.0, -5.0, -70.0])}
    hybrid_scores = injection.compute_hybrid_score(np.array([1.0, 2.0, 3.0]), features, alpha=0.75)
    assert hybrid_scores == pytest.approx([(3 * 1 + 5) / 24, (3 * 3 + 1) / 24, (3 * 5 + 3) / 24])
    assert injection.compute_flip_probabilities(np.array([10.0, 1.0, 1.0, 2.0]), 0.5) == pytest.approx(
        [1, 0.25, 0.25, 0.5]
    )


@given(st.lists(st.floats(0, 100), min_size=1, max_size=30), st.floats(0, 1))
def test_mean_flip_probability_equals_noise_rate(weights, rate):
    probabilities = injection.compute_flip_probabilities(np.array(weights), rate)
    assert probabilities.mean() == pytest.approx(rate, abs=1e-9)
    assert (np.diff(probabilities[np.argsort(weights)]) >= 0).all()
