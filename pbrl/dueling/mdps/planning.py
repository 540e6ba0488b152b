"""Exact dynamic programming over (step, memory, state), for many policies or rewards at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # Submodules are imported on first use, which keeps startup fast.

from pbrl.arrays import Floats, Integers
from pbrl.dueling.mdps.tabular import MDP, MdpStructure

# Batching bounds memory use and keeps the arrays in the CPU cache.
POLICY_BATCH_SIZE = 128


def plan_for_rewards(rewards: Floats, transitions: Floats, next_memory: Integers, horizon: int) -> Integers:
    """Return the optimal policy for each of N rewards, (N, M, S, A) -> (N, H, M, S), by backward induction.

    `transitions` is one model for all rewards, (S, A, S), or one for each, (N, S, A, S).
    """
    count, memory_count, state_count, action_count = rewards.shape
    backup_matrix = transitions.reshape(*transitions.shape[:-3], -1, state_count).swapaxes(-1, -2)
    successors = _compute_successor_indices(next_memory)
    policies = np.empty((count, horizon, memory_count, state_count), dtype=np.uint8)
    values = np.zeros((count, memory_count, state_count))
    action_offsets = np.arange(values.size).reshape(values.shape) * action_count
    for step in reversed(range(horizon)):
        action_values = rewards + (values @ backup_matrix).reshape(count, -1).take(successors, axis=1)
        policies[:, step] = best_actions = action_values.argmax(axis=-1)
        values = action_values.take(action_offsets + best_actions)
    return policies


def plan_for_weights(structure: MdpStructure, transitions: Floats, weights: Floats) -> Integers:
    """Return the optimal history-dependent policy for each row of `weights`, (N, d) -> (N, H, M, S)."""
    rewards = np.tensordot(weights, structure.step_features, axes=(1, 3))
    return plan_for_rewards(rewards, transitions, structure.next_memory, structure.horizon)


def compute_occupancies(structure: MdpStructure, transitions: Floats, policies: Integers) -> Iterator[Floats]:
    """Yield, for each step, each policy's probability of every (memory, state, action), (N, M, S, A)."""
    count, _, memory_count, state_count = policies.shape
    successors = _compute_successor_indices(structure.next_memory).ravel()
    size = len(successors)
    memory_update = scipy.sparse.csr_array((np.ones(size), (successors, np.arange(size))), shape=(size, size))
    mass = np.zeros((count, memory_count, state_count))
    mass[:, 0] = structure.start
    action_offsets = np.arange(mass.size).reshape(mass.shape) * structure.action_count
    for step in range(structure.horizon):
        occupancy = np.zeros((*mass.shape, structure.action_count))
        occupancy.put(action_offsets + policies[:, step], mass)
        yield occupancy
        updated_mass = (memory_update @ occupancy.reshape(count, size).T).T.reshape(count * memory_count, -1)
        mass = (updated_mass @ transitions.reshape(-1, state_count)).reshape(mass.shape)


class PolicyExpectations(NamedTuple):
    features: Floats
    """Each policy's expected trajectory features, (N, d)."""
    visits: Floats
    """Its expected number of transitions from each (state, action), (N, S * A). The last step has no transition."""


def compute_expectations(structure: MdpStructure, transitions: Floats, policies: Integers) -> PolicyExpectations:
    features, visits = [], []
    for start in range(0, len(policies), POLICY_BATCH_SIZE):
        batch = policies[start : start + POLICY_BATCH_SIZE]
        total = np.zeros((len(batch), *structure.next_memory.shape))
        for occupancy in compute_occupancies(structure, transitions, batch):
            total += occupancy
        features.append(np.tensordot(total, structure.step_features, axes=3))
        visits.append((total - occupancy).sum(axis=1).reshape(len(batch), -1))
    return PolicyExpectations(np.concatenate(features), np.concatenate(visits))


def compute_true_scores(mdp: MDP, policies: Integers) -> Floats:
    """Return each policy's expected score under the true MDP, (N, H, M, S) -> (N,)."""
    return compute_expectations(mdp.structure, mdp.transitions, policies).features @ mdp.weights


def compute_optimal_score(mdp: MDP) -> float:
    """Return the expected score of the optimal history-dependent policy."""
    return compute_true_scores(mdp, plan_for_weights(mdp.structure, mdp.transitions, mdp.weights[None])).item()


def _compute_successor_indices(next_memory: Integers) -> Integers:
    """Return the flat index of (next memory, state, action) for each (memory, state, action)."""
    _, state_count, action_count = next_memory.shape
    return next_memory * (state_count * action_count) + np.arange(state_count * action_count).reshape(state_count, -1)
