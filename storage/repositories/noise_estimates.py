"""A noise-aware run's estimates of teacher noise, and the labels that it downweights."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, delete, func, insert, select
from sqlalchemy.exc import IntegrityError

from pbrl.noise.curves import ProbabilityCurve
from pbrl.noise.estimates import NoiseEstimates
from storage.db.schema import doubts, labels, pairs, teacher_beliefs, teachers

DOWNWEIGHT_THRESHOLD = 0.5
"""A label with a lower weight is stored as downweighted. Its row in `labels` does not change."""


class TeacherNoiseSummary(NamedTuple):
    name: str
    label_count: int
    error_rate: float
    curve: ProbabilityCurve
    downweighted_count: int
    reversed_count: int


def save_noise_estimates(connection: Connection, run_id: int, estimates: NoiseEstimates) -> None:
    """Replace the run's estimates. Nothing is saved if they refer to labels that have since been erased."""
    for table in (teacher_beliefs, doubts):
        connection.execute(delete(table).where(table.c.run_id == run_id))
    columns = zip(estimates.label_ids, estimates.error_probabilities, estimates.weights, strict=True)
    label_rows = [
        {"label_id": int(label_id), "chance_wrong": float(error_probability), "weight": float(weight)}
        for label_id, error_probability, weight in columns
        if weight < DOWNWEIGHT_THRESHOLD
    ]
    teacher_rows = [
        {
            "teacher_id": teacher_id,
            "labels": estimate.label_count,
            "error_rate": estimate.error_rate,
            "curve": estimate.curve.model_dump(),
        }
        for teacher_id, estimate in estimates.teachers.items()
    ]
    with suppress(IntegrityError), connection.begin_nested():
        for table, rows in ((teacher_beliefs, teacher_rows), (doubts, label_rows)):
            if rows:
                connection.execute(insert(table).values(run_id=run_id), rows)


def read_teacher_noise(connection: Connection, run_id: int) -> list[TeacherNoiseSummary]:
    """Return the run's estimate for each teacher, by descending label count."""
    is_reversed = doubts.c.weight < 0
    select_counts = (
        select(labels.c.teacher_id, func.count().filter(~is_reversed), func.count().filter(is_reversed))
        .join_from(doubts, labels)
        .where(doubts.c.run_id == run_id)
        .group_by(labels.c.teacher_id)
    )
    counts = {row.teacher_id: row[1:] for row in connection.execute(select_counts)}
    statement = select(teacher_beliefs, teachers.c.name).join(teachers).where(teacher_beliefs.c.run_id == run_id)
    return [
        TeacherNoiseSummary(
            row.name, row.labels, row.error_rate, ProbabilityCurve(**row.curve), *counts.get(row.teacher_id, (0, 0))
        )
        for row in connection.execute(statement.order_by(teacher_beliefs.c.labels.desc(), teachers.c.name))
    ]


def read_downweighted_labels(connection: Connection, run_id: int, limit: int | None = None) -> Sequence[Row[Any]]:
    """Return the run's downweighted labels, by descending probability of being wrong."""
    statement = (
        select(pairs.c.key.label("pair"), teachers.c.name.label("teacher"), labels.c.choice)
        .add_columns(*doubts.c["label_id", "chance_wrong", "weight"])
        .select_from(doubts.join(labels).join(pairs).join(teachers))
        .where(doubts.c.run_id == run_id)
    )
    return connection.execute(statement.order_by(doubts.c.chance_wrong.desc()).limit(limit)).all()
