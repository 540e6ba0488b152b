"""The interface through which a person, a VLM or a simulated teacher labels one pair set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pbrl.config import RunConfig
from storage.db.engine import Connection
from storage.repositories.pair_sets import PairSet
from storage.repositories.queue.questions import Priority, count_questions, enqueue_questions, enqueue_unlabelled_pairs
from storage.repositories.teachers import get_or_create_teacher_id
from storage.workspace import Workspace
from teachers.spec import TeacherSpec


@dataclass
class LabellingProgress:
    label_count: int = 0
    failure_count: int = 0
    model_call_count: int = 0
    stop_reason: str | None = None
    """Why labelling ended while pairs were still queued, or None."""


type ProgressHandler = Callable[[LabellingProgress], bool]
"""Called between batches. Labelling stops if it returns False."""


@dataclass
class Teacher(ABC):
    """The defaults suit a teacher that has no question queue and no worker process."""

    workspace: Workspace
    pair_set: PairSet
    spec: TeacherSpec
    name: str
    """The name under which its labels are stored."""
    seed: int = 0
    config: RunConfig | None = None

    @classmethod  # noqa: B027
    def validate(cls, spec: TeacherSpec, directory: Path, input_sizes: tuple[int, int] | None) -> None:
        """Raise `InputError` if `spec` cannot label segments of these observation and action sizes. Store nothing."""

    @abstractmethod
    def label_pair_set(self, on_progress: ProgressHandler | None = None, limit: int | None = None) -> LabellingProgress:
        """Label or queue the pairs that this teacher has not labelled yet, at most `limit` of them for a VLM."""

    def enqueue_queries(self, connection: Connection, pair_ids: Collection[int]) -> None:  # noqa: B027
        """Called in the transaction that stores a run's new pairs."""

    def answer_queries(self, pair_ids: range | None = None, typical_return: float | None = None) -> None:  # noqa: B027
        """Called once a run's new pairs are committed, and with None whenever the run starts."""

    def count_pending_queries(self, connection: Connection) -> int:
        return 0

    @contextmanager
    def run_worker(self) -> Iterator[Callable[[], None]]:
        """Answer a run's queries in the background. Yields a cheap function that raises if the worker has failed."""
        yield lambda: None


class QueuedTeacher(Teacher):
    """A teacher that answers later, from the question queue. People use it as is, through the labelling API."""

    def label_pair_set(self, on_progress: ProgressHandler | None = None, limit: int | None = None) -> LabellingProgress:
        with self.workspace.db.write_transaction() as connection:
            enqueue_unlabelled_pairs(connection, self.pair_set, self._get_teacher_id(connection))
        return LabellingProgress()

    def enqueue_queries(self, connection: Connection, pair_ids: Collection[int]) -> None:
        enqueue_questions(connection, self.pair_set.id, pair_ids, self._get_teacher_id(connection), Priority.LIVE_RUN)

    def count_pending_queries(self, connection: Connection) -> int:
        return count_questions(connection, self.pair_set.id, self._get_teacher_id(connection), with_leased=True)

    def answer_queries(self, pair_ids: range | None = None, typical_return: float | None = None) -> None:
        if pair_ids is None:  # Register the teacher now, as `count_pending_queries` runs in a read transaction.
            self.workspace.db.write(self._get_teacher_id)

    def _get_teacher_id(self, connection: Connection) -> int:
        return get_or_create_teacher_id(connection, self.name, self.spec.teacher_kind)
