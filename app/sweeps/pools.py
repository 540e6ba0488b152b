"""The interface of a sweep's worker pool, and its default implementation with local processes."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Protocol

from app.jobs.process import WORKER_STOP, CrashCounter, Worker, WorkerCrashError
from app.sweeps.worker import SCRATCH_VARIABLE, RunRequest

MAX_ATTEMPTS = 4
"""A run fails after this many worker crashes, because it is then their likely cause."""
POLL_SECONDS = 0.25
"""How often a caller that waits for futures checks for a stop request."""


class WorkerPool(Protocol):
    @property
    def slot_count(self) -> int:
        """The number of requests that it can currently execute in parallel."""

    def submit[T](self, function: Callable[[RunRequest], T], request: RunRequest) -> Future[T]: ...

    def close(self) -> None:
        """Cancel all queued and running requests."""


class LocalPool:
    """One thread for each slot, and one long-lived worker process for each thread."""

    def __init__(self, slot_count: int, scratch_directory: Path, log_path: Path) -> None:
        self.slot_count, self._log_path, self._env = slot_count, log_path, {SCRATCH_VARIABLE: str(scratch_directory)}
        self._threads = ThreadPoolExecutor(slot_count)
        self._workers_by_thread: dict[int, Worker] = {}
        self._lock, self._is_closed = threading.Lock(), False

    def submit[T](self, function: Callable[[RunRequest], T], request: RunRequest) -> Future[T]:
        return self._threads.submit(self._call_with_retries, function, request)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._workers_by_thread.values():
                worker.close(timeout=0)
        self._threads.shutdown(cancel_futures=True)

    def _call_with_retries[T](self, function: Callable[[RunRequest], T], request: RunRequest) -> T:
        crash_counter, thread_id = CrashCounter(MAX_ATTEMPTS), threading.get_ident()
        while True:
            with self._lock:
                if self._is_closed:
                    raise CancelledError
                if thread_id not in self._workers_by_thread:
                    self._workers_by_thread[thread_id] = Worker(f"{__name__}:call_or_exit", self._log_path, self._env)
                worker = self._workers_by_thread[thread_id]
            try:
                return worker.submit(function, request).result()
            except WorkerCrashError as error:
                with self._lock:
                    self._workers_by_thread.pop(thread_id).close()
                crash_counter.record_crash(error)


def call_or_exit[T](function: Callable[[RunRequest], T], request: RunRequest) -> T:
    """In a worker, call `function`. Exit on SIGTERM or when the parent process ends: a partial run is never kept."""
    _start_exit_thread()
    return function(request)


@cache
def _start_exit_thread() -> None:
    threading.Thread(target=lambda: WORKER_STOP.wait() and os._exit(1), daemon=True).start()
