"""The interface and settings that all dueling algorithms share."""

import math
from dataclasses import dataclass
from typing import Protocol

from pbrl.arrays import Floats, Integers
from pbrl.dueling.mdps.tabular import Trajectory
from pbrl.errors import InputError, make_unknown_name_error

MAX_POLICIES = 2_000
MODES = ("practical", "theory")
# Refitting only when the round count has grown by this factor keeps the total time linear.
REFIT_GROWTH_FACTOR = 1.05


@dataclass(frozen=True)
class DuelingSettings:
    """Algorithm settings. The field names are stored in a run's config."""

    mode: str = "practical"
    policies: int = 200
    """The size of the policy class, which is smaller if the MDP has fewer distinct policies."""
    width_scale: float = 1.0
    """The multiplier of LPbRL's confidence width."""
    bonus_scale: float = 1.0
    """The multiplier of LPbRL's bonus for error in the estimated transitions."""

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise make_unknown_name_error("mode", self.mode, MODES)
        if not 2 <= self.policies <= MAX_POLICIES:
            raise InputError(f"policies must be from 2 to {MAX_POLICIES:,}, not {self.policies}.")
        for name in ("width_scale", "bonus_scale"):
            if not 0 <= (scale := getattr(self, name)) < math.inf:
                raise InputError(f"{name} must be a finite number of 0 or more, not {scale}.")


@dataclass(frozen=True)
class DuelProposal:
    policies: Integers
    """The two policies, (2, H, M, S)."""
    expected_feature_difference: Floats | None = None
    """The first policy's expected features minus the second's under the learner's model, (d,). Set only by LPbRL."""


@dataclass(frozen=True)
class Duel:
    proposal: DuelProposal
    first: Trajectory
    second: Trajectory
    predicted_scores: tuple[float, float]
    """The learner's predicted score of each trajectory, before the label."""

    @property
    def feature_difference(self) -> Floats:
        return self.first.features - self.second.features


class DuelingAlgorithm(Protocol):
    """A dueling learner. Any number of duels may be pending, and their labels may arrive in any order."""

    def propose_policies(self) -> DuelProposal: ...

    def record_trajectory(self, trajectory: Trajectory) -> None:
        """Update the transition model, which needs no label. By default, do nothing: the transitions are known."""
        return

    def record_preference(self, duel: Duel, first_wins: float, count: int) -> None:
        """Record a label. `first_wins` is 1, 0, or 0.5 for a tie, and `count=-1` retracts the label."""

    def predict_score(self, trajectory: Trajectory) -> float:
        """Return the trajectory's score under the estimate that the latest proposal used."""

    def get_best_policy(self) -> Integers:
        """Return the best policy given all labels so far, (H, M, S), without side effects."""

    @property
    def needs_labels(self) -> bool:
        """Whether the next proposal would use new labels. While False, delaying labels has no effect."""

    @property
    def candidate_count(self) -> int | None:
        """The number of candidate policies, or None if the algorithm has no candidate set."""
