"""The audit of one teacher."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtr

from pbrl.arrays import Floats
from pbrl.audit.agreement import estimate_self_consistency
from pbrl.audit.noise_matching import NoiseMatch, find_closest_noise
from pbrl.audit.references import ReferenceKind, ReferenceVotes
from pbrl.audit.verdict import PREDICTED_GAP, TIME, TIME_IN_SESSION, DependenceVerdict, VerdictReason, compute_verdict
from pbrl.data.label_table import LabelArrays, compute_errors
from pbrl.stats.curves import RETURN_GAP, CurvePoint, compute_error_curve
from pbrl.stats.intervals import ProportionEstimate, estimate_proportion
from pbrl.stats.pair_errors import PairErrors

_MAX_BIN_COUNT, _MIN_BIN_SIZE = 10, 25
_SESSION_TIMEOUT_SECONDS = 30 * 60
_MIN_PAIRS_PER_SIDE = 10
_SIDE_BIAS_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True)
class SideBias:
    side: str
    """`left` if the displayed sides are known, and otherwise `first`."""
    chosen: ProportionEstimate
    """The fraction of decisive labels that chose `side`."""
    p_value: float | None
    """None if a bias cannot be distinguished from `side` being better more often."""

    @property
    def is_significant(self) -> bool:
        """Whether the bias is significant. `chosen` must exclude 0.5 too, as a biased reference lowers `p_value`."""
        is_unbalanced = not self.chosen.low <= 0.5 <= self.chosen.high
        return is_unbalanced and self.p_value is not None and self.p_value < _SIDE_BIAS_SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class TeacherAudit:
    first: int
    second: int
    ties: int
    skips: int
    side_bias: SideBias | None
    self_consistency: ProportionEstimate | None
    reference: ReferenceKind | None = None
    errors: int = 0
    error_rate: ProportionEstimate | None = None
    """Over the labels for which both the teacher and the reference are decisive. None if there are none."""
    verdict: DependenceVerdict = field(default_factory=lambda: DependenceVerdict(VerdictReason.NO_REFERENCE))
    resembles: NoiseMatch | None = None
    curves: dict[str, list[CurvePoint]] = field(default_factory=dict)
    """The error rate binned by each feature, by the return gap and by time."""

    @property
    def labels(self) -> int:
        return self.first + self.second + self.ties + self.skips

    @property
    def compared(self) -> int:
        """The number of labels in `error_rate`."""
        return self.error_rate.count if self.error_rate else 0


def audit_teacher(labels: LabelArrays, reference: ReferenceVotes | None, feature_names: list[str]) -> TeacherAudit:
    """Audit one teacher. `labels` and `reference` contain only that teacher's rows."""
    reference_votes = reference.votes if reference else np.zeros(len(labels.votes))
    audit = TeacherAudit(
        first=int(np.sum(labels.votes == 1)),
        second=int(np.sum(labels.votes == -1)),
        ties=int(np.sum(labels.votes == 0)),
        skips=int(np.isnan(labels.votes).sum()),
        side_bias=_estimate_side_bias(labels[labels.is_decisive], reference_votes[labels.is_decisive]),
        self_consistency=estimate_self_consistency(labels),
    )
    errors = compute_errors(labels.votes, reference_votes)
    is_compared = ~np.isnan(errors)
    if reference is None or not is_compared.any():
        return audit

    columns = {
        **dict(zip(feature_names, labels.features.T, strict=True)),
        RETURN_GAP: np.abs(labels.return_gaps),
        PREDICTED_GAP: np.abs(labels.predicted_gaps),
        TIME: labels.timestamps,
        TIME_IN_SESSION: _compute_time_in_session(labels.timestamps),
    }
    columns = {name: values[is_compared] for name, values in columns.items()}
    pairs = PairErrors.from_labels(labels.pair_indices[is_compared], errors[is_compared], columns)
    # This also holds for a reference teacher, such as the oracle, who agrees with the true return on all these pairs.
    is_true_return = bool(np.all(compute_errors(reference_votes, labels.return_gaps)[is_compared] == 0))
    verdict = compute_verdict(pairs, feature_names, is_true_return)
    curves = {
        name: compute_error_curve(pairs.columns[name], pairs.estimate_error_rate, _MAX_BIN_COUNT, _MIN_BIN_SIZE)
        for name in (*feature_names, RETURN_GAP, TIME)
        if name in pairs.columns
    }
    return replace(
        audit,
        reference=reference.kind,
        errors=int(np.nansum(errors)),
        error_rate=pairs.estimate_error_rate(),
        verdict=verdict,
        resembles=find_closest_noise(pairs, verdict),
        curves={name: curve for name, curve in curves.items() if curve},
    )


def _estimate_side_bias(labels: LabelArrays, reference_votes: Floats) -> SideBias | None:
    """Test decisive `labels` for a preference for one side. Return None if there are no labels."""
    if not len(labels.votes):
        return None
    has_side = ~np.isnan(labels.first_on_left)
    if has_side.any():
        # Sides are randomized, so the better segment is on the left with probability 0.5.
        chose_left = (labels.votes[has_side] == 1) == (labels.first_on_left[has_side] == 1)
        z = (chose_left.mean() - 0.5) * 2 * np.sqrt(len(chose_left))
        return SideBias("left", estimate_proportion(chose_left.astype(float)), float(2 * ndtr(-abs(z))))
    _, groups, label_counts = np.unique(labels.pair_indices, return_inverse=True, return_counts=True)
    chosen = estimate_proportion(np.bincount(groups, labels.votes == 1).astype(float), label_counts)
    pair_counts = np.array([len(np.unique(groups[reference_votes == vote])) for vote in (1, -1)])
    if pair_counts.min() < _MIN_PAIRS_PER_SIDE:
        return SideBias("first", chosen, None)
    # Two-proportion z-test: an unbiased teacher has the same error rate whichever segment is better.
    error_rates = [np.mean(labels.votes[reference_votes == vote] != vote) for vote in (1, -1)]
    pooled_rate = np.average(error_rates, weights=pair_counts)
    standard_error = np.sqrt(pooled_rate * (1 - pooled_rate) * np.sum(1 / pair_counts))
    p_value = 2 * ndtr(-abs(error_rates[1] - error_rates[0]) / standard_error) if standard_error else 1.0
    return SideBias("first", chosen, float(p_value))


def _compute_time_in_session(timestamps: Floats) -> Floats:
    """Return the seconds since each label's session began. All NaN for one session, which the drift test covers."""
    times = np.sort(timestamps[~np.isnan(timestamps)])
    starts = times[np.diff(times, prepend=-np.inf) > _SESSION_TIMEOUT_SECONDS]
    if len(starts) < 2:
        return np.full(len(timestamps), np.nan)
    return timestamps - starts[np.searchsorted(starts, timestamps, side="right") - 1]
