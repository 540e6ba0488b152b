import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbrl.data import features
from pbrl.episodes import SegmentBatch
from pbrl.pairs import RewardPrediction

FIRST = SegmentBatch(np.array([[[0.0, 0.0], [3.0, 4.0]]]), np.array([[[3.0, 4.0], [0.0, 1.0]]]))
SECOND = SegmentBatch(np.array([[[0.0, 0.0], [1.0, 0.0]]]), np.array([[[1.0, 0.0], [0.0, -2.0]]]))


def test_features_match_expected_values():
    assert features.compute_distance(FIRST, SECOND) == pytest.approx([7])  # 4 + 16 + 4 + 16 + 9 = 49
    assert features.compute_magnitude(FIRST, SECOND) == pytest.approx([3 - 1.5])
    assert features.compute_magnitude(FIRST, SECOND, "displacement") == pytest.approx([5 - 1])
    assert features.compute_magnitude(FIRST, SECOND, "observation[1:2]") == pytest.approx([2 - 0])
    prediction = RewardPrediction("run", np.array([[0.0], [np.log(3)]]), np.array([[np.log(9)], [0.0]]))
    assert prediction.margin == pytest.approx([np.log(3) / 2])
    assert prediction.first_probability == pytest.approx([(0.1 + 0.75) / 2])


@given(st.integers(0, 10**6), st.sampled_from(["action", "observation[0:2]", "displacement"]))
def test_features_are_symmetric(seed, subset):
    rng = np.random.default_rng(seed)
    first, second = (SegmentBatch(rng.normal(size=(4, 6, 3)), rng.normal(size=(4, 6, 2))) for _ in range(2))
    for feature in (features.compute_distance, lambda a, b: features.compute_magnitude(a, b, subset)):
        np.testing.assert_allclose(feature(first, second), feature(second, first))
        assert (feature(first, second) > 0).all()
