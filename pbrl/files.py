"""Atomic and durable file writes: neither a reader nor a crash ever sees a partial file."""

import errno
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pbrl.errors import FileWriteError, PrefLabError

_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**20


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds.

    Raises:
        FileWriteError: If the file cannot be written. It names `path`, not the temporary file.
    """
    temporary_path = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            _sync_descriptor(file.fileno())  # Otherwise a power failure could persist the rename but not the data.
        temporary_path.replace(path)
        sync_directory(path.parent)
    except PrefLabError:
        raise
    except Exception as error:
        cause = error if isinstance(error, OSError) and error.errno else _probe_free_space(temporary_path) or error
        if isinstance(cause, OSError):
            raise FileWriteError(cause.errno, cause.strerror or str(cause), str(path)) from error
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def sync_directory(directory: Path) -> None:
    """Make the entries of `directory` durable. Windows and some file systems do not support this."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def _sync_descriptor(descriptor: int) -> None:
    """Flush to the storage medium. On macOS, `fsync` leaves the data in the drive's volatile cache."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Some file systems lack F_FULLFSYNC. SQLite uses the same fallback.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _probe_free_space(temporary_path: Path) -> OSError | None:
    """Return the error from extending the file if the disk is full. PyTorch and ffmpeg fail without an errno."""
    try:
        with temporary_path.open("ab") as file:
            file.write(os.urandom(_PROBE_BYTES))  # Random, because a file system may compress zeros away.
    except OSError as error:
        return error if error.errno in _NO_SPACE_ERRNOS else None
    return None
