"""The VLM `Teacher`, which answers its queued questions in this process or in a run's worker process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from app.jobs.locks import acquire_lock
from app.jobs.process import WORKER_STOP, Worker, WorkerCrashError
from app.jobs.progress import show_progress
from app.labelling.teacher import LabellingProgress, ProgressHandler, QueuedTeacher
from app.vlm.backend import open_backend
from app.vlm.evaluator import PairEvaluator
from app.vlm.files import get_prompts_key, open_reply_cache, read_prompts
from app.vlm.service import register_teacher
from pbrl.errors import InputError, WorkerError
from storage.repositories.queue.questions import (
    Question,
    answer_question,
    count_questions,
    enqueue_unlabelled_pairs,
    fail_question,
    list_next_questions,
)
from storage.repositories.vlm import get_assigned_settings, get_latest_revision
from teachers.spec import TeacherSpec
from teachers.vlm.model import CallLimitError, VlmFailure

MAX_CONSECUTIVE_FAILURES = 20
POLL_SECONDS = 0.2


class VlmTeacher(QueuedTeacher):
    """Each question becomes a label or a row of `failures`. An error that no retry fixes raises `InputError`."""

    @classmethod
    def validate(cls, spec: TeacherSpec, directory: Path, input_sizes: tuple[int, int] | None) -> None:
        open_backend(directory, spec)

    def label_pair_set(self, on_progress: ProgressHandler | None = None, limit: int | None = None) -> LabellingProgress:
        if not (queued_count := self.enqueue_pairs()):
            return LabellingProgress()
        with show_progress(self.name, min(queued_count, limit or queued_count)) as update_progress:

            def report_progress(progress: LabellingProgress) -> bool:
                note = f"{progress.failure_count} failed" if progress.failure_count else None
                update_progress(progress.label_count + progress.failure_count, note)
                return on_progress is None or on_progress(progress)

            return self.answer_questions(report_progress, limit)

    def enqueue_pairs(self) -> int:
        """Queue every pair that lacks this teacher's label, including failed ones, and return the queue length.

        Raise `InputError`, storing nothing, if the model is invalid or the saved prompts have changed since first use.
        """
        workspace, pair_set = self.workspace, self.pair_set
        if workspace.db.read(get_assigned_settings, pair_set.id, self.name) is None:
            open_backend(workspace.directory, self.spec)
        prompts = read_prompts(workspace.directory, workspace.db.read(get_prompts_key, pair_set))
        with workspace.db.write_transaction() as connection:
            teacher_id = register_teacher(connection, pair_set, self.spec, self.name, prompts)
            enqueue_unlabelled_pairs(connection, pair_set, teacher_id)
            return count_questions(connection, pair_set.id, teacher_id)

    @contextmanager
    def run_worker(self) -> Iterator[Callable[[], None]]:
        log_path = self.workspace.get_log_path(f"vlm-{self.pair_set.id}")
        with Worker(f"{__name__}:answer_until_stopped", log_path) as worker:
            future = worker.submit(self)

            def raise_if_failed() -> None:
                if future.done():
                    error = future.exception() or WorkerError(f"The worker of {self.name} was stopped. See {log_path}.")
                    if isinstance(error, WorkerCrashError):  # A sweep would take it for a crash of the run's process.
                        raise WorkerError(f"{self.name}: {error} If so, choose a smaller model or a served one.")
                    raise error

            yield raise_if_failed

    def answer_questions(
        self, on_progress: ProgressHandler, limit: int | None = None, stop: threading.Event | None = None
    ) -> LabellingProgress:
        """Answer up to `limit` queued questions. With `stop`, wait for new questions until it is set."""
        workspace, pair_set, progress = self.workspace, self.pair_set, LabellingProgress()
        self._consecutive_failure_count = 0
        with workspace.db.write_transaction() as connection:
            # A teacher keeps its first prompts on a pair set, so that its name identifies one configuration.
            settings = get_assigned_settings(connection, pair_set.id, self.name) or {}
            prompts = settings.get("prompt") or read_prompts(workspace.directory, get_prompts_key(connection, pair_set))
            teacher_id = register_teacher(connection, pair_set, self.spec, self.name, prompts)
            revision = get_latest_revision(connection, pair_set.id, teacher_id)
        # Without the lock, two processes would pay for the same model calls.
        busy_message = f"{self.name} is already labelling {pair_set.name}."
        with acquire_lock(workspace, f"vlm-{pair_set.id}-{teacher_id}", busy_message, timeout=-1 if stop else 1):
            backend = open_backend(workspace.directory, self.spec, revision)
            cache = open_reply_cache(workspace, pair_set, teacher_id, self.name)
            evaluator = PairEvaluator(workspace, pair_set, self.spec, backend, prompts, cache)
            while not progress.stop_reason and on_progress(progress):
                batch_size = evaluator.batch_size
                if limit is not None:
                    batch_size = min(batch_size, limit - progress.label_count - progress.failure_count)
                if batch := workspace.db.read(list_next_questions, teacher_id, batch_size, pair_set_id=pair_set.id):
                    self._answer_batch(teacher_id, evaluator, batch, progress)
                elif stop is None or stop.wait(POLL_SECONDS):
                    break
        return progress

    def _answer_batch(
        self, teacher_id: int, evaluator: PairEvaluator, batch: list[Question], progress: LabellingProgress
    ) -> None:
        try:
            evaluations = evaluator.evaluate_pairs(batch)
        except CallLimitError as error:
            progress.stop_reason = str(error)
            return
        finally:
            progress.model_call_count = evaluator.backend.call_count
        with self.workspace.db.write_transaction() as connection:
            for question, (outcome, details) in zip(batch, evaluations, strict=True):
                if isinstance(outcome, VlmFailure):
                    fail_question(connection, question.id, teacher_id, outcome.reason, details)
                    progress.failure_count += 1
                    self._consecutive_failure_count += 1
                    if (count := self._consecutive_failure_count) >= MAX_CONSECUTIVE_FAILURES:
                        progress.stop_reason = f"{count} consecutive pairs failed. Last error: {outcome.reason}"
                    continue
                response_ms, has_side = 1000 * outcome.seconds, evaluator.is_single_order
                progress.label_count += answer_question(
                    connection, question.id, teacher_id, outcome.choice, response_ms, details, has_side=has_side
                )
                if outcome.answers:  # A pair that was skipped without a call does not show that the model works.
                    self._consecutive_failure_count = 0


def answer_until_stopped(teacher: VlmTeacher) -> None:
    """The target of a run's VLM worker."""
    if reason := teacher.answer_questions(lambda _: not WORKER_STOP.is_set(), stop=WORKER_STOP).stop_reason:
        raise InputError(reason)
