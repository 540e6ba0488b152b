"""The lock held by the process that executes a sweep. It distinguishes a running sweep from a killed one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path

from app.jobs.locks import acquire_lock, is_locked
from storage.workspace import Workspace


@contextmanager
def lock_sweep(workspace: Workspace, name: str) -> Iterator[Path]:
    """Hold the sweep's lock, and yield an empty scratch directory for its local workers."""
    with acquire_lock(workspace, lock_name := _get_lock_name(name), f"The sweep {name} is already running."):
        scratch_directory = workspace.ensure_directory("scratch") / lock_name
        shutil.rmtree(scratch_directory, ignore_errors=True)  # A killed sweep leaves it behind.
        scratch_directory.mkdir(exist_ok=True)
        try:
            yield scratch_directory
        finally:
            shutil.rmtree(scratch_directory, ignore_errors=True)


def is_sweep_running(workspace: Workspace, name: str) -> bool:
    return is_locked(workspace, _get_lock_name(name))


def _get_lock_name(sweep_name: str) -> str:
    return f"sweep-{blake2b(sweep_name.encode(), digest_size=8).hexdigest()}"
