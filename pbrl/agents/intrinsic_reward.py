"""The state-entropy reward for unsupervised pretraining, which is high in rarely visited states."""

import torch
from torch import Tensor, nn

from pbrl.nn.normalization import RunningMeanStd

NEIGHBOR_COUNT = 5
MAX_REFERENCE_COUNT = 20_000
DISTANCE_BATCH_SIZE = 256


class StateEntropyReward(nn.Module):
    """Computes k-nearest-neighbor distances, and scales them to rewards by their running statistics."""

    distance_range: Tensor
    """The minimum and the maximum distance so far."""

    def __init__(self) -> None:
        super().__init__()
        self.distance_stats = RunningMeanStd(1)
        self.register_buffer("distance_range", torch.tensor([torch.inf, -torch.inf]))

    def compute_distances(self, observations: Tensor, indices: Tensor) -> Tensor:
        """Return the distance from each of `observations[indices]` to its k-th nearest neighbor, shaped like `indices`.

        The distances are also added to the running statistics.
        """
        unique_indices, inverse = indices.unique(return_inverse=True)
        references = observations[:MAX_REFERENCE_COUNT]
        rank = min(NEIGHBOR_COUNT + 1, len(references))  # The nearest is the observation itself.
        chunks = observations[unique_indices].split(DISTANCE_BATCH_SIZE)
        nearest = [torch.cdist(chunk, references).topk(rank, largest=False).values[:, -1] for chunk in chunks]
        distances = torch.cat(nearest)[inverse]
        self.distance_stats.update(distances.reshape(-1, 1))
        low, high = self.distance_range
        self.distance_range = torch.stack([low.minimum(distances.min()), high.maximum(distances.max())])
        return distances

    def scale_by_std(self, distances: Tensor) -> Tensor:
        """Return PEBBLE's intrinsic reward."""
        return distances / self._compute_std()

    def standardize_and_clip(self, distances: Tensor) -> Tensor:
        """Return RIME's intrinsic reward for the critics, which lies in [-1, 1] like the learned reward."""
        return ((distances - self.distance_stats.mean) / (3 * self._compute_std())).clamp(-1, 1)

    def scale_by_range(self, distances: Tensor) -> Tensor:
        """Return RIME's regression target for the reward model's warm start, in [-1, 1]."""
        mean = self.distance_stats.mean
        return (distances - mean) / ((self.distance_range - mean).abs().max() + 1e-8)

    def _compute_std(self) -> Tensor:
        return self.distance_stats.variance.sqrt() + 1e-8
