"""A finite approximation of the class of all history-dependent policies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pbrl.arrays import Floats, Integers
from pbrl.dueling.mdps.planning import compute_expectations, plan_for_weights
from pbrl.dueling.mdps.tabular import MdpStructure

DIRECTIONS_PER_MODEL = 25
"""The number of random weight vectors that share one sampled transition model."""


def sample_policies(
    structure: MdpStructure, sample_transitions: Callable[[], Floats], count: int, rng: np.random.Generator
) -> Integers:
    """Return the optimal policies for `count` random weight vectors, then `count` stationary Markov policies.

    The random Markov policies come last, so that after truncation they only replace duplicate optimal policies.
    """
    directions = rng.standard_normal((count, structure.feature_dim))
    optimal_policies = [
        plan_for_weights(structure, sample_transitions(), directions[start : start + DIRECTIONS_PER_MODEL])
        for start in range(0, count, DIRECTIONS_PER_MODEL)
    ]
    markov_policies = rng.integers(structure.action_count, size=(count, 1, 1, structure.state_count), dtype=np.uint8)
    return np.concatenate([*optimal_policies, np.broadcast_to(markov_policies, (count, *structure.policy_shape))])


@dataclass(frozen=True)
class PolicyClass:
    """N policies, (N, H, M, S), with their `PolicyExpectations` under one transition model."""

    policies: Integers
    features: Floats
    visits: Floats

    @classmethod
    def from_policies(cls, structure: MdpStructure, transitions: Floats, policies: Integers) -> Self:
        return cls(policies, *compute_expectations(structure, transitions, policies))

    @classmethod
    def for_known_model(
        cls, structure: MdpStructure, transitions: Floats, count: int, rng: np.random.Generator
    ) -> "PolicyClass":
        """Sample a class of at most `count` policies with distinct expected features."""
        policies = sample_policies(structure, lambda: transitions, count, rng)
        return cls.from_policies(structure, transitions, policies).deduplicate(limit=count)

    def __add__(self, other: Self) -> "PolicyClass":
        return PolicyClass(
            np.concatenate([self.policies, other.policies]),
            np.concatenate([self.features, other.features]),
            np.concatenate([self.visits, other.visits]),
        )

    def deduplicate(self, limit: int | None = None, *, by_visits: bool = False) -> "PolicyClass":
        """Return the first policy of each group with equal features, up to `limit` policies if it is not None.

        With `by_visits`, a group must also have equal visit counts, on which the bonuses depend.
        """
        keys = np.hstack([self.features, self.visits]) if by_visits else self.features
        scale = np.abs(keys).max(axis=0) + np.finfo(float).tiny
        first_index_by_key: dict[bytes, int] = {}
        for index, rounded in enumerate(np.rint(keys / scale * 1e9).astype(np.int64)):
            first_index_by_key.setdefault(rounded.tobytes(), index)
        indices = list(first_index_by_key.values())[:limit]
        return PolicyClass(self.policies[indices], self.features[indices], self.visits[indices])
