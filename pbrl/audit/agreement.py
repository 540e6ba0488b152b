"""Agreement between teachers and of a teacher with themselves, over the choices first, tie and second."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pbrl.data.label_table import LabelArrays
from pbrl.stats.agreement import compute_cohen_kappa, compute_krippendorff_alpha
from pbrl.stats.intervals import ProportionEstimate, estimate_proportion

MAX_COMPARED_TEACHERS = 200
"""Only the teachers with the most labels are compared pairwise, since the result is quadratic in their number."""


@dataclass(frozen=True)
class TeacherAgreement:
    """The agreement of teachers `a` and `b` on the `pairs` that both labelled."""

    a: str
    b: str
    pairs: int
    agreed: float
    """The fraction of those pairs with the same choice."""
    kappa: float | None
    """Cohen's kappa. None if both teachers always gave the same single choice."""


def compute_pairwise_agreement(labels: LabelArrays, teacher_names: list[str]) -> list[TeacherAgreement]:
    """Return the agreement of the latest labels of every two teachers who have a pair in common."""
    label_counts = np.bincount(labels.teacher_indices[labels.is_latest], minlength=len(teacher_names))
    teachers = np.sort(np.argsort(-label_counts, kind="stable")[:MAX_COMPARED_TEACHERS])
    matrices = [matrix[teachers] for matrix in _build_vote_matrices(labels)]
    confusion = np.array([[(left @ right.T).toarray() for right in matrices] for left in matrices])
    pair_counts = confusion.sum(axis=(0, 1))
    rows, columns = np.nonzero(np.triu(pair_counts, k=1))
    observed, kappas = compute_cohen_kappa(confusion.transpose(2, 3, 0, 1)[rows, columns])
    names = [teacher_names[teacher] for teacher in teachers]
    return [
        TeacherAgreement(names[a], names[b], int(pair_counts[a, b]), agreed, None if np.isnan(kappa) else kappa)
        for a, b, agreed, kappa in zip(rows, columns, observed.tolist(), kappas.tolist(), strict=True)
    ]


def compute_overall_agreement(labels: LabelArrays) -> float | None:
    """Return Krippendorff's alpha of all teachers' latest labels, or None if it is undefined."""
    return compute_krippendorff_alpha(np.array([matrix.sum(axis=0) for matrix in _build_vote_matrices(labels)]))


def estimate_self_consistency(labels: LabelArrays) -> ProportionEstimate | None:
    """Return how often two of one teacher's labels of a pair are equal, or None if no pair is repeated.

    Skips are ignored. The estimate's `count` is the number of repeated pairs.
    """
    answered = labels[~np.isnan(labels.votes)]
    _, groups, label_counts = np.unique(answered.pair_indices, return_inverse=True, return_counts=True)
    is_repeated = label_counts > 1
    if not is_repeated.any():
        return None
    vote_counts = np.array([np.bincount(groups, answered.votes == vote) for vote in (1, 0, -1)])[:, is_repeated]
    matching_counts = (vote_counts * (vote_counts - 1)).sum(axis=0)
    return estimate_proportion(matching_counts / (label_counts * (label_counts - 1))[is_repeated])


def _build_vote_matrices(labels: LabelArrays) -> list[sparse.csr_array]:
    """Return (teachers, pairs) indicator matrices of the latest labels that are first, tie and second."""
    teachers, pairs, shape = labels.teacher_indices, labels.pair_indices, (labels.teacher_count, labels.pair_count)
    masks = [labels.is_latest & (labels.votes == vote) for vote in (1, 0, -1)]
    return [sparse.csr_array((np.ones(mask.sum()), (teachers[mask], pairs[mask])), shape) for mask in masks]
