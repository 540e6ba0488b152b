"""Linear projections of frame embeddings to a few dimensions."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from pbrl.arrays import Floats
from pbrl.errors import InputError

REDUCED_DIM = 64
COMPONENT_COUNT = 128
PROJECTED_NORM = 0.3
"""The root mean square norm of projected training frames. Small inputs keep a network close to linear."""
MAX_FITTED_FRAMES = 1500
"""The maximum number of frames from which principal components are estimated."""
_TRANSFORM_BATCH_SIZE = 1024


@dataclass(frozen=True)
class Projection:
    """The affine map `(embedding - mean) @ matrix`. `mean` has shape (D,) and `matrix` (D, d)."""

    mean: Floats
    matrix: Floats

    def transform(self, embeddings: Floats) -> Floats:
        """Return float32 values of shape (..., d) for `embeddings` of shape (..., D)."""
        rows = embeddings.reshape(-1, embeddings.shape[-1])
        # Batches bound the size of the float32 copy of float16 embeddings.
        batches = np.split(rows, range(_TRANSFORM_BATCH_SIZE, len(rows), _TRANSFORM_BATCH_SIZE))
        projected = np.concatenate([(batch.astype(np.float32) - self.mean) @ self.matrix for batch in batches])
        return projected.reshape(*embeddings.shape[:-1], self.matrix.shape[1])


def fit_projection(embeddings: Floats) -> Projection:
    """Return the projection of `embeddings`, shape (..., D), onto at most `COMPONENT_COUNT` principal components."""
    rows = embeddings.reshape(-1, embeddings.shape[-1])
    sample = rows[np.random.default_rng(0).permutation(len(rows))[:MAX_FITTED_FRAMES]].astype(np.float32)
    mean = sample.mean(axis=0)
    sample -= mean
    # The Gram matrix has the nonzero eigenvalues of the scatter matrix, and is much smaller.
    eigenvalues, eigenvectors = np.linalg.eigh((sample @ sample.T).astype(np.float64))
    eigenvalues, eigenvectors = eigenvalues[-COMPONENT_COUNT:], eigenvectors[:, -COMPONENT_COUNT:]
    if not np.ptp(sample, axis=0).any():
        raise InputError(f"All {len(sample):,} training frames are identical; expected videos that differ.")
    # A component whose eigenvalue is only rounding error gets a scale of 0.
    eigenvalues_or_inf = np.where(eigenvalues > 1e-6 * eigenvalues[-1], eigenvalues, np.inf)
    scales = PROJECTED_NORM * np.sqrt(len(sample) / eigenvalues.sum() / eigenvalues_or_inf)
    return Projection(mean, sample.T @ (eigenvectors * scales).astype(np.float32))


def reduce_embeddings(embeddings: Floats) -> Floats:
    """Return a fixed random projection of (..., D) to (..., REDUCED_DIM), which approximately preserves distances."""
    return _make_random_projection(embeddings.shape[-1]).transform(embeddings)


@cache
def _make_random_projection(embedding_dim: int) -> Projection:
    # The results are stored. Unlike the methods of `Generator`, raw bits are stable across NumPy releases.
    bits = np.random.PCG64(0).random_raw((embedding_dim, REDUCED_DIM)) & 1
    return Projection(np.zeros(embedding_dim, np.float32), np.where(bits, 1, -1).astype(np.float32) / REDUCED_DIM**0.5)
