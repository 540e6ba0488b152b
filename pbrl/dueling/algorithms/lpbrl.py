"""LPbRL: keep the policies that may be optimal, and duel the two with the most uncertain score difference."""

from abc import abstractmethod
from functools import partial

import numpy as np

from pbrl.arrays import Floats, Integers
from pbrl.dueling.algorithms.base import REFIT_GROWTH_FACTOR, Duel, DuelingAlgorithm, DuelingSettings, DuelProposal
from pbrl.dueling.algorithms.candidates import select_candidates, select_most_uncertain_pair, whiten_features
from pbrl.dueling.algorithms.constants import PracticalBounds, TheoryBounds
from pbrl.dueling.algorithms.empirical_model import TransitionCounts
from pbrl.dueling.algorithms.estimator import WeightEstimator
from pbrl.dueling.algorithms.policy_class import PolicyClass, sample_policies
from pbrl.dueling.mdps.planning import plan_for_weights
from pbrl.dueling.mdps.tabular import MdpStructure, Trajectory

# The practical mode also refits early, once the design matrix's determinant has grown by about this fraction.
# Otherwise a poor policy that re-enters the candidate set would be proposed long after labels had eliminated it.
MAX_DESIGN_GAIN = 0.25
# With unknown transitions, the policy class is resampled when the round count has grown by this factor.
RESAMPLE_GROWTH_FACTOR = 1.5


class LPbRL(DuelingAlgorithm):
    """The base of the paper's two algorithms, which differ in the transition model and the bonuses for its error."""

    policy_class: PolicyClass

    def __init__(self, structure: MdpStructure, settings: DuelingSettings) -> None:
        self._structure, self._settings = structure, settings
        self._is_practical = settings.mode == "practical"
        bounds = PracticalBounds(structure) if self._is_practical else TheoryBounds(structure, settings.policies)
        self._bounds = bounds
        self._estimator = WeightEstimator(
            structure.feature_dim, bounds.ridge, bounds.design_ridge, structure.weight_bound
        )
        # Only labelled duels may eliminate a policy, but pending and skipped duels must affect pair selection too,
        # or the same pair would be proposed again. With immediate labels, this is the paper's design matrix.
        self._labelled_design = bounds.design_ridge * np.eye(structure.feature_dim)
        self._pending_design = np.zeros_like(self._labelled_design)
        self._pending_count = 0
        self._pairing_design: Floats = self._labelled_design.copy()
        self._weights: Floats = np.zeros(structure.feature_dim)
        self._round = 0
        self._next_refit_round = self._design_gain = 0.0
        self.candidate_indices: Integers = np.arange(0)

    @property
    def candidate_count(self) -> int:
        return len(self.candidate_indices)

    @property
    def needs_labels(self) -> bool:
        return not self._is_practical or self._round >= self._next_refit_round or self._design_gain > MAX_DESIGN_GAIN

    def propose_policies(self) -> DuelProposal:
        is_refit_due = self.needs_labels
        self._round += 1
        if is_refit_due:
            self._refit_weights()
        pair = self._select_pair()
        first, second = self.policy_class.features[pair]
        difference = first - second
        self._design_gain += float(np.sum(whiten_features(difference, self._pairing_design) ** 2))
        design_update = np.outer(difference, difference)
        self._pending_design += design_update
        self._pending_count += 1
        self._pairing_design += design_update
        return DuelProposal(self.policy_class.policies[pair], difference)

    def record_preference(self, duel: Duel, first_wins: float, count: int) -> None:
        difference = duel.proposal.expected_feature_difference
        assert difference is not None
        design_update = count * np.outer(difference, difference)
        self._labelled_design += design_update
        self._pending_design -= design_update
        self._pending_count -= count
        if not self._pending_count:  # Residual rounding error would break ties differently for delayed labels.
            self._pending_design.fill(0)
        self._estimator.add_duel(duel.feature_difference, first_wins, count)

    def predict_score(self, trajectory: Trajectory) -> float:
        return float(trajectory.features @ self._weights)

    def get_best_policy(self) -> Integers:
        return self._plan_policy(self._estimator.estimate_weights())[0]

    def _refit_weights(self) -> None:
        """Re-estimate the weights, then update the policy class and the candidate set."""
        self._weights = weights = self._estimator.estimate_weights()
        self._update_policy_class(weights)
        # The paper's matrix adds a duel's expected feature difference, even if its outcome was nearly certain or its
        # trajectories were alike. That is safe only with the paper's width: a narrow one permanently prunes the best.
        design = self._estimator.compute_information_matrix(weights) if self._is_practical else self._labelled_design
        width, bonuses = self._compute_width(), self._compute_pruning_bonuses()
        self.candidate_indices = select_candidates(self.policy_class.features, weights, design, width, bonuses)
        self._pairing_design = design + self._pending_design
        self._next_refit_round, self._design_gain = REFIT_GROWTH_FACTOR * (self._round - 1), 0.0

    def _select_uncertain_pair(self, bonuses: Floats) -> Integers:
        """Return two indices into the policy class. `bonuses` has one value per candidate."""
        indices, features = self.candidate_indices, self.policy_class.features
        pair = select_most_uncertain_pair(features[indices], self._pairing_design, self._compute_width(), bonuses)
        return indices[pair]

    def _plan_policy(self, weights: Floats) -> Integers:
        return plan_for_weights(self._structure, self._get_transitions(), weights[None])

    def _evaluate_policies(self, policies: Integers) -> PolicyClass:
        return PolicyClass.from_policies(self._structure, self._get_transitions(), policies)

    @abstractmethod
    def _get_transitions(self) -> Floats: ...

    @abstractmethod
    def _update_policy_class(self, weights: Floats) -> None: ...

    @abstractmethod
    def _compute_width(self) -> float: ...

    @abstractmethod
    def _compute_pruning_bonuses(self) -> Floats: ...

    @abstractmethod
    def _select_pair(self) -> Integers: ...


