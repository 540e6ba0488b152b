"""The transition model that is estimated from observed trajectories."""

import numpy as np

from pbrl.arrays import Floats
from pbrl.dueling.mdps.tabular import MdpStructure, Trajectory


class TransitionCounts:
    def __init__(self, structure: MdpStructure) -> None:
        self._counts = np.zeros((structure.state_count, structure.action_count, structure.state_count))

    def record_trajectory(self, trajectory: Trajectory) -> None:
        np.add.at(self._counts, (trajectory.states[:-1], trajectory.actions[:-1], trajectory.states[1:]), 1)

    def count_visits(self) -> Floats:
        """Return the number of transitions from each (state, action), (S * A,)."""
        return self._counts.sum(axis=-1).ravel()

    def estimate_transitions(self) -> Floats:
        """Return the observed transition frequencies, uniform for unvisited rows, (S, A, S)."""
        return _normalize_rows(self._counts + ~self._counts.any(axis=-1, keepdims=True))

    def sample_transitions(self, prior_count: float, rng: np.random.Generator) -> Floats:
        """Sample transitions from the Dirichlet posterior, (S, A, S)."""
        # With a small prior count, a whole row of draws can underflow to 0.
        return _normalize_rows(rng.standard_gamma(self._counts + prior_count) + np.finfo(float).tiny)


def _normalize_rows(weights: Floats) -> Floats:
    return weights / weights.sum(axis=-1, keepdims=True)
