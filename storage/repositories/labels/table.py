"""The label table: one row for each active label."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd
from sqlalchemy import ColumnElement, Connection, Text, select, type_coerce

from pbrl.data.label_table import FEATURE_PREFIX
from pbrl.data.sources import EpisodeSource
from storage.db.conditions import IS_ACTIVE, IS_NOT_EXCLUDED, LABELLED_PAIRS, match_columns
from storage.db.references import ENVIRONMENT_RETURNS, RETURN_FIRST, RETURN_SECOND
from storage.db.schema import FEATURE_COLUMNS, episodes, labels, pair_sets, pairs, segments, teachers
from storage.db.statements import has_rows

FEATURES_JSON = type_coerce(pairs.c.features, Text).label("features")
_ENVIRONMENT_COLUMNS = [column.name for column in ENVIRONMENT_RETURNS]
_FLOAT_COLUMNS = ["return_first", "return_second", *FEATURE_COLUMNS, "response_ms", *_ENVIRONMENT_COLUMNS]
_EPISODE_COLUMNS = [
    select(column)
    .join_from(segments, episodes, episodes.c.key == segments.c.episode)
    .where(segments.c.id == pairs.c[f"{side}_id"])
    .scalar_subquery()
    .label(f"{name}_{side}")
    for name, column in {"episode": episodes.c.name, "start": segments.c.start}.items()
    for side in ("first", "second")
]
"""The name of each segment's imported episode, and the segment's first frame."""


def read_label_table(connection: Connection, pair_set_id: int | None = None) -> pd.DataFrame:
    """Return the labels of a pair set, or of all if `pair_set_id` is None, without excluded participants."""
    has_episodes = has_rows(
        connection, *match_columns(pair_sets, id=pair_set_id, episode_source=EpisodeSource.EPISODE_SET)
    )
    conditions = [IS_NOT_EXCLUDED, *match_columns(pairs, pair_set_id=pair_set_id)]
    return query_label_table(connection, conditions, _EPISODE_COLUMNS if has_episodes else ())


def query_label_table(
    connection: Connection, conditions: Sequence[ColumnElement[bool]], extra_columns: Sequence[ColumnElement[Any]] = ()
) -> pd.DataFrame:
    """Return the active labels that match `conditions`, oldest first."""
    statement = (
        select(pairs.c.key.label("pair"), teachers.c.name.label("teacher"), labels.c.choice)
        .add_columns(RETURN_FIRST, RETURN_SECOND, *pairs.c[FEATURE_COLUMNS])
        .add_columns(FEATURES_JSON)
        .add_columns(labels.c.id.label("label_id"), teachers.c.kind.label("teacher_kind"))
        .add_columns(labels.c.first_shown_on, labels.c.response_ms, labels.c.created_at)
        .add_columns(pairs.c.margin_model, pair_sets.c.name.label("pair_set"), *ENVIRONMENT_RETURNS, *extra_columns)
        .select_from(LABELLED_PAIRS.join(teachers).join(pair_sets))
        .where(IS_ACTIVE, *conditions)
        .order_by(labels.c.id)
    )
    # Read in chunks, since a million rows take several times more memory as tuples than as columns.
    chunks = pd.read_sql_query(statement, connection, dtype=dict.fromkeys(_FLOAT_COLUMNS, float), chunksize=50_000)
    table = pd.concat(map(expand_features, chunks), ignore_index=True)
    if table[_ENVIRONMENT_COLUMNS].isna().all(axis=None):
        table = table.drop(columns=_ENVIRONMENT_COLUMNS)
    feature_columns = sorted(name for name in table if name.startswith(FEATURE_PREFIX))
    other_columns = [name for name in table if name not in feature_columns]
    feature_index = other_columns.index("margin") + 1
    return table[other_columns[:feature_index] + feature_columns + other_columns[feature_index:]]


def expand_features(chunk: pd.DataFrame) -> pd.DataFrame:
    """Replace the column `features`, selected as `FEATURES_JSON`, with a `feature_*` column for each key."""
    json_objects = chunk.pop("features").dropna()
    features = pd.DataFrame(json.loads(f"[{','.join(json_objects)}]"), index=json_objects.index, dtype=float)
    return chunk.join(features.add_prefix(FEATURE_PREFIX))
