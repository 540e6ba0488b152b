"""`like:TEACHER`: a simulated teacher with another teacher's fitted skip, tie and error probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Booleans, Floats, Integers, Strings
from pbrl.data.features import compute_dimension_features
from pbrl.data.labels import Choice, flip_choices, is_decisive
from pbrl.episodes import Segment, SegmentBatch
from pbrl.errors import InputError
from pbrl.noise.curves import ProbabilityCurve, TeacherProfile
from pbrl.pairs import Pairs
from teachers.simulated.base import SimulatedLabels, SimulatedTeacher, TeacherContext
from teachers.spec import TeacherSpec

RETURN_GAP = "return gap"
_STORED_COVARIATES = ("distance", "magnitude", "margin", "latent_distance")
"""The pair features that can be computed for new pairs, unlike imported features."""
_KNOWN_OUTCOME_LOG_ODDS = 12.0
"""The log-odds assigned to an outcome that is known from the true returns."""


@dataclass
class ImitationTeacher(SimulatedTeacher):
    rng: np.random.Generator
    profile: TeacherProfile

    def __post_init__(self) -> None:
        self._curves = self.profile.skip, self.profile.tie, self.profile.error
        self._covariate_names = {term.cue for curve in self._curves for term in curve.drivers}
        self.required_features = tuple(name for name in _STORED_COVARIATES if name in self._covariate_names)

    def label_pairs(self, pairs: Pairs) -> SimulatedLabels:
        covariates = _compute_main_covariates(pairs)
        covariates |= _compute_dimension_covariates(pairs) if self._covariate_names - covariates.keys() else {}
        is_skipped, is_tie, is_error = (
            self.rng.random(len(pairs)) < curve.predict_probabilities(covariates, len(pairs)) for curve in self._curves
        )
        choices = flip_choices(pairs.true_choices(), is_error)
        return SimulatedLabels(np.select([is_skipped, is_tie], [Choice.SKIP, Choice.TIE], choices))


def fit_teacher_profile(pairs: Pairs, rows: Integers, choices: Strings, has_segments: bool) -> TeacherProfile:
    """Fit a profile to a teacher's labels, where `choices[i]` is the label of pair `rows[i]`.

    `pairs` must have true returns. If `has_segments`, per-dimension segment features are covariates too.
    """
    from pbrl.noise.covariates import Covariates  # Lazy: imports SciPy, which labelling does not need.

    main, true_choices = _compute_main_covariates(pairs), pairs.true_choices()[rows]
    penalized = _compute_dimension_covariates(pairs) if has_segments else {}

    def fit_curve(is_event: Booleans, is_eligible: Booleans) -> ProbabilityCurve:
        if not is_event[is_eligible].any():
            return ProbabilityCurve(levels=(0, 0), offset=0, drivers=())
        covariates = Covariates.from_features(rows[is_eligible], main, penalized, asked_steps=np.zeros(len(pairs)))
        log_odds = np.where(is_event[is_eligible], -_KNOWN_OUTCOME_LOG_ODDS, _KNOWN_OUTCOME_LOG_ODDS)
        return covariates.to_curve(covariates.fit_noise_model(log_odds))

    is_skipped, has_winner = choices == Choice.SKIP, is_decisive(true_choices)
    return TeacherProfile(
        skip=fit_curve(is_skipped, np.ones(len(rows), bool)),
        tie=fit_curve(choices == Choice.TIE, has_winner & ~is_skipped),
        error=fit_curve(choices != true_choices, has_winner & is_decisive(choices)),
    )


def _compute_main_covariates(pairs: Pairs) -> dict[str, Floats]:
    stored = {name: pairs.features[name] for name in _STORED_COVARIATES if name in pairs.features}
    return stored | {RETURN_GAP: np.abs(pairs.return_first - pairs.return_second)}


def _compute_dimension_covariates(pairs: Pairs) -> dict[str, Floats]:
    return compute_dimension_features(*map(_average_segments, pairs.segments()))


def _average_segments(segments: Sequence[Segment]) -> SegmentBatch:
    """Return each segment's time average, without stacking: lengths may differ, and it would use much memory."""
    means = [(segment.observations.mean(axis=0), segment.actions.mean(axis=0)) for segment in segments]
    return SegmentBatch(*(np.array(column)[:, None] for column in zip(*means, strict=True)))


def make_teacher(spec: TeacherSpec, context: TeacherContext) -> ImitationTeacher:
    if context.profile is None:
        raise InputError(f"Teacher {spec.name!r} needs a profile fitted to labels of a robot task, and has none here.")
    return ImitationTeacher(context.rng, context.profile)
