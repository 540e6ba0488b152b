"""Corruption checks, error translation, durability and file permissions."""

import os
import shutil
import sqlite3
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pbrl.errors import InputError, StorageError
from pbrl.files import atomic_write
from storage.db import engine
from storage.repositories.pair_sets import create_pair_set
from storage.workspace import DATABASE_NAME, Workspace


def add_pair_set(workspace, name):
    return workspace.db.write(create_pair_set, name, "cartpole", "Stay up")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("removed_bytes", [1, 100, 4096, None], ids=["byte", "100-bytes", "page", "everything"])
def test_truncated_database_is_rejected_unchanged(preflab, workspace, tmp_path, removed_bytes):
    workspace.close()
    size = workspace.db.path.stat().st_size - removed_bytes if removed_bytes else 0
    os.truncate(workspace.db.path, size)
    assert "is damaged" in preflab.expect_error("export", "--out", tmp_path / "labels.csv")
    assert "is damaged" in preflab.expect_error("backup", tmp_path / "backup")
    with pytest.raises(InputError, match="is damaged"):
        Workspace(preflab.directory)
    assert (workspace.db.path.stat().st_size, list(tmp_path.iterdir())) == (size, [preflab.directory])


def test_corrupt_index_fails_export_backup_and_doctor(preflab, workspace, tmp_path):
    add_pair_set(workspace, "original")
    workspace.close()
    workspace.db.path.write_bytes(workspace.db.path.read_bytes().replace(b"original", b"modified", 1))
    assert "is damaged" in preflab.expect_error("export", "--out", tmp_path / "labels.csv")
    assert "is damaged" in preflab.expect_error("backup", tmp_path / "backup")
    exit_code, output = preflab._run(["doctor"])
    assert (exit_code, "is damaged" in output.out) == (1, True)


def test_partial_page_from_interrupted_checkpoint_is_recovered_from_wal(workspace, tmp_path):
    with workspace.db.write_transaction() as connection:
        connection.exec_driver_sql("CREATE TABLE extra AS SELECT zeroblob(20000) AS value")
    copy = shutil.copytree(workspace.directory, tmp_path / "copy")
    os.truncate(copy / DATABASE_NAME, workspace.db.path.stat().st_size + 100)
    with Workspace(copy) as recovered, recovered.db.read_transaction() as connection:
        assert connection.exec_driver_sql("SELECT length(value) FROM extra").scalar() == 20000


def test_interrupted_creation_leaves_no_database(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("alembic.command.upgrade", interrupt)
        Workspace(tmp_path)
    assert not (tmp_path / DATABASE_NAME).exists()
    Workspace(tmp_path).close()


def test_concurrent_creation_yields_one_database(tmp_path):
    def create_and_write(name):
        with Workspace(tmp_path / "new") as workspace:
            return add_pair_set(workspace, name).id

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(create_and_write, "abcd")) == [1, 2, 3, 4]


def test_full_database_raises_storage_error(workspace):
    with pytest.raises(StorageError, match="disk is full"), workspace.db.write_transaction() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")
        connection.exec_driver_sql("CREATE TABLE extra AS SELECT zeroblob(100000)")


def test_locked_database_raises_storage_error(workspace, monkeypatch):
    monkeypatch.setattr(engine, "BUSY_TIMEOUT_SECONDS", 0)
    with (
        Workspace(workspace.directory) as other,
        workspace.db.write_transaction(),
        pytest.raises(StorageError, match="locked by another process"),
    ):
        add_pair_set(other, "pairs")


def test_connections_use_wal_and_fullfsync(workspace):
    with workspace.db.read_transaction() as connection:
        values = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "fullfsync")]
    assert values == ["wal", 1]


def test_atomic_write_uses_fullfsync_on_macos(tmp_path, monkeypatch):
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
        patch.setattr("fcntl.fcntl", lambda descriptor, command: calls.append((os.fstat(descriptor).st_ino, command)))
        with atomic_write(tmp_path / "file") as temporary_path:
            temporary_path.write_text("data")
    assert calls == [((tmp_path / "file").stat().st_ino, 51), (tmp_path.stat().st_ino, 51)]


def test_new_workspace_is_private(workspace):
    add_pair_set(workspace, "pairs")
    assert get_mode(workspace.directory) == 0o700
    assert [get_mode(path) for path in workspace.directory.glob(f"{DATABASE_NAME}*")] == [0o600] * 3


def test_new_workspace_is_ignored_by_git(workspace):
    assert (workspace.directory / ".gitignore").read_text() == "*\n"


def test_existing_workspace_becomes_private(workspace):
    workspace.directory.chmod(0o755)
    workspace.db.path.chmod(0o644)
    Workspace(workspace.directory).close()
    assert (get_mode(workspace.directory), get_mode(workspace.db.path)) == (0o700, 0o600)


def test_directory_with_unrelated_files_keeps_its_mode(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "notes.txt").touch()
    unrelated_paths = [tmp_path, tmp_path / "models", tmp_path / "notes.txt"]
    for path in unrelated_paths:
        path.chmod(0o755)
    with Workspace(tmp_path) as workspace:
        assert (get_mode(workspace.db.path), get_mode(workspace.get_run_directory("uid").parent)) == (0o600, 0o700)
    assert [get_mode(path) for path in unrelated_paths] == [0o755] * 3


def test_database_without_tables_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    with pytest.raises(InputError, match="not a PrefLab database"):
        Workspace(tmp_path)
