"""Covariates of a noise model: properties of a label that do not change when its segments are swapped."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pbrl.arrays import Floats, Integers
from pbrl.noise.curves import CovariateTerm, ProbabilityCurve
from pbrl.noise.model import MIN_LABELS_FOR_FEATURES, NoiseModel, fit_noise_model, rank_features

MIN_SESSION_SIZE = 20
_QUANTILE_LEVELS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Covariates:
    """One teacher's covariates. Columns: the main ones, the main ones ranked by session, then the penalized ones."""

    names: list[str]
    values: Floats
    """(labels, covariates)"""
    ranks: Floats
    """`values` as centered ranks in (-0.5, 0.5)."""
    session_columns: range
    penalized_count: int

    @classmethod
    def from_features(
        cls, rows: Integers, main: Mapping[str, Floats], penalized: Mapping[str, Floats], asked_steps: Floats
    ) -> "Covariates":
        """Return the non-constant covariates of the labels at `rows`. The other arguments cover all labels.

        The `penalized` covariates are many and unlikely to matter, so selecting one has a larger penalty.
        Ranks within query sessions capture a threshold that drifts during training.
        """
        has_enough_labels, sessions = len(rows) >= MIN_LABELS_FOR_FEATURES, assign_sessions(asked_steps[rows])
        main, penalized = (
            {name: column[rows] for name, column in group.items() if has_enough_labels and _has_variance(column[rows])}
            for group in (main, penalized)
        )
        by_session = main if sessions.any() else {}
        values = np.column_stack([np.empty((len(rows), 0)), *main.values(), *by_session.values(), *penalized.values()])
        ranks, session_columns = rank_features(values), range(len(main), len(main) + len(by_session))
        for session in np.unique(sessions):
            block = np.ix_(sessions == session, session_columns)
            ranks[block] = rank_features(values[block])
        return cls([*main, *by_session, *penalized], values, ranks, session_columns, len(penalized))

    def fit_noise_model(self, log_odds: Floats) -> NoiseModel:
        """Fit a noise model, given the calibrated log-odds that each label is correct."""
        return fit_noise_model(log_odds[:, None], self.ranks, is_calibrated=True, penalized_count=self.penalized_count)

    def to_curve(self, model: NoiseModel) -> ProbabilityCurve:
        """Convert a model that was fitted to these covariates to its storable form."""
        terms = tuple(self._make_term(column, model.weights[column]) for column in model.selected_features)
        return ProbabilityCurve(levels=model.levels, offset=model.offset, drivers=terms)

    def _make_term(self, column: int, weight: float) -> CovariateTerm:
        quantiles = np.nanquantile(self.values[:, column], _QUANTILE_LEVELS).tolist()
        is_by_session = column in self.session_columns
        return CovariateTerm(cue=self.names[column], weight=weight, quantiles=() if is_by_session else tuple(quantiles))


def _has_variance(values: Floats) -> bool:
    present = values[~np.isnan(values)]
    return bool(np.any(present != present[:1]))


def assign_sessions(asked_steps: Floats) -> Integers:
    """Return each label's session index. Labels queried at the same step share a session.

    Sessions smaller than `MIN_SESSION_SIZE`, such as a person's single queries, are merged with their neighbors.
    """
    _, step_indices, label_counts = np.unique(asked_steps, return_inverse=True, return_counts=True)
    session_by_step, session, session_size, remaining_count = [], 0, 0, len(asked_steps)
    for label_count in label_counts.tolist():
        if min(session_size, remaining_count) >= MIN_SESSION_SIZE:
            session, session_size = session + 1, 0
        session_by_step.append(session)
        session_size, remaining_count = session_size + label_count, remaining_count - label_count
    return np.array(session_by_step, np.int64)[step_indices]
