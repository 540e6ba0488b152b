"""Loading the segments that a label table refers to."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sqlalchemy import Connection, select

from pbrl.episodes import Segment
from storage.db.engine import Database
from storage.db.schema import pair_sets, pairs
from storage.db.statements import split_into_batches
from storage.repositories.segments import load_segments

SEGMENT_COLUMNS = ["segment_first", "segment_second"]


def add_segment_keys(connection: Connection, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with `SEGMENT_COLUMNS` added, which are NaN for a pair without segments."""
    statement = (
        select(pair_sets.c.name.label("pair_set"), pairs.c.key.label("pair"))
        .add_columns(pairs.c.first_id.label(SEGMENT_COLUMNS[0]), pairs.c.second_id.label(SEGMENT_COLUMNS[1]))
        .join_from(pairs, pair_sets)
        .where(pair_sets.c.name.in_(table["pair_set"].unique().tolist()), pairs.c.first_id.is_not(None))
    )
    keys = pd.concat(pd.read_sql_query(statement, connection, dtype="str", chunksize=50_000))
    return table.astype({"pair_set": "str", "pair": "str"}).merge(keys, how="left", on=["pair_set", "pair"])


def stream_segments(database: Database, table: pd.DataFrame) -> Iterator[tuple[str, Segment]]:
    """Yield each `(key, segment)` that `table` refers to, shuffled so that any prefix samples the whole run."""
    ids = pd.concat([table[side] for side in SEGMENT_COLUMNS]).dropna().astype(int).unique()
    for batch in split_into_batches(np.random.default_rng(0).permutation(ids).tolist()):
        yield from ((str(key), segment) for key, segment in database.read(load_segments, batch).items())
