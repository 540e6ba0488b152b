"""The oracle and B-Pref's five irrational teachers: stochastic, mistake, skip, equal and myopic."""

import math
from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Floats
from pbrl.data.labels import Choice, choose_by_score, flip_choices
from pbrl.episodes import Segment
from pbrl.errors import InputError
from pbrl.pairs import Pairs
from teachers.simulated.base import SimulatedLabels, SimulatedTeacher, TeacherContext
from teachers.spec import TeacherSpec


@dataclass
class BPrefTeacher(SimulatedTeacher):
    """B-Pref's parameterized teacher. The default parameters give the oracle."""

    rng: np.random.Generator
    rationality: float = math.inf
    discount: float = 1.0
    mistake_rate: float = 0.0
    skip_threshold: float = 0.0
    """Skip a pair if neither return exceeds this fraction of the typical segment return."""
    equal_threshold: float = 0.0
    """Label a tie if the returns differ by less than this fraction of the typical segment return."""

    def label_pairs(self, pairs: Pairs) -> SimulatedLabels:
        first, second = self._compute_discounted_returns(pairs)
        if math.isfinite(self.rationality):
            # With logistic noise, P(first wins) = sigmoid(rationality * return difference).
            first, second = self.rationality * (first - second), self.rng.logistic(size=len(pairs))
        choices = flip_choices(choose_by_score(first, second), self.rng.random(len(pairs)) < self.mistake_rate)

        true_returns = np.stack([pairs.return_first, pairs.return_second])
        typical_return = true_returns.mean() if pairs.typical_return is None else pairs.typical_return
        is_tie = np.ptp(true_returns, axis=0) < self.equal_threshold * abs(typical_return)
        min_return = self.skip_threshold * typical_return
        is_skipped = (min_return > 0) & (true_returns.max(axis=0) <= min_return)
        return SimulatedLabels(np.select([is_skipped, is_tie], [Choice.SKIP, Choice.TIE], choices))

    def _compute_discounted_returns(self, pairs: Pairs) -> tuple[Floats, Floats]:
        if self.discount == 1:
            return pairs.return_first, pairs.return_second
        first, second = pairs.segments()
        return np.array(list(map(self._discount_rewards, first))), np.array(list(map(self._discount_rewards, second)))

    def _discount_rewards(self, segment: Segment) -> float:
        """Return the sum of the segment's rewards, discounted backward: the last step has weight 1."""
        if (rewards := segment.rewards) is None:
            raise InputError("The myopic teacher needs per-step rewards, but these segments have none.")
        return float(rewards[::-1] @ self.discount ** np.arange(len(rewards)))


_FIELD_BY_KIND = {
    "uniform": "mistake_rate",
    "mistake": "mistake_rate",
    "stochastic": "rationality",
    "skip": "skip_threshold",
    "equal": "equal_threshold",
    "myopic": "discount",
}


def make_teacher(spec: TeacherSpec, context: TeacherContext) -> BPrefTeacher:
    field = _FIELD_BY_KIND.get(spec.kind)
    return BPrefTeacher(context.rng, **({field: spec.value} if field else {}))
