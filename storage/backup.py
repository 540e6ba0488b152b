"""Online backup of a workspace. A file copy of the database would miss the transactions that are still in the WAL."""

import shutil
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from pbrl.errors import InputError, StorageError
from pbrl.files import atomic_write, sync_directory
from storage.db.integrity import BACKUP_USER_VERSION
from storage.db.schema import runs
from storage.repositories.runs import RunStatus
from storage.workspace import DATA_ENTRIES, DATABASE_NAME, Workspace

# Temporary files of atomic writes, and the renderer's files in a run directory.
_EXCLUDED_PATTERNS = (".*", "watched", "policy-*.mp4")


def create_backup(workspace: Workspace, output_directory: Path) -> int:
    """Copy all data except caches to `output_directory`, which must not exist, and return the number of bytes."""
    workspace.db.check_integrity()
    _ = workspace.secret  # Created on first use, and the backup must share it.
    try:
        output_directory.mkdir(mode=0o700, parents=True)  # It holds the secret and participants' identities.
    except OSError as error:
        raise InputError(f"Cannot create the new backup directory {output_directory}: {error.strerror}.") from error
    try:
        _copy_workspace(workspace, output_directory)
    except BaseException as error:
        shutil.rmtree(output_directory, ignore_errors=True)
        if isinstance(error, OSError):
            reason = getattr(error, "strerror", None) or error
            raise StorageError(f"Cannot write the backup to {output_directory}: {reason}.") from error
        raise
    return sum(path.stat().st_size for path in output_directory.rglob("*") if path.is_file())


def _copy_workspace(workspace: Workspace, output_directory: Path) -> None:
    """Copy files before the database, so that no checkpoint is ahead of it, and again after, so that none is missing.

    The database is renamed into place last, so an interrupted backup is not a valid workspace.
    """
    copier = _FileCopier(workspace.directory, output_directory)
    copier.copy_changed_files()
    with atomic_write(output_directory / DATABASE_NAME) as temporary_path:
        temporary_path.touch(mode=0o600)
        with workspace.db.read_transaction() as connection:
            # This query starts the snapshot that the copy reads.
            unfinished_uids = connection.scalars(select(runs.c.uid).where(runs.c.status != RunStatus.FINISHED)).all()
            source = connection.connection.driver_connection
            assert source is not None
            _copy_database(source, temporary_path)
        copier.copy_changed_files({workspace.directory / "runs" / uid for uid in unfinished_uids})
        for directory, _, _ in output_directory.walk():
            sync_directory(directory)
    sync_directory(output_directory.parent)


def _copy_database(source: sqlite3.Connection, path: Path) -> None:
    try:
        with closing(sqlite3.connect(path)) as copy:
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            copy.execute(f"PRAGMA user_version = {BACKUP_USER_VERSION}")
    except sqlite3.Error as error:  # Otherwise the enclosing transaction reports it as an error in the source.
        raise OSError(str(error)) from error


class _FileCopier:
    def __init__(self, source_directory: Path, output_directory: Path) -> None:
        self._source_directory, self._output_directory = source_directory, output_directory
        self._copied_versions: dict[Path, tuple[int, int]] = {}

    def copy_changed_files(self, excluded_directories: Collection[Path] = ()) -> None:
        for path in self._list_files():
            if path.parent not in excluded_directories:
                self._copy_file(path)

    def _list_files(self) -> list[Path]:
        entries = [self._source_directory / name for name in DATA_ENTRIES]
        return [
            path
            for entry in entries
            for path in (entry, *entry.rglob("*", recurse_symlinks=True))
            if path.is_file()
            and not any(map(path.match, _EXCLUDED_PATTERNS))
            and not path.is_relative_to(self._output_directory.absolute())
        ]

    def _copy_file(self, path: Path) -> None:
        try:
            file_stat, source = path.stat(), path.open("rb")
        except FileNotFoundError:  # Deleted since it was listed.
            return
        with source:
            if self._copied_versions.get(path) == (version := (file_stat.st_ino, file_stat.st_mtime_ns)):
                return
            destination = self._output_directory / path.relative_to(self._source_directory)
            destination.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(destination) as temporary_path:
                temporary_path.touch(mode=0o600)
                with temporary_path.open("wb") as output:
                    shutil.copyfileobj(source, output)
        self._copied_versions[path] = version
