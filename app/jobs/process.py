"""Worker processes, which never outlive their parent.

A worker calls one function for each tuple of arguments that arrives on its standard input, and sends the results back
on its standard output. It stops when its input closes, which also happens if the parent is killed.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from pbrl.errors import PrefLabError, WorkerError

STOP_TIMEOUT_SECONDS = 15
WORKER_STOP = threading.Event()
"""In a worker process: set when it must save its work and return."""

_PROJECT_DIRECTORY = Path(__file__).parents[2]


class WorkerCrashError(WorkerError):
    """A worker process exited during a call."""


def send_message(pipe: IO[bytes], message: object) -> None:
    # Pickled twice, so that the thread that reads the pipe need not import the classes in the message.
    pickle.dump(pickle.dumps(message), pipe)
    pipe.flush()


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, PrefLabError) else f"{type(error).__name__}: {error}"


class Worker:
    def __init__(self, target: str, log_path: Path, env: Mapping[str, str] | None = None) -> None:
        """Start a process for `target`, a function or a generator function named as `module:function`."""
        self._log_path = log_path
        search_path = os.pathsep.join(filter(None, [str(_PROJECT_DIRECTORY), os.environ.get("PYTHONPATH")]))
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                # Without -P, an `app.py` in the current directory would shadow this package.
                [sys.executable, "-P", "-m", "app.jobs", target],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **(env or {}), "PYTHONPATH": search_path},
                start_new_session=True,  # Ctrl-C goes to the parent alone, which then stops its workers.
            )
        assert self._process.stdin and self._process.stdout
        self._requests, self._responses = self._process.stdin, self._process.stdout
        self._receiver = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def stream(self, *args: object) -> Iterator[Any]:
        """Call the target, and return an iterator over what it yields, or over its one return value.

        Iterating raises the target's `PrefLabError`, `WorkerError` for any other exception, or `WorkerCrashError`.
        """
        with suppress(OSError, ValueError):  # The process has exited, which reading its response reports.
            send_message(self._requests, args)
        return self._receive_results()

    def submit(self, *args: object) -> Future[Any]:
        """Call the target without blocking. The future holds its last result."""
        results = self.stream(*args)
        return self._receiver.submit(lambda: list(results)[-1])

    def request_stop(self) -> None:
        with suppress(OSError):
            self._requests.close()

    def close(self, timeout: float = STOP_TIMEOUT_SECONDS) -> None:
        """Stop the process, and kill it if it has not exited after `timeout` seconds."""
        self.request_stop()
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._receiver.shutdown()
        self._responses.close()

    def _receive_results(self) -> Iterator[Any]:
        while True:
            try:
                message = pickle.loads(pickle.load(self._responses))
            except EOFError, pickle.UnpicklingError:
                raise WorkerCrashError(
                    f"The worker process exited with code {self._process.wait()}. "
                    f"Code -9 usually means too little memory. See {self._log_path}."
                ) from None
            if isinstance(message, StopIteration):
                return
            if isinstance(message, PrefLabError):
                raise message
            yield message


def call_in_worker[*Args, T](log_path: Path, function: Callable[[*Args], T], *args: *Args) -> T:
    """Call a module-level function in a new process. The web process uses it for whatever loads PyTorch or MuJoCo."""
    with Worker(f"{function.__module__}:{function.__name__}", log_path) as worker:
        return worker.submit(*args).result()


class CrashCounter:
    """The retry policy for one job: it fails after `limit` consecutive crashes without progress."""

    def __init__(self, limit: int) -> None:
        self._limit, self._crash_count, self._max_step = limit, 0, 0

    def record_crash(self, error: BaseException, step: int = 0) -> None:
        """Count a crash at `step`, and raise `WorkerError` if the job must not be retried."""
        self._crash_count = 1 if step > self._max_step else self._crash_count + 1
        self._max_step = max(self._max_step, step)
        if self._crash_count >= self._limit:
            raise WorkerError(f"Its process ended {self._limit} times in a row. {describe_error(error)}")
