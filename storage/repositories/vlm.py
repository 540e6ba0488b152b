"""A VLM's labels and failures, for review against the true returns."""

from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, select, true

from pbrl.data.labels import Choice
from storage.db.conditions import IS_ACTIVE, LABELLED_PAIRS, is_unlabelled_by
from storage.db.schema import assignments, failures, labels, pairs, teachers
from storage.repositories.labels.log import IS_CORRECT
from storage.repositories.pairs import PairSummary, list_pair_summaries


class AnswerFilter(StrEnum):
    WRONG = "Wrong"
    RIGHT = "Right"
    SKIPPED = "Skipped"
    FAILED = "Failed"
    ALL = "All labels"


class VlmAnswer(NamedTuple):
    pair: PairSummary
    choice: str | None
    failure: str | None
    details: dict[str, Any]


def list_vlm_teachers(connection: Connection, pair_set_id: int) -> dict[str, int]:
    """Return the ids of VLMs queried on a pair set by name, newest first. Imported VLMs have no prompts to show."""
    is_queried = (assignments.c.pair_set_id == pair_set_id) & assignments.c.settings["prompt"].as_string().is_not(None)
    statement = select(teachers.c.name, teachers.c.id).join_from(assignments, teachers).where(is_queried)
    return dict(connection.execute(statement.order_by(assignments.c.id.desc())).all())


def count_vlm_answers(connection: Connection, pair_set_id: int, teacher_id: int, answer_filter: AnswerFilter) -> int:
    answers = _select_answers(pair_set_id, teacher_id, answer_filter).subquery()
    return connection.execute(select(func.count()).select_from(answers)).scalar_one()


def list_vlm_answers(
    connection: Connection, pair_set_id: int, teacher_id: int, answer_filter: AnswerFilter, offset: int, limit: int
) -> list[VlmAnswer]:
    rows = connection.execute(_select_answers(pair_set_id, teacher_id, answer_filter).offset(offset).limit(limit)).all()
    pairs_by_id = {pair.id: pair for pair in list_pair_summaries(connection, ids=[row.pair_id for row in rows])}
    rows = [row for row in rows if row.pair_id in pairs_by_id]  # A sweep's pairs may have no segments.
    if answer_filter == AnswerFilter.FAILED:
        return [VlmAnswer(pairs_by_id[pair_id], None, reason, details or {}) for pair_id, reason, details in rows]
    return [VlmAnswer(pairs_by_id[pair_id], choice, None, details or {}) for pair_id, choice, details in rows]


def compute_order_agreement(connection: Connection, pair_set_id: int, teacher_id: int) -> float | None:
    """Return the fraction of pairs queried in both orders that got the same answer, or None if there are none."""
    agreement = func.avg(labels.c.details["orders_agree"].as_integer())
    return connection.scalar(_select_labels(pair_set_id, teacher_id, agreement).where(IS_ACTIVE))


def _select_labels(pair_set_id: int, teacher_id: int, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    statement = select(*columns).select_from(LABELLED_PAIRS)
    return statement.where(pairs.c.pair_set_id == pair_set_id, labels.c.teacher_id == teacher_id)


def _select_answers(pair_set_id: int, teacher_id: int, answer_filter: AnswerFilter) -> Select[*tuple[Any, ...]]:
    """Select `(pair_id, choice, details)` of labels, or `(pair_id, reason, details)` of each pair's last failure."""
    if answer_filter == AnswerFilter.FAILED:
        conditions = pairs.c.pair_set_id == pair_set_id, failures.c.teacher_id == teacher_id
        latest_ids = select(func.max(failures.c.id)).join_from(failures, pairs).group_by(pairs.c.id)
        latest_ids = latest_ids.where(*conditions, is_unlabelled_by(teacher_id))
        statement = select(*failures.c["pair_id", "reason", "details"])
        return statement.where(failures.c.id.in_(latest_ids)).order_by(failures.c.pair_id)
    condition = {
        AnswerFilter.WRONG: IS_CORRECT == 0,
        AnswerFilter.RIGHT: IS_CORRECT == 1,
        AnswerFilter.SKIPPED: labels.c.choice == Choice.SKIP,
        AnswerFilter.ALL: true(),
    }[answer_filter]
    statement = _select_labels(pair_set_id, teacher_id, *labels.c["pair_id", "choice", "details"])
    return statement.where(IS_ACTIVE, condition).order_by(labels.c.id)


def get_assigned_settings(connection: Connection, pair_set_id: int, teacher: str) -> dict[str, Any] | None:
    """Return the settings of the teacher named `teacher` for a pair set, or None if it is not assigned to it."""
    statement = select(assignments.c.settings).join_from(assignments, teachers).where(teachers.c.name == teacher)
    return connection.scalar(statement.where(assignments.c.pair_set_id == pair_set_id))


def get_latest_revision(connection: Connection, pair_set_id: int, teacher_id: int) -> str | None:
    """Return the model revision of the teacher's latest label that records one."""
    revision = labels.c.details["revision"].as_string()
    statement = _select_labels(pair_set_id, teacher_id, revision).where(revision.is_not(None))
    return connection.scalar(statement.order_by(labels.c.id.desc()).limit(1))
