import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from pbrl.config import make_config
from pbrl.episodes import SegmentBatch
from pbrl.nn.vae import TrajectoryVae


def make_sine_segments(amplitudes):
    steps = amplitudes[:, None, None] * np.sin(np.arange(12)[:, None] + np.arange(3))
    return SegmentBatch(steps[..., :2], steps[..., 2:])


@pytest.mark.parametrize("encoder", ["mlp", "transformer"])
@pytest.mark.parametrize("seed", [0, 1])
def test_latent_distance_tracks_amplitude_difference(encoder, seed):
    torch.manual_seed(seed)
    rng, config = np.random.default_rng(seed), make_config(None, "quick", {"vae.encoder": encoder, "vae.updates": 150})
    vae, training = TrajectoryVae(12, 3, config.vae), make_sine_segments(rng.normal(size=300))
    vae.fit(training, lambda _: None)
    first, second = rng.normal(size=(2, 100))
    distances = vae.latent_distance(make_sine_segments(first), make_sine_segments(second))
    assert spearmanr(distances, np.abs(first - second)).statistic > 0.9
    assert np.median(distances) > 0.5  # After posterior collapse, all means would be 0.
    np.testing.assert_allclose(distances, vae.latent_distance(make_sine_segments(second), make_sine_segments(first)))
