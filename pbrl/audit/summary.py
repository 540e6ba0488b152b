"""The audit of a whole label table."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from pbrl.audit.agreement import TeacherAgreement, compute_overall_agreement, compute_pairwise_agreement
from pbrl.audit.problems import DataProblem, find_problems
from pbrl.audit.references import build_default_references, build_teacher_reference, select_reference
from pbrl.audit.suspects import Suspects, find_suspects
from pbrl.audit.teacher import TeacherAudit, audit_teacher
from pbrl.data.label_table import to_label_arrays
from pbrl.errors import make_unknown_name_error


@dataclass(frozen=True)
class Audit:
    labels: int
    pairs: int
    features: list[str]
    """The feature columns that have at least one value."""
    reference_teacher: str | None
    teachers: dict[str, TeacherAudit]
    agreement: list[TeacherAgreement]
    alpha: float | None
    """Krippendorff's alpha. None if no pair has two teachers, or all their labels are equal."""
    suspects: Suspects
    problems: list[DataProblem]


def audit_labels(table: pd.DataFrame, reference: str | None = None) -> Audit:
    """Audit a table with one row per label, oldest first, and at least the columns `pair`, `teacher` and `choice`.

    Errors are counted against the teacher named `reference`. If it is None, they are counted against the first that
    the table provides of true returns, the other teachers' consensus and out-of-fold predictions.
    """
    labels, names, feature_names = to_label_arrays(table)
    if reference is not None and reference not in names:
        raise make_unknown_name_error("teacher", reference, names)
    teacher_reference = None if reference is None else build_teacher_reference(labels, names.index(reference))
    defaults = build_default_references(labels)
    order = np.argsort(labels.teacher_indices, kind="stable")
    boundaries = np.cumsum(np.bincount(labels.teacher_indices))[:-1]
    rows_by_teacher = dict(zip(names, np.split(order, boundaries), strict=True))

    teachers = {}
    for name, rows in rows_by_teacher.items():
        if teacher_reference is None or name == reference:
            selected = select_reference([default[rows] for default in defaults], labels.votes[rows])
        else:
            selected = teacher_reference[rows]
        teachers[name] = audit_teacher(labels[rows], selected, feature_names)

    below_chance = [name for name, teacher in teachers.items() if teacher.error_rate and teacher.error_rate.low > 0.5]
    audited_rows = [rows for name, rows in rows_by_teacher.items() if name != reference]
    return Audit(
        labels=len(table),
        pairs=labels.pair_count,
        features=list(compress(feature_names, np.isfinite(labels.features).any(axis=0))),
        reference_teacher=reference,
        teachers=teachers,
        agreement=compute_pairwise_agreement(labels, names),
        alpha=compute_overall_agreement(labels),
        suspects=find_suspects(labels, audited_rows, teacher_reference),
        problems=find_problems(table, labels, feature_names, below_chance),
    )
