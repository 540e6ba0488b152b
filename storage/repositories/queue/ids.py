"""Question ids that are never reused, even after an earlier backup is restored.

A browser keys an unsent answer by question id. SQLite's sequence is restored with the backup, and would assign that
id to another pair. So an id is a Unix time in microseconds: it still ascends, and JavaScript represents it exactly.
"""

import secrets
import time

from sqlalchemy import Connection, text

_SELECT_LAST_ID = text("SELECT seq FROM sqlite_sequence WHERE name = 'questions'")
_MAX_RANDOM_GAP = 2**24


def allocate_question_ids(connection: Connection, count: int) -> range:
    """Return `count` ascending ids, to be inserted in the current write transaction."""
    last_id, first_id = connection.scalar(_SELECT_LAST_ID) or 0, time.time_ns() // 1000
    if first_id <= last_id:  # The clock was set back, so only a random gap separates two restores of one backup.
        first_id = last_id + 1 + secrets.randbelow(_MAX_RANDOM_GAP)
    return range(first_id, first_id + count)
