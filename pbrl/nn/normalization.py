"""Input normalization by running statistics."""

import torch
from torch import Tensor, nn


class RunningMeanStd(nn.Module):
    """Standardizes values by the running mean and variance of all updates, which start at 0 and 1."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def update(self, batch: Tensor) -> None:
        """Add a batch of shape (N, size) to the statistics."""
        variance, mean = torch.var_mean(batch, dim=0, correction=0)
        self.count += len(batch)
        weight, delta = len(batch) / self.count, mean - self.mean
        self.mean += weight * delta
        self.variance += weight * (variance - self.variance + (1 - weight) * delta**2)

    def forward(self, values: Tensor) -> Tensor:
        # The epsilon bounds dimensions that have been almost constant, such as an untouched object's position.
        return (values - self.mean) * (self.variance + 1e-4).rsqrt()
