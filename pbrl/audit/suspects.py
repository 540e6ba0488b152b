"""Ranking of labels by their probability of being wrong, without using true returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from pbrl.arrays import Floats, Integers
from pbrl.audit.references import ReferenceKind, ReferenceVotes, sum_over_other_teachers
from pbrl.data.label_table import LabelArrays
from pbrl.noise.model import fit_noise_model, rank_features

_MIN_Z_ABOVE_CHANCE = 3.0
_MIN_RESOLVED_LOG_ODDS = 0.1
"""A smaller difference between two opposite labels is within the tolerance of their teachers' separate fits."""


@dataclass(frozen=True)
class Suspects:
    evidence: list[ReferenceKind]
    """The sources that were used. Empty if none is better than chance."""
    log_odds: Floats
    """The log-odds that each row of the table is wrong. NaN for ties, skips and labels with no evidence."""

    @property
    def count(self) -> int:
        """The number of labels that are more likely wrong than right."""
        return int(np.sum(self.log_odds > 0))

    def rank_labels(self, table: pd.DataFrame, limit: int | None = None) -> pd.DataFrame:
        """Return up to `limit` scored rows of `table`, in descending order of the added column `chance_wrong`."""
        scored_count = np.count_nonzero(~np.isnan(self.log_odds))
        order = np.argsort(-self.log_odds, kind="stable")[:scored_count][:limit]
        return table.iloc[order].assign(chance_wrong=expit(self.log_odds[order]))

    def drop_suspects(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table` without the labels that are more likely wrong than right."""
        return table[~(self.log_odds > 0)]


def find_suspects(
    labels: LabelArrays, rows_by_teacher: Sequence[Integers], teacher_reference: ReferenceVotes | None
) -> Suspects:
    """Score each teacher's labels with a separate noise model. `teacher_reference`, if set, replaces the consensus."""
    log_odds = np.full(len(labels.votes), np.nan)
    reference = teacher_reference or ReferenceVotes(ReferenceKind.CONSENSUS, _compute_weighted_consensus(labels))
    scores = {ReferenceKind.REWARD_MODEL: labels.predicted_gaps, reference.kind: reference.votes}
    sources = {kind: np.nan_to_num(score * labels.votes) for kind, score in scores.items()}
    # Against an uninformative source, an accurate teacher would appear random and half their labels would be flagged.
    audited_rows = np.concatenate([np.empty(0, int), *rows_by_teacher])
    sources = {kind: evidence for kind, evidence in sources.items() if _is_above_chance(evidence[audited_rows])}
    if sources:
        evidence = np.column_stack(list(sources.values()))
        for rows in rows_by_teacher:
            scored_rows = rows[evidence[rows].any(axis=1)]
            if len(scored_rows):
                feature_ranks = rank_features(labels.features[scored_rows])
                model = fit_noise_model(evidence[scored_rows], feature_ranks)
                log_odds[scored_rows] = model.compute_flip_log_odds(evidence[scored_rows], feature_ranks)
    return Suspects(list(sources), _resolve_conflicts(labels, log_odds))


def _resolve_conflicts(labels: LabelArrays, log_odds: Floats) -> Floats:
    """Return `log_odds`, recentered on pairs where both opposite labels are flagged, since one must be correct.

    That happens when two teachers are each other's only evidence.
    """
    pairs, is_scored = labels.pair_indices, ~np.isnan(log_odds)
    max_by_vote = np.full((labels.pair_count, 2), -np.inf)
    np.maximum.at(max_by_vote, (pairs[is_scored], (labels.votes[is_scored] > 0).astype(int)), log_odds[is_scored])
    has_conflict = (max_by_vote > 0).all(axis=1)
    adjusted = log_odds - np.where(has_conflict, max_by_vote.mean(axis=1), 0)[pairs]
    return np.where(has_conflict[pairs] & (np.abs(adjusted) < _MIN_RESOLVED_LOG_ODDS), 0.0, adjusted)


def _compute_weighted_consensus(labels: LabelArrays) -> Floats:
    """Return the sum of the other teachers' votes, weighted by each one's log-odds of agreeing with the majority."""
    votes = np.nan_to_num(labels.votes)
    agreement = np.sign(sum_over_other_teachers(labels, votes)) * votes
    agree_counts, disagree_counts = (np.bincount(labels.teacher_indices, agreement == sign) for sign in (1, -1))
    # A Beta(3, 1) prior: a teacher with no comparisons is assumed to be 75% accurate.
    weights = np.maximum(0, logit((agree_counts + 3) / (agree_counts + disagree_counts + 4)))
    return sum_over_other_teachers(labels, votes * weights[labels.teacher_indices]).round(9)


def _is_above_chance(evidence: Floats) -> bool:
    """Return whether a sign test shows that `evidence` agrees with the labels more often than not."""
    return bool(np.sign(evidence).sum() > _MIN_Z_ABOVE_CHANCE * np.sqrt(np.count_nonzero(evidence)))
