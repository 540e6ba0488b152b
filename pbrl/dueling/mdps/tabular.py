"""A finite-horizon MDP, split into the structure that learners know and the parameters that they estimate.

A trajectory's features need not be a sum over its states and actions. They are a sum over
(memory, state, action), where the memory is a finite summary of the history, such as "has the key".
A policy is a table of actions, (H, M, S), so it depends on history through that memory.
"""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pbrl.arrays import Floats, Integers


@dataclass(frozen=True)
class Trajectory:
    """`states` (H,), `actions` (H,) and each step's contribution to the features, `step_features` (H, d)."""

    states: Integers
    actions: Integers
    step_features: Floats

    @cached_property
    def features(self) -> Floats:
        return self.step_features.sum(axis=0)

    def has_same_steps(self, other: "Trajectory") -> bool:
        return np.array_equal(self.states, other.states) and np.array_equal(self.actions, other.actions)


@dataclass(frozen=True)
class MdpStructure:
    """The part of an MDP that every learner knows, which excludes the transitions and the true weights."""

    horizon: int
    start: Floats
    """The distribution of the first state, (S,). The initial memory state is 0."""
    next_memory: Integers
    """The memory state after each step, (M, S, A)."""
    step_features: Floats
    """Each step's contribution to the features, (M, S, A, d)."""
    weight_bound: float
    """The paper's W: an upper bound on the norm of the true weights."""

    @property
    def state_count(self) -> int:
        return self.next_memory.shape[1]

    @property
    def action_count(self) -> int:
        return self.next_memory.shape[2]

    @property
    def feature_dim(self) -> int:
        return self.step_features.shape[-1]

    @property
    def policy_shape(self) -> tuple[int, ...]:
        return (self.horizon, *self.next_memory.shape[:2])

    @cached_property
    def feature_bound(self) -> float:
        """The paper's B, a bound on the feature norm. It holds for any state sequence, so it reveals no transitions."""
        signed_features = np.concatenate([self.step_features, -self.step_features], axis=-1)
        max_sums = np.zeros((len(signed_features), signed_features.shape[-1]))
        for _ in range(self.horizon):
            max_sums = (signed_features + max_sums[self.next_memory]).max(axis=(1, 2))
        return float(np.linalg.norm(max_sums[0].reshape(2, -1).max(axis=0)))

    def build_trajectory(self, states: Integers, actions: Integers) -> Trajectory:
        memories = [0]
        for state, action in zip(states[:-1].tolist(), actions[:-1].tolist(), strict=True):
            memories.append(self.next_memory.item(memories[-1], state, action))
        return Trajectory(states, actions, self.step_features[memories, states, actions])


@dataclass(frozen=True)
class MDP:
    structure: MdpStructure
    transitions: Floats
    """The transition probabilities, (S, A, S)."""
    weights: Floats
    """The true weights, (d,). A trajectory's score, in logits, is their dot product with its features."""

    def compute_score(self, trajectory: Trajectory) -> float:
        return float(trajectory.features @ self.weights)

    def sample_trajectory(self, policy: Integers, rng: np.random.Generator) -> Trajectory:
        cdf, transition_cdfs = self._cdfs
        memory = 0
        states, actions = [], []
        for step, sample in enumerate(rng.random(self.structure.horizon).tolist()):
            state = bisect_right(cdf, sample)
            action = policy.item(step, memory, state)
            states.append(state)
            actions.append(action)
            cdf = transition_cdfs[state][action]
            memory = self.structure.next_memory.item(memory, state, action)
        return self.structure.build_trajectory(np.array(states), np.array(actions))

    @cached_property
    def _cdfs(self) -> tuple[list[float], list[list[list[float]]]]:
        """The start and transition CDFs as lists: bisecting a list is many times faster than `rng.choice`."""
        start, transitions = np.cumsum(self.structure.start), np.cumsum(self.transitions, axis=-1)
        # Dividing makes each row end at exactly 1, so that no sample is out of range.
        return (start / start[-1]).tolist(), (transitions / transitions[..., -1:]).tolist()
