"""Writing an import in short transactions, and making all of it visible in one.

SQLite has one writer at a time, so one large transaction would block every labeller's save. Instead an import's rows
carry its `import_id`, and readers ignore them while that id is in `pending_imports`.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection, Table, delete, insert, select

from pbrl.errors import StorageError
from storage.db.schema import labels, pair_sets, pairs, pending_imports
from storage.db.statements import list_pending_import_ids
from storage.workspace import Workspace

INITIAL_BATCH_SIZE, MAX_BATCH_SIZE = 200, 20_000
TARGET_TRANSACTION_SECONDS = 0.25
WRITER_POLL_SECONDS = 0.11
"""A process that waits for SQLite's write lock retries at least every 100 ms."""


def write_in_batches(workspace: Workspace, row_count: int, write_batch: Callable[[Connection, slice], object]) -> None:
    """Call `write_batch` for consecutive slices of `row_count` rows, each in a short transaction of its own."""
    start, batch_size = 0, INITIAL_BATCH_SIZE
    while start < row_count:
        with workspace.db.write_transaction() as connection:
            start_time = time.monotonic()
            write_batch(connection, slice(start, start + batch_size))
        seconds = time.monotonic() - start_time
        if seconds > TARGET_TRANSACTION_SECONDS / 5:
            time.sleep(WRITER_POLL_SECONDS)
        start += batch_size
        batch_size = min(round(batch_size * min(4, TARGET_TRANSACTION_SECONDS / seconds)) + 1, MAX_BATCH_SIZE)


@contextmanager
def stage_import(workspace: Workspace) -> Iterator[int]:
    """Yield a new import id. Rows that the block has not published with `publish_import` are deleted afterwards.

    The caller must hold the workspace's `import` lock, so any other pending import belongs to a dead process.
    """
    _delete_pending_imports(workspace)
    with workspace.db.write_transaction() as connection:
        import_id = connection.execute(insert(pending_imports).returning(pending_imports.c.id)).scalar_one()
    try:
        yield import_id
    finally:
        with suppress(StorageError):  # On a full disk the rows stay hidden, and the next import deletes them.
            _delete_pending_imports(workspace)


def publish_import(connection: Connection, import_id: int) -> None:
    connection.execute(delete(pending_imports).where(pending_imports.c.id == import_id))


def _delete_pending_imports(workspace: Workspace) -> None:
    for import_id in workspace.db.read(list_pending_import_ids):
        for table in (labels, pairs, pair_sets):
            _delete_rows(workspace, table, import_id)
        workspace.db.write(publish_import, import_id)  # It has no rows left to show.


def _delete_rows(workspace: Workspace, table: Table, import_id: int) -> None:
    with workspace.db.read_transaction() as connection:
        ids = connection.scalars(select(table.c.id).where(table.c.import_id == import_id)).all()
    write_in_batches(
        workspace, len(ids), lambda connection, rows: connection.execute(delete(table).where(table.c.id.in_(ids[rows])))
    )
