"""The replay buffer, which is stored on the training device and holds only learned rewards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pbrl.config import SacConfig


class Transitions(NamedTuple):
    """A batch of transitions, with one row per decision."""

    observations: Tensor
    actions: Tensor
    next_observations: Tensor
    terminated: Tensor
    """1 for a terminal state, otherwise 0. It is 0 at the time limit, where the value is still bootstrapped."""


class ReplayBatch(NamedTuple):
    """The inputs of SAC updates. Each critic target is `rewards + discounts * value(next_observations)`."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    next_observations: Tensor


class ReplayBuffer(nn.Module):
    """A circular buffer of transitions. It is a module so that `to` and `state_dict` include it."""

    observations: Tensor
    actions: Tensor
    next_observations: Tensor
    terminated: Tensor
    rewards: Tensor
    """The reward ensemble's mean and standard deviation, shape (capacity, 2)."""

    def __init__(self, capacity: int, observation_size: int, action_size: int, config: SacConfig) -> None:
        super().__init__()
        self._capacity, self._config, self._added_count = capacity, config, 0
        shapes = {"observations": [observation_size], "next_observations": [observation_size]}
        shapes |= {"actions": [action_size], "rewards": [2], "terminated": []}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.empty(capacity, *shape), persistent=False)

    def __len__(self) -> int:
        return min(self._added_count, self._capacity)

    def add_transitions(self, transitions: Transitions, rewards: Tensor) -> None:
        indices = (self._added_count + torch.arange(len(rewards), device=rewards.device)) % self._capacity
        for name, values in (transitions._asdict() | {"rewards": rewards}).items():
            self.get_buffer(name)[indices] = values
        self._added_count += len(rewards)

    def relabel_rewards(self, predict_rewards: Callable[[Transitions], Tensor]) -> None:
        """Replace all stored rewards with new predictions."""
        stored = Transitions(*(self.get_buffer(name)[: len(self)] for name in Transitions._fields))
        self.rewards[: len(self)] = predict_rewards(stored)

    def sample_indices(self, batch_count: int) -> Tensor:
        """Return random indices, shape (batch_count, batch_size). Each row starts with its recent transitions."""
        config, device = self._config, self.rewards.device
        recent_count = round(config.recent_share * config.batch_size)
        ages = [
            torch.randint(min(config.recent_decisions, len(self)), (batch_count, recent_count), device=device),
            torch.randint(len(self), (batch_count, config.batch_size - recent_count), device=device),
        ]
        return (self._added_count - 1 - torch.cat(ages, dim=1)) % self._capacity

    def get_batches(self, indices: Tensor, rewards: Tensor) -> ReplayBatch:
        """Return the transitions at `indices` with `rewards`. Both have shape (batch_count, batch_size)."""
        # `index_select` is faster than `storage[indices]`.
        observations, actions, next_observations, terminated = (
            self.get_buffer(name).index_select(0, indices.flatten()).unflatten(0, indices.shape)
            for name in Transitions._fields
        )
        return ReplayBatch(observations, actions, rewards, self._config.discount * (1 - terminated), next_observations)

    def get_extra_state(self) -> dict[str, Any]:
        # Without the clone, torch.save would write the full capacity for a view of the filled part.
        storage = {name: buffer[: len(self)].clone() for name, buffer in self.named_buffers()}
        return {"added_count": self._added_count, "storage": storage}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._added_count = state["added_count"]
        for name, rows in state["storage"].items():
            self.get_buffer(name)[: len(rows)] = rows
