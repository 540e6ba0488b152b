"""The references against which a teacher's errors are counted."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from pbrl.arrays import Booleans, Floats, Integers
from pbrl.data.label_table import LabelArrays, compute_errors

_MIN_COMPARISONS = 30


class ReferenceKind(StrEnum):
    TEACHER = "teacher"
    TRUE_RETURN = "true_return"
    CONSENSUS = "consensus"
    REWARD_MODEL = "reward_model"


@dataclass(frozen=True)
class ReferenceVotes:
    kind: ReferenceKind
    votes: Floats
    """One per label: positive for first, negative for second, and 0 or NaN if the reference prefers neither."""

    def __getitem__(self, rows: Integers) -> "ReferenceVotes":
        return ReferenceVotes(self.kind, self.votes[rows])


def build_teacher_reference(labels: LabelArrays, teacher_index: int) -> ReferenceVotes:
    """Return one teacher's latest vote on each label's pair."""
    is_reference = labels.is_latest & (labels.teacher_indices == teacher_index)
    vote_by_pair = np.full(labels.pair_count, np.nan)
    vote_by_pair[labels.pair_indices[is_reference]] = labels.votes[is_reference]
    return ReferenceVotes(ReferenceKind.TEACHER, vote_by_pair[labels.pair_indices])


def sum_over_other_teachers(labels: LabelArrays, values: Floats | Booleans) -> Floats:
    """Return, for each label, the sum of `values` over the other teachers' latest labels of the same pair."""
    pairs, latest_values = labels.pair_indices, np.where(labels.is_latest, values, 0.0)
    _, teacher_pairs = np.unique(labels.teacher_indices * labels.pair_count + pairs, return_inverse=True)
    own_sums = np.bincount(teacher_pairs, latest_values)[teacher_pairs]
    return np.subtract(np.bincount(pairs, latest_values)[pairs], own_sums)


def build_default_references(labels: LabelArrays) -> list[ReferenceVotes]:
    """Return the references in order of priority. The consensus is the other teachers' plurality, possibly a tie."""
    first, tie, second = (sum_over_other_teachers(labels, labels.votes == vote) for vote in (1, 0, -1))
    return [
        ReferenceVotes(ReferenceKind.TRUE_RETURN, np.sign(labels.return_gaps)),
        ReferenceVotes(ReferenceKind.CONSENSUS, np.sign(first - second) * (np.maximum(first, second) > tie)),
        ReferenceVotes(ReferenceKind.REWARD_MODEL, np.sign(labels.predicted_gaps)),
    ]


def select_reference(references: list[ReferenceVotes], votes: Floats) -> ReferenceVotes | None:
    """Return the first reference comparable with `_MIN_COMPARISONS` of `votes`, or else the one with the most.

    Return None if no vote can be compared.
    """
    counts = [np.isfinite(compute_errors(votes, reference.votes)).sum() for reference in references]
    return references[int(np.argmax(np.minimum(counts, _MIN_COMPARISONS)))] if any(counts) else None