class KnownModelLPbRL(LPbRL):
    """The paper's Algorithm 1."""

    def __init__(
        self, structure: MdpStructure, transitions: Floats, settings: DuelingSettings, rng: np.random.Generator
    ) -> None:
        super().__init__(structure, settings)
        self._known_transitions = transitions
        self.policy_class = PolicyClass.for_known_model(structure, transitions, settings.policies, rng)

    def _get_transitions(self) -> Floats:
        return self._known_transitions

    def _update_policy_class(self, weights: Floats) -> None:
        # A class fixed in advance may miss the optimum, which would add regret in every round.
        if self._is_practical:
            self.policy_class = (self.policy_class + self._evaluate_policies(self._plan_policy(weights))).deduplicate()

    def _compute_width(self) -> float:
        return self._settings.width_scale * self._bounds.compute_width(self._round)

    def _compute_pruning_bonuses(self) -> Floats:
        return np.zeros(len(self.policy_class.policies))

    def _select_pair(self) -> Integers:
        return self._select_uncertain_pair(np.zeros(self.candidate_count))


class UnknownModelLPbRL(LPbRL):
    """The paper's Algorithm 2. It has no access to the transitions, so it plans on sampled models."""

    def __init__(self, structure: MdpStructure, settings: DuelingSettings, rng: np.random.Generator) -> None:
        super().__init__(structure, settings)
        self._rng = rng
        self._counts = TransitionCounts(structure)
        self._squared_bonus_sum = 0.0
        self._next_resample_round = 2.0
        self.policy_class = self._evaluate_policies(self._sample_policies()[: settings.policies])

    def record_trajectory(self, trajectory: Trajectory) -> None:
        self._counts.record_trajectory(trajectory)

    def _get_transitions(self) -> Floats:
        return self._counts.estimate_transitions()

    def _update_policy_class(self, weights: Floats) -> None:
        if self._is_practical and self._round >= self._next_resample_round:
            self._next_resample_round = RESAMPLE_GROWTH_FACTOR * self._round
            sampled = self._evaluate_policies(self._sample_policies())
            self.policy_class = sampled.deduplicate(self._settings.policies, by_visits=True)
        else:
            self.policy_class = self._evaluate_policies(self.policy_class.policies)
        if self._is_practical:
            greedy = self._evaluate_policies(self._plan_policy(weights))
            self.policy_class = (self.policy_class + greedy).deduplicate(by_visits=True)

    def _sample_policies(self) -> Integers:
        # A total prior count of 1 per row gives sparse, varied models, and a few observations outweigh it.
        prior_count = 1 / self._structure.state_count
        sample_transitions = partial(self._counts.sample_transitions, prior_count, self._rng)
        return sample_policies(self._structure, sample_transitions, self._settings.policies, self._rng)

    def _compute_width(self) -> float:
        width = self._bounds.compute_width_with_model_error(self._round, self._squared_bonus_sum)
        return self._settings.width_scale * width

    def _compute_step_bonuses(self) -> Floats:
        return self._settings.bonus_scale * self._bounds.compute_step_bonuses(self._counts.count_visits(), self._round)

    def _compute_pruning_bonuses(self) -> Floats:
        pruning_bonuses, _, _ = self._compute_step_bonuses()
        return self.policy_class.visits @ pruning_bonuses

    def _select_pair(self) -> Integers:
        _, pairing_bonuses, width_bonuses = self._compute_step_bonuses()
        visits = self.policy_class.visits
        pair = self._select_uncertain_pair((visits @ pairing_bonuses)[self.candidate_indices])
        pair_bonuses = visits[pair] @ width_bonuses
        self._squared_bonus_sum += pair_bonuses @ pair_bonuses
        return pair
