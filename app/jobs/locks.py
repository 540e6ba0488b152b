"""Locks that mark work as running. The operating system releases them, so a free lock means no live process."""

from contextlib import AbstractContextManager

from filelock import Timeout

from pbrl.errors import InputError
from storage.workspace import Workspace


def acquire_lock(
    workspace: Workspace, name: str, busy_message: str, timeout: float = 1
) -> AbstractContextManager[object]:
    """Acquire the lock `name` within `timeout` seconds (-1 for no limit), or raise `InputError(busy_message)`."""
    try:
        return workspace.get_lock(name).acquire(timeout=timeout)
    except Timeout:
        raise InputError(busy_message) from None


def is_locked(workspace: Workspace, name: str) -> bool:
    try:
        with workspace.get_lock(name).acquire(blocking=False):
            return False
    except Timeout:
        return True
