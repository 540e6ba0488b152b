"""LPbRL's confidence bounds: the paper's constants, and practical ones that lack its guarantee.

Failure probabilities are passed as logarithms, because the paper's are too small for a float.
"""

import math

import numpy as np

from pbrl.arrays import Floats
from pbrl.dueling.mdps.tabular import MdpStructure
from pbrl.errors import InputError

DELTA = 0.05
MAX_THEORY_LOGIT = 150

# Chosen by `benchmarks/dueling_regret.py tune`, on MDPs that no reported benchmark uses.
PRACTICAL_WIDTH_COEFFICIENT = 1.5
PRACTICAL_BONUS_COEFFICIENT = 1.0


class PracticalBounds:
    """Tuned constants, with the interface of `TheoryBounds`.

    The prior's scale is the weight bound, and a width of 2 is one standard error.
    """

    def __init__(self, structure: MdpStructure) -> None:
        self.ridge = structure.feature_dim / structure.weight_bound**2
        self.design_ridge = 4 * self.ridge
        self._horizon = structure.horizon

    def compute_width(self, round_count: int) -> float:
        return PRACTICAL_WIDTH_COEFFICIENT * math.sqrt(math.log(1 + round_count))

    def compute_width_with_model_error(self, round_count: int, squared_bonus_sum: float) -> float:
        return self.compute_width(round_count)

    def compute_step_bonuses(self, counts: Floats, round_count: int) -> Floats:
        return np.tile(PRACTICAL_BONUS_COEFFICIENT / np.sqrt(self._horizon * np.maximum(counts, 1)), (3, 1))


class TheoryBounds:
    """The constants that the paper's proofs need, for a class of `policy_count` policies.

    `ridge` is the paper's lambda. `design_ridge` is kappa times lambda, the initial diagonal of the design matrices.
    """

    def __init__(self, structure: MdpStructure, policy_count: int) -> None:
        self._structure, self._policy_count = structure, policy_count
        self._logit_bound = structure.weight_bound * structure.feature_bound
        if self._logit_bound > MAX_THEORY_LOGIT:
            raise InputError(
                f"The MDP's score bound is {self._logit_bound:.4g}, but the constants of mode='theory' overflow "
                f"above {MAX_THEORY_LOGIT}. Scale the weights down, or use mode='practical'."
            )
        # The feature difference of two trajectories can reach 2B, whereas the paper assumes B.
        self.kappa = compute_kappa(2 * self._logit_bound)
        self.design_ridge = structure.feature_bound
        # B / kappa can be too small to keep the fit from being singular in floating point.
        self.ridge = max(self.design_ridge / self.kappa, 1e-6)

    def compute_width(self, round_count: int) -> float:
        """Return the paper's gamma for known transitions."""
        # The paper's listing has 2 kappa beta, but its proof that the best policy remains a candidate needs 4.
        radius = compute_beta(self._structure, round_count, self.ridge, self.design_ridge)
        return 4 * self.kappa * radius + compute_alpha(self._structure, round_count)

    def compute_width_with_model_error(self, round_count: int, squared_bonus_sum: float) -> float:
        """Return gamma for unknown transitions. `squared_bonus_sum` is over all policies proposed so far."""
        return math.sqrt(2) * self.compute_width(round_count) + 1 / round_count + 2 * math.sqrt(squared_bonus_sum)

    def compute_step_bonuses(self, counts: Floats, round_count: int) -> Floats:
        """Return the paper's xi, (3, S * A). The rows are for pruning, pair selection and `squared_bonus_sum`."""
        structure = self._structure
        inverse_mesh = round_count**2 * self.design_ridge + 4 * structure.feature_bound**2 * round_count**3
        log_cover = structure.feature_dim * math.log((1 + 4 * structure.weight_bound) * inverse_mesh)
        log_width_events = max(log_cover, 0.0) + math.log(8 * round_count**3 * self._policy_count)
        log_event_counts = [math.log(2 * self._policy_count), 0.0, log_width_events]
        return np.stack([compute_xi(structure, counts, math.log(DELTA) - value) for value in log_event_counts])


def compute_kappa(logit_bound: float) -> float:
    """Return the inverse of the logistic function's minimum slope on [-logit_bound, logit_bound]."""
    return 2 + 2 * math.cosh(logit_bound)


def compute_beta(structure: MdpStructure, round_count: int, ridge: float, design_ridge: float) -> float:
    """Return the paper's beta, the radius of the confidence set for the weights."""
    dimension = structure.feature_dim
    log_growth = math.log1p(round_count * structure.feature_bound / (design_ridge * dimension))
    return math.sqrt(ridge) * structure.weight_bound + math.sqrt(2 * dimension * log_growth - math.log(DELTA))


def compute_alpha(structure: MdpStructure, round_count: int) -> float:
    """Return the paper's alpha, the term for the deviation of sampled features from expected features."""
    deviation = math.sqrt(structure.feature_dim * math.log(round_count * (1 + 2 * round_count) / DELTA))
    return 20 * structure.feature_bound * structure.weight_bound * deviation


def compute_xi(structure: MdpStructure, counts: Floats, log_delta: float) -> Floats:
    """Return the paper's xi, the bonus for transition error, for each visit count in `counts`."""
    eta = 2 * structure.weight_bound * structure.feature_bound
    # The formula is undefined below two visits. At two it equals its cap, which is also correct for fewer.
    visits = np.maximum(counts, 2)
    log_trajectories = structure.horizon * math.log(structure.state_count * structure.action_count)
    log_terms = log_trajectories + np.log(6 * np.log(visits)) - log_delta
    return np.minimum(2 * eta, 4 * eta * np.sqrt(log_terms / visits))
