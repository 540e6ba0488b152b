"""Leases on a live run's questions. The run queues them for one teacher, the owner, and participants lease them."""

from sqlalchemy import ColumnElement, Connection, select, update

from pbrl.studies.allocation import Role
from storage.db.conditions import is_lease_expired, match_columns
from storage.db.schema import participants, questions
from storage.db.statements import has_rows
from storage.repositories.queue.questions import Priority
from storage.repositories.studies.participants import Participant


def _is_expired_lease() -> ColumnElement[bool]:
    expired_ids = select(participants.c.teacher_id).where(is_lease_expired())
    is_leased = (questions.c.priority <= Priority.LIVE_RUN) & (questions.c.role == Role.LIVE)
    return questions.c.teacher_id.in_(expired_ids) & is_leased


def has_expired_leases(connection: Connection) -> bool:
    return has_rows(connection, _is_expired_lease())


def release_expired_leases(connection: Connection, owner_id: int) -> None:
    connection.execute(update(questions).where(_is_expired_lease()).values(teacher_id=owner_id, role=None))


def release_leases(connection: Connection, participant: Participant, owner_id: int) -> None:
    statement = update(questions).filter_by(teacher_id=participant.teacher_id, role=Role.LIVE)
    connection.execute(statement.values(teacher_id=owner_id, role=None))


def list_leasable_question_ids(connection: Connection, pair_set_id: int, owner_id: int, count: int) -> list[int]:
    """Return up to `count` question ids from the end of the owner's queue, since the owner may be viewing its start."""
    conditions = match_columns(questions, teacher_id=owner_id, priority=Priority.LIVE_RUN, pair_set_id=pair_set_id)
    statement = select(questions.c.id).where(*conditions)
    return list(connection.scalars(statement.order_by(questions.c.id.desc()).limit(count)))


def lease_questions(connection: Connection, question_ids: list[int], participant: Participant) -> None:
    statement = update(questions).where(questions.c.id.in_(question_ids))
    connection.execute(statement.values(teacher_id=participant.teacher_id, role=Role.LIVE))
