"""The verdict on whether a teacher's errors depend on features, and on which."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from pbrl.stats.curves import RETURN_GAP
from pbrl.stats.pair_errors import PairErrors
from pbrl.stats.score_test import MIN_SAMPLE_SIZE, ConditionalScoreTest, FeatureEffect

SIGNIFICANCE_LEVEL = 0.04
"""The family-wise false positive rate of a "feature-dependent" verdict, over all features."""

PREDICTED_GAP = "predicted_gap"
TIME = "time"
TIME_IN_SESSION = "time_in_session"

MIN_ERRORS = 10
MIN_PAIRS_FOR_NULL_RESULT = 300
MIN_ERRORS_FOR_NULL_RESULT = 30
# A larger sample would only detect negligible effects.
_MAX_PAIRS = 200_000
_MAX_EFFECTS = 5
_SECONDARY_SIGNIFICANCE_LEVEL = 0.01
_DRIFT_BY_DIRECTION = {"none": "none", "high": "rising", "low": "falling"}


class VerdictReason(StrEnum):
    """The reason for a verdict."""

    EFFECT = "effect"
    NO_EFFECT = "no_effect"
    NO_ERRORS = "no_errors"
    NO_REFERENCE = "no_reference"
    NO_FEATURES = "no_features"
    TOO_FEW_LABELS = "too_few_labels"
    WEAK_REFERENCE = "weak_reference"


@dataclass(frozen=True)
class DependenceVerdict:
    """The results of the tests on one teacher. `close_calls`, `drift` and `fatigue` are None if not testable."""

    reason: VerdictReason
    effects: dict[str, FeatureEffect] = field(default_factory=dict)
    """The features on which disagreement with the reference depends, strongest first."""
    tested: list[str] = field(default_factory=list)
    close_calls: bool | None = None
    """Whether errors are more frequent at small return gaps, as they are for most teachers."""
    drift: str | None = None
    """The error rate's trend over time, controlling for other effects: `rising`, `falling`, `uneven` or `none`."""
    fatigue: bool | None = None
    """Whether the error rate rises within a labelling session."""

    @property
    def feature_dependent(self) -> bool | None:
        """Whether errors depend on a feature. None if the result is inconclusive."""
        by_reason = {VerdictReason.EFFECT: True, VerdictReason.NO_EFFECT: False, VerdictReason.NO_ERRORS: False}
        return by_reason.get(self.reason)

    @property
    def drivers(self) -> list[str]:
        """The features with an effect that is confirmed against true returns."""
        return list(self.effects) if self.feature_dependent else []

    @property
    def leads(self) -> list[str]:
        """The features with an unconfirmed effect, which the reference's own errors could cause."""
        return [] if self.feature_dependent else list(self.effects)


def compute_verdict(pairs: PairErrors, feature_names: list[str], is_true_return: bool) -> DependenceVerdict:
    """Test each feature, controlling for the return gap. `is_true_return` says whether the reference is exact."""
    if len(pairs) > _MAX_PAIRS:
        pairs = pairs[np.random.default_rng(0).choice(len(pairs), _MAX_PAIRS, replace=False)]
    error_rates, columns = pairs.error_rates, pairs.columns
    minority_count = min(error_rates.sum(), (1 - error_rates).sum())
    if is_true_return and len(pairs) >= MIN_PAIRS_FOR_NULL_RESULT and not error_rates.any():
        return DependenceVerdict(VerdictReason.NO_ERRORS)
    if len(pairs) < MIN_SAMPLE_SIZE or minority_count < MIN_ERRORS:
        return DependenceVerdict(VerdictReason.TOO_FEW_LABELS)

    gap_controls = [name for name in (RETURN_GAP, PREDICTED_GAP) if name in columns][:1]
    effects, tested = _select_effects(pairs, gap_controls, feature_names, SIGNIFICANCE_LEVEL)
    has_enough_pairs = any(np.isfinite(columns[name]).sum() >= MIN_PAIRS_FOR_NULL_RESULT for name in tested)
    if not tested:
        reason = VerdictReason.NO_FEATURES
    elif not is_true_return:
        reason = VerdictReason.WEAK_REFERENCE
    elif effects:
        reason = VerdictReason.EFFECT
    elif has_enough_pairs and minority_count >= MIN_ERRORS_FOR_NULL_RESULT:
        reason = VerdictReason.NO_EFFECT
    else:
        reason = VerdictReason.TOO_FEW_LABELS

    directions = _find_directions(pairs, list(effects), [RETURN_GAP])
    directions |= _find_directions(pairs, [*gap_controls, *effects], [TIME, TIME_IN_SESSION])
    return DependenceVerdict(
        reason,
        effects,
        tested,
        close_calls=directions[RETURN_GAP] == "low" if RETURN_GAP in directions else None,
        drift=_DRIFT_BY_DIRECTION.get(directions[TIME], "uneven") if TIME in directions else None,
        fatigue=directions[TIME_IN_SESSION] == "high" if TIME_IN_SESSION in directions else None,
    )


def _select_effects(
    pairs: PairErrors, controls: list[str], candidates: list[str], significance_level: float
) -> tuple[dict[str, FeatureEffect], list[str]]:
    """Return the significant effects among the columns `candidates`, and the names of those that could be tested.

    Forward selection adds each effect to the controls, so a column that only correlates with it is not selected.
    """
    selected: dict[str, FeatureEffect] = {}
    tested: list[str] = []
    remaining = [name for name in candidates if name in pairs.columns]
    while remaining and len(selected) < _MAX_EFFECTS:
        test = ConditionalScoreTest(pairs.error_rates, [pairs.columns[name] for name in (*controls, *selected)])
        effects = {name: effect for name in remaining if (effect := test.test_column(pairs.columns[name]))}
        tested = tested or list(effects)
        significant = [name for name, effect in effects.items() if effect.p_value < significance_level / len(tested)]
        if not significant:
            break
        strongest = max(significant, key=lambda name: effects[name].z)
        selected[strongest] = effects[strongest]
        remaining.remove(strongest)
    return selected, tested


def _find_directions(pairs: PairErrors, controls: list[str], candidates: list[str]) -> dict[str, str]:
    """Return the direction of each testable candidate's effect, or `none` if it is not significant."""
    effects, tested = _select_effects(pairs, controls, candidates, _SECONDARY_SIGNIFICANCE_LEVEL)
    return {name: effects[name].direction if name in effects else "none" for name in tested}
