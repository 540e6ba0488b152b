"""The errors that commands and pages show as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class PrefLabError(Exception):
    """The base class of expected failures. Its message is written for users."""


class InputError(PrefLabError, ValueError):
    """An invalid argument, setting or file."""


class StorageError(PrefLabError):
    """The disk is full or failing, or the database is locked."""


class WorkerError(PrefLabError):
    """A worker process failed."""


class FileWriteError(OSError, StorageError):
    """A file cannot be written, as on a full disk. The arguments are `errno`, `strerror` and `filename`."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `known`. It suggests close matches, or lists valid names."""
    names = list(known)
    if not names:
        return InputError(f"Unknown {kind} {name!r}: there is none yet.")
    if close := get_close_matches(name.lower(), names):
        return InputError(f"Unknown {kind} {name!r}. Did you mean {' or '.join(close)}?")
    more = ", ..." if len(names) > 20 else "."
    return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(names[:20])}{more}")
