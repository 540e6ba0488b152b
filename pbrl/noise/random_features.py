"""Fixed random segment embeddings, on which a linear reward model is expressive enough to detect label errors."""

import numpy as np

from pbrl.arrays import Floats

NORMALIZATION_SEGMENT_COUNT = 1_000
_HIDDEN_DIM = 256


class RandomFeatureEncoder:
    """Embeds a segment as the time means of its standardized inputs and of a random ReLU layer applied to them."""

    def __init__(self, sample: Floats) -> None:
        """`sample`, with shape (steps, input_dim), sets the mean and standard deviation for standardization."""
        self._mean, self._std = sample.mean(axis=0), sample.std(axis=0) + 1e-6
        rng, input_dim = np.random.default_rng(0), sample.shape[1]
        self._projection = rng.standard_normal((input_dim, _HIDDEN_DIM), np.float32) / np.float32(input_dim**0.5)
        self._bias = rng.uniform(-1, 1, _HIDDEN_DIM).astype(np.float32)

    def encode_segment(self, inputs: Floats) -> Floats:
        """Return the embedding of one segment's `inputs`, which have shape (steps, input_dim)."""
        scaled = np.clip((inputs - self._mean) / self._std, -10, 10)
        return np.concatenate([scaled.mean(axis=0), np.maximum(0, scaled @ self._projection + self._bias).mean(axis=0)])
