"""Baselines for LPbRL: Dueling Posterior Sampling (DPS) and random pairs."""

import numpy as np
import scipy  # Submodules are imported on first use, which keeps startup fast.

from pbrl.arrays import Floats, Integers
from pbrl.dueling.algorithms.base import REFIT_GROWTH_FACTOR, Duel, DuelingAlgorithm, DuelingSettings, DuelProposal
from pbrl.dueling.algorithms.constants import PracticalBounds
from pbrl.dueling.algorithms.empirical_model import TransitionCounts
from pbrl.dueling.algorithms.estimator import WeightEstimator
from pbrl.dueling.algorithms.policy_class import PolicyClass
from pbrl.dueling.mdps.planning import plan_for_rewards, plan_for_weights
from pbrl.dueling.mdps.tabular import MdpStructure, Trajectory

# The values that Novoseller et al. use on RiverSwim.
DPS_NOISE_STD = 0.5
DPS_PRIOR_PRECISION = 0.1
DPS_PRIOR_COUNT = 1.0


class PosteriorSampling:
    """DPS (Novoseller et al., 2019), with Bayesian linear regression for a reward of each (state, action).

    It knows neither the transitions nor the features, and its policies are Markov.
    """

    candidate_count = None
    needs_labels = True

    def __init__(self, structure: MdpStructure, rng: np.random.Generator) -> None:
        self._structure, self._rng = structure, rng
        self._counts = TransitionCounts(structure)
        reward_count = structure.state_count * structure.action_count
        self._design = DPS_NOISE_STD**2 * DPS_PRIOR_PRECISION * np.eye(reward_count)
        self._response_sum = np.zeros(reward_count)
        self._mean_rewards: Floats = np.zeros(reward_count)

    def propose_policies(self) -> DuelProposal:
        cholesky, self._mean_rewards = self._compute_posterior()
        noise = self._rng.standard_normal((len(cholesky), 2))
        deviations = scipy.linalg.solve_triangular(cholesky.T, noise, check_finite=False).T
        rewards = self._mean_rewards + DPS_NOISE_STD * deviations
        models = np.stack([self._counts.sample_transitions(DPS_PRIOR_COUNT, self._rng) for _ in rewards])
        return DuelProposal(self._plan_policies(rewards, models))

    def record_trajectory(self, trajectory: Trajectory) -> None:
        self._counts.record_trajectory(trajectory)

    def record_preference(self, duel: Duel, first_wins: float, count: int) -> None:
        if first_wins == 0.5:
            return  # DPS drops ties.
        visit_difference = self._count_visits(duel.first) - self._count_visits(duel.second)
        self._design += np.outer(count * visit_difference, visit_difference)
        self._response_sum += count * (first_wins - 0.5) * visit_difference

    def predict_score(self, trajectory: Trajectory) -> float:
        # DPS regresses on the win probability minus 0.5, which near 0 is a quarter of the logit.
        return float(4 * self._count_visits(trajectory) @ self._mean_rewards)

    def get_best_policy(self) -> Integers:
        _, mean = self._compute_posterior()
        return self._plan_policies(mean[None], self._counts.estimate_transitions())[0]

    def _compute_posterior(self) -> tuple[Floats, Floats]:
        """Return the design matrix's lower Cholesky factor and the posterior mean rewards, (S * A,)."""
        cholesky = np.linalg.cholesky(self._design)
        return cholesky, scipy.linalg.cho_solve((cholesky, True), self._response_sum, check_finite=False)

    def _plan_policies(self, rewards: Floats, transitions: Floats) -> Integers:
        """Return the optimal Markov policy for each row of `rewards`, (N, S * A) -> (N, H, M, S)."""
        structure = self._structure
        no_memory = np.zeros((1, structure.state_count, structure.action_count), dtype=int)
        policies = plan_for_rewards(rewards.reshape(-1, *no_memory.shape), transitions, no_memory, structure.horizon)
        return np.broadcast_to(policies, (len(rewards), *structure.policy_shape))

    def _count_visits(self, trajectory: Trajectory) -> Floats:
        flat_indices = trajectory.states * self._structure.action_count + trajectory.actions
        return np.bincount(flat_indices, minlength=len(self._response_sum)).astype(float)


class RandomPairs(DuelingAlgorithm):
    """Samples both policies uniformly from the initial policy class of `lpbrl`, regardless of the labels."""

    def __init__(
        self, structure: MdpStructure, transitions: Floats, settings: DuelingSettings, rng: np.random.Generator
    ) -> None:
        self._structure, self._transitions, self._rng = structure, transitions, rng
        self._policies = PolicyClass.for_known_model(structure, transitions, settings.policies, rng).policies
        bounds = PracticalBounds(structure)
        self._estimator = WeightEstimator(
            structure.feature_dim, bounds.ridge, bounds.design_ridge, structure.weight_bound
        )
        self._weights: Floats = np.zeros(structure.feature_dim)
        self._round, self._next_refit_round = 0, 0.0

    @property
    def candidate_count(self) -> int:
        return len(self._policies)

    @property
    def needs_labels(self) -> bool:
        return self._round >= self._next_refit_round

    def propose_policies(self) -> DuelProposal:
        if self.needs_labels:
            self._weights = self._estimator.estimate_weights()
            self._next_refit_round = REFIT_GROWTH_FACTOR * self._round
        self._round += 1
        return DuelProposal(self._policies[self._rng.integers(self.candidate_count, size=2)])

    def record_preference(self, duel: Duel, first_wins: float, count: int) -> None:
        self._estimator.add_duel(duel.feature_difference, first_wins, count)

    def predict_score(self, trajectory: Trajectory) -> float:
        return float(trajectory.features @ self._weights)

    def get_best_policy(self) -> Integers:
        return plan_for_weights(self._structure, self._transitions, self._estimator.estimate_weights()[None])[0]
