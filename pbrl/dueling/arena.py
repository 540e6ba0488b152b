"""The duel loop, which rolls out a learner's policies in the true MDP and tracks their regret."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy  # Submodules are imported on first use, which keeps startup fast.

from pbrl.arrays import Floats, Integers
from pbrl.data.labels import Choice
from pbrl.dueling.algorithms.base import Duel, DuelingAlgorithm, DuelingSettings
from pbrl.dueling.algorithms.baselines import PosteriorSampling, RandomPairs
from pbrl.dueling.algorithms.constants import TheoryBounds
from pbrl.dueling.algorithms.lpbrl import KnownModelLPbRL, UnknownModelLPbRL
from pbrl.dueling.mdps.planning import POLICY_BATCH_SIZE, compute_optimal_score, compute_true_scores
from pbrl.dueling.mdps.tabular import MDP, MdpStructure
from pbrl.errors import InputError, make_unknown_name_error

type AlgorithmFactory = Callable[[MDP, DuelingSettings, np.random.Generator], DuelingAlgorithm]

ALGORITHMS: dict[str, AlgorithmFactory] = {
    "lpbrl": lambda mdp, settings, rng: KnownModelLPbRL(mdp.structure, mdp.transitions, settings, rng),
    "lpbrl-unknown": lambda mdp, settings, rng: UnknownModelLPbRL(mdp.structure, settings, rng),
    "dps": lambda mdp, settings, rng: PosteriorSampling(mdp.structure, rng),
    "random": lambda mdp, settings, rng: RandomPairs(mdp.structure, mdp.transitions, settings, rng),
}
_OUTCOME_BY_CHOICE = {Choice.FIRST: 1.0, Choice.SECOND: 0.0, Choice.TIE: 0.5}


def check_algorithm(algorithm: str, settings: DuelingSettings, structure: MdpStructure) -> None:
    """Raise `InputError` if `algorithm` is unknown, or cannot run in `settings.mode` on this MDP."""
    if algorithm not in ALGORITHMS:
        raise make_unknown_name_error("algorithm", algorithm, ALGORITHMS)
    if settings.mode == "theory":
        if not algorithm.startswith("lpbrl"):
            raise InputError(f"mode='theory' requires an LPbRL algorithm, but algorithm is {algorithm!r}.")
        TheoryBounds(structure, settings.policies)  # Raises if the constants would overflow.


@dataclass(frozen=True)
class Regret:
    """Cumulative score regret and preference regret, each of shape (rounds,)."""

    score: Floats
    preference: Floats


class Arena:
    """Runs the duels of one learner. The learner has no reference to the true `MDP`."""

    def __init__(self, mdp: MDP, algorithm: str, settings: DuelingSettings, seed: int) -> None:
        check_algorithm(algorithm, settings, mdp.structure)
        learner_rng, self._rng = np.random.default_rng(seed).spawn(2)
        self.learner = ALGORITHMS[algorithm](mdp, settings, learner_rng)
        self.mdp = mdp
        self.optimal_score = compute_optimal_score(mdp)
        self._pending_policies: list[Integers] = []
        self._suboptimality_gaps: list[Floats] = [np.empty(0)]

    def propose_duel(self) -> Duel:
        """Return the learner's next two policies, with one sampled trajectory of each."""
        proposal = self.learner.propose_policies()
        first, second = (self.mdp.sample_trajectory(policy, self._rng) for policy in proposal.policies)
        self.learner.record_trajectory(first)
        self.learner.record_trajectory(second)
        # Policies are scored in batches: scoring them per duel would dominate the run time.
        self._pending_policies.append(proposal.policies)
        if len(self._pending_policies) == POLICY_BATCH_SIZE:
            self._score_pending_policies()
        predicted_scores = self.learner.predict_score(first), self.learner.predict_score(second)
        return Duel(proposal, first, second, predicted_scores)

    def record_choice(self, duel: Duel, choice: Choice, count: int = 1) -> None:
        """Pass a label to the learner. Skips are ignored, and `count=-1` retracts an earlier label."""
        if choice != Choice.SKIP:
            self.learner.record_preference(duel, _OUTCOME_BY_CHOICE[choice], count)

    def compute_suboptimality(self, policies: Integers) -> Floats:
        """Return the optimal score minus each policy's expected score, (N, H, M, S) -> (N,)."""
        # Rounding error can put an optimal policy slightly above the optimum.
        return np.maximum(self.optimal_score - compute_true_scores(self.mdp, policies), 0.0)

    def compute_regret(self) -> Regret:
        """Return the regret against the best history-dependent policy, which includes the policy class's error."""
        self._score_pending_policies()
        gaps = np.concatenate(self._suboptimality_gaps).reshape(-1, 2)
        return Regret(gaps.mean(axis=1).cumsum(), (scipy.special.expit(gaps) - 0.5).mean(axis=1).cumsum())

    def _score_pending_policies(self) -> None:
        if self._pending_policies:
            self._suboptimality_gaps.append(self.compute_suboptimality(np.concatenate(self._pending_policies)))
            self._pending_policies.clear()
